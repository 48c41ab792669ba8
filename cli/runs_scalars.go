package cli

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hone/internal/runs"
	"hone/internal/usage"
)

func (a *app) scalarsCommand() *cobra.Command {
	var (
		mode   string
		charts []string
		follow bool
	)
	describe := func(t *text, series map[string][]runs.Point) {
		if len(charts) == 0 {
			describeScalars(t, series, mode)
		}
		for _, name := range charts {
			if !strings.HasPrefix(name, mode+"/") && !strings.HasPrefix(name, "perf/") {
				name = mode + "/" + name
			}
			if series[name] == nil && len(series) > 0 {
				t.linef("%s: no values; the run has %s", name, strings.Join(slices.Sorted(maps.Keys(series)), ", "))
				continue
			}
			describeChart(t, name, series[name])
		}
	}
	cmd := a.runCommand("scalars RUN", "Show a run's curves", func(ctx context.Context, run view, _ []string) error {
		if mode != "train" && mode != "eval" {
			return usage.Errorf(`the mode must be "train" or "eval", not %q`, mode)
		}
		if follow {
			return a.followScalars(ctx, run, mode, describe)
		}
		series, err := run.Scalars(mode)
		if err != nil {
			return err
		}
		return a.print(series, func(t *text) { describe(t, series) })
	})
	cmd.Flags().StringVar(&mode, "mode", "train", "train or eval")
	cmd.Flags().StringArrayVar(&charts, "chart", nil, "draw the scalar with this `NAME`, such as reward or loss; repeatable")
	cmd.Flags().BoolVar(&follow, "follow", false, "keep it up to date until the run ends")
	return cmd
}

// describeScalars gives a row to each series, since a GRPO run has too many for columns.
func describeScalars(t *text, series map[string][]runs.Point, mode string) {
	if len(series) == 0 {
		t.linef("No %s scalars yet.", mode)
		return
	}
	t.row("SCALAR", "STEPS", "FIRST", "LAST", "MIN", "MAX", "TREND")
	for _, name := range slices.Sorted(maps.Keys(series)) {
		points := series[name]
		first, last := points[0], points[len(points)-1]
		var values []float64
		for _, p := range points {
			if !math.IsNaN(p.Value) {
				values = append(values, p.Value)
			}
		}
		cells := []string{name, fmt.Sprintf("%d-%d", first.Step, last.Step), number(first.Value), number(last.Value)}
		if len(values) > 0 {
			cells = append(cells, number(slices.Min(values)), number(slices.Max(values)), sparkline(values))
		}
		t.row(cells...)
	}
}
