package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"hone/internal/usage"
)

func (a *app) stopCommand() *cobra.Command {
	var grace time.Duration
	cmd := a.runCommand("stop RUN", "Save a run and stop it", func(ctx context.Context, run view, _ []string) (err error) {
		switch local, isLocal := run.(localRun); {
		case grace == 0:
			err = run.Stop(ctx)
		case grace < 0:
			err = usage.Errorf("--grace is %v; give a time such as 30s", grace)
		case !isLocal:
			err = usage.Errorf("--grace works only on the run's own machine; leave it out")
		default:
			err = local.StopWithin(ctx, grace)
		}
		if err != nil {
			return err
		}
		return a.printStatus(run)
	})
	cmd.Flags().DurationVar(&grace, "grace", 0, "kill a worker that has neither ended nor saved for this `TIME` (default: its slowest step, from 1m to 5m)")
	return cmd
}
