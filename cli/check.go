package cli

import (
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"hone/internal/usage"
	"hone/rl"
)

type checkReport struct {
	OK       bool          `json:"ok"`
	Version  string        `json:"version"`
	Platform string        `json:"platform"`
	Checks   []checkResult `json:"checks"`
}

type checkResult struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

func (a *app) checkCommand() *cobra.Command {
	var o rl.CheckOptions
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test this machine's kernels and train a few steps",
		Long: "Compare every kernel of a device with a reference, and train a few steps. It needs no\n" +
			"files or network, goes on after a failure, and prints a report to paste into a bug report.",
		Args: arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if kind, _, _ := strings.Cut(o.Device, ":"); o.Device != "auto" && o.Device != "cpu" && kind != "cuda" {
				return usage.Errorf("--device must be auto, cpu, cuda or cuda:N, not %q", o.Device)
			}
			report := checkReport{Version: version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Checks: []checkResult{}}
			// The lines come as they happen: they are the report, or with --json its progress.
			lines := &console{out: a.stdout}
			if a.json {
				lines = a.console
			}
			lines.notef("hone %s, %s, %s", report.Version, runtime.Version(), report.Platform)
			failed := 0
			report.OK = rl.Check(cmd.Context(), o, func(line rl.CheckLine) {
				report.Checks = append(report.Checks, checkResult{line.Name, line.OK, line.Detail})
				verdict := "ok  "
				if !line.OK {
					verdict = "FAIL"
					failed++
				}
				lines.notef("%s", fields(verdict, line.Name, line.Detail))
			})
			err := a.print(report, func(t *text) { t.linef("%d passed, %d failed", len(report.Checks)-failed, failed) })
			if err == nil && !report.OK {
				return exitCode(exitFailed)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&o.Device, "device", "auto", "auto, cpu, cuda or cuda:N")
	cmd.Flags().BoolVar(&o.Quick, "quick", false, "test small shapes only")
	return cmd
}
