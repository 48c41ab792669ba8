package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"hone/data"
	"hone/internal/usage"
)

func (a *app) dataCommand() *cobra.Command {
	return group("data", "Work with data sets", a.dataCheckCommand())
}

// A dataReport counts no rows for a file with errors: none of it would be trained.
type dataReport struct {
	OK     bool           `json:"ok"`
	Rows   int            `json:"rows"`
	Errors []data.Problem `json:"errors"`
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
			return a.checkData(args[0], o)
		},
	}
	cmd.Flags().StringVar(&o.Format, "format", "", "strict (benchmax-sft-v1, the default), or auto for OpenAI, ShareGPT, Alpaca and tables too")
	cmd.Flags().StringVar(&o.Prompt, "prompt", "", "the `COLUMN` of prompts, in a table or flat rows; implies auto")
	cmd.Flags().StringVar(&o.Answer, "answer", "", "the `COLUMN` of answers; implies auto")
	return cmd
}

func (a *app) checkData(path string, o data.SFTOptions) error {
	rows, err := data.ReadSFT(path, o)
	report := dataReport{OK: err == nil, Rows: len(rows), Errors: []data.Problem{}}
	var bad *data.Error
	if errors.As(err, &bad) {
		report.Errors = bad.Problems
	} else if err != nil {
		report.Errors = []data.Problem{{Message: err.Error()}}
	}
	err = a.print(report, func(t *text) {
		for _, p := range report.Errors {
			if p.Line == 0 {
				t.linef("%s: %s", path, p.Message)
			} else {
				t.linef("%s:%d: %s", path, p.Line, p.Message)
			}
		}
		if report.OK {
			t.linef("%s: ok, %s", path, plural(report.Rows, "row"))
		} else {
			t.linef("%s", plural(len(report.Errors), "error"))
		}
	})
	if err == nil && !report.OK {
		return exitCode(exitUsage)
	}
	return err
}
