package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"hone/internal/runs"
	"hone/internal/tracking"
	"hone/internal/usage"
)

func (a *app) tensorboardCommand() *cobra.Command {
	var (
		dir    string
		follow bool
	)
	cmd := a.runCommand("tensorboard RUN", "Write a run's scalars as a TensorBoard file", func(ctx context.Context, run view, _ []string) error {
		if dir == "" {
			return usage.Errorf("-o DIR is missing; name the folder that TensorBoard's --logdir will read")
		}
		s, err := run.Summary()
		if err != nil {
			return err
		}
		b, err := tracking.NewBoard(dir, s)
		if err != nil {
			return usage.Errorf("-o: %w", err)
		}
		if follow && !s.Status.Ended() {
			a.console.notef("writing to %s until the run ends", b.Dir)
		}
		caughtUp := errors.New("the past has been written")
		err = run.follow(ctx, true, watcher{event: b.Add, status: func(runs.Summary) error {
			if err := b.Flush(); err != nil || follow {
				return err
			}
			return caughtUp
		}})
		if err != nil && !errors.Is(err, caughtUp) {
			return err
		}
		return a.printPath(b.Dir, func(t *text) { t.linef("wrote %s; `tensorboard --logdir %s` shows it", b.Dir, dir) })
	})
	cmd.Flags().StringVarP(&dir, "output", "o", "", "the `DIR` in which the run gets a folder of its own")
	cmd.Flags().BoolVar(&follow, "follow", false, "keep it up to date until the run ends")
	return cmd
}
