package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"hone/internal/atomicfile"
	"hone/internal/data"
	"hone/internal/usage"
)

func (a *app) dataCommand() *cobra.Command {
	return group("data", "Work with data sets", a.dataCheckCommand(), a.dataConvertCommand(), a.dataStatsCommand(), a.dataShowCommand(),
		a.dataIndexCommand(), a.dataSearchCommand(),
		a.dataSplitCommand(), a.dataTracesCommand(), a.dataRolloutsCommand(), a.dataQuestionsCommand(), a.dataClassifyCommand())
}

// A dataReport counts no rows for a file with errors: none of it would be trained.
type dataReport struct {
	OK   bool `json:"ok"`
	Rows int  `json:"rows"`
	// Skipped counts the rows that are marked as not to be trained.
	Skipped int            `json:"skipped,omitempty"`
	Errors  []data.Problem `json:"errors"`
}

func registerColumns(cmd *cobra.Command, o *data.SFTOptions) {
	cmd.Flags().StringVar(&o.Prompt, "prompt", "", "the `COLUMN` of prompts, in a table or flat rows; implies the format auto")
	cmd.Flags().StringVar(&o.Answer, "answer", "", "the `COLUMN` of answers; implies the format auto")
}

func (a *app) dataCheckCommand() *cobra.Command {
	var o data.SFTOptions
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check an SFT file and list every bad row",
		Long:  "Check an SFT file and list every bad row. The exit code is 2 if there is one.",
		Args:  arguments("FILE"),
		RunE: func(_ *cobra.Command, args []string) error {
			if o.Format != "" && o.Format != "strict" && o.Format != "auto" {
				return usage.Errorf("--format must be strict or auto, not %q", o.Format)
			}
			var report dataReport
			var err error
			o.Skip = func(int) { report.Skipped++ }
			report.Rows, err = data.CheckSFT(args[0], o)
			return a.reportData(args[0], report, err)
		},
	}
	cmd.Flags().StringVar(&o.Format, "format", "", "strict (benchmax-sft-v1, the default), or auto for OpenAI, ShareGPT, Alpaca and tables too")
	registerColumns(cmd, &o)
	return cmd
}

func (a *app) dataConvertCommand() *cobra.Command {
	var o data.SFTOptions
	var output string
	var force bool
	cmd := &cobra.Command{
		Use:   "convert FILE -o OUT.jsonl",
		Short: "Rewrite an OpenAI, ShareGPT, Alpaca or prompt/completion file as benchmax-sft-v1",
		Long: "Rewrite an OpenAI, ShareGPT, Alpaca or prompt/completion file as benchmax-sft-v1.\n" +
			"If any row is bad, nothing is written and the exit code is 2.",
		Args: arguments("FILE"),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := checkOutputFile(output, force); err != nil {
				return err
			}
			var report dataReport
			o.Skip = func(int) { report.Skipped++ }
			err := atomicfile.Write(output, func(w io.Writer) (err error) {
				report.Rows, err = data.ConvertSFT(w, args[0], o)
				return err
			})
			switch {
			case err == nil:
				return a.reportData(output, report, nil)
			case usage.Is(err):
				return a.reportData(args[0], dataReport{}, err)
			}
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `FILE` to write")
	cmd.Flags().BoolVar(&force, "force", false, "replace the file if it exists")
	registerColumns(cmd, &o)
	return cmd
}

// checkOutputFile makes sure that -o names a file that may be written, and makes its folder.
func checkOutputFile(path string, force bool) error {
	switch info, err := os.Stat(path); {
	case path == "":
		return usage.Errorf("-o is missing; name the file to write")
	case err != nil:
		return usage.Wrap(os.MkdirAll(filepath.Dir(path), 0o777))
	case !info.Mode().IsRegular():
		return usage.Errorf("%s is not a file; name the file to write", path)
	case !force:
		return usage.Errorf("%s exists; name another file, or replace it with --force", path)
	}
	return nil
}

func (a *app) reportData(path string, report dataReport, err error) error {
	report.OK, report.Errors = err == nil, []data.Problem{}
	var bad *data.Error
	if errors.As(err, &bad) {
		report.Errors = bad.Problems
	} else if err != nil {
		report.Errors = []data.Problem{{Message: err.Error()}}
	}
	for i, p := range report.Errors { // this command has flags where a config has keys
		report.Errors[i].Message = strings.NewReplacer("data.prompt", "--prompt", "data.answer", "--answer").Replace(p.Message)
	}
	err = a.print(report, func(t *text) {
		for _, p := range report.Errors {
			t.linef("%s", p.In(path))
		}
		if report.OK {
			t.linef("%s: ok, %s", path, plural(report.Rows, "row"))
			if report.Skipped > 0 {
				t.linef("left out: %s marked as not to be trained", plural(report.Skipped, "row"))
			}
		} else {
			t.linef("%s", plural(len(report.Errors), "error"))
		}
	})
	if err == nil && !report.OK {
		return exitCode(exitUsage)
	}
	return err
}
