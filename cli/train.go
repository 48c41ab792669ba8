package cli

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"hone/internal/config"
	"hone/internal/job"
	"hone/internal/launch"
	"hone/internal/runs"
	"hone/internal/secret"
	"hone/internal/usage"
	"hone/rl"
)

// queueFlag makes a worker leave its parent as soon as it has its place, even if the device is free. The server uses it.
const queueFlag = "queue"

// launchFlags are those that train and resume share.
type launchFlags struct {
	sets   []string
	detach bool
	follow bool
	worker bool // this process is the one that --detach started
	queue  bool
	slurm  slurmFlags
}

func (f *launchFlags) register(cmd *cobra.Command) {
	registerSets(cmd, &f.sets)
	cmd.Flags().BoolVar(&f.detach, "detach", false, "train in the background, and return once the run is training or queued")
	cmd.Flags().BoolVar(&f.worker, workerFlag, false, "")
	cmd.Flags().BoolVar(&f.queue, queueFlag, false, "")
	cmd.Flags().Lookup(workerFlag).Hidden, cmd.Flags().Lookup(queueFlag).Hidden = true, true
	cmd.Flags().BoolVar(&f.follow, "follow", false, "show progress until the run ends, as is the default")
	cmd.MarkFlagsMutuallyExclusive("follow", "detach")
	f.slurm.register(cmd)
}

func registerSets(cmd *cobra.Command, sets *[]string) {
	cmd.Flags().StringArrayVar(sets, "set", nil, "apply `KEY=VALUE` to the config, as in train.max_steps=3; repeatable")
}

// A launchRequest is one call of the trainer.
type launchRequest struct {
	launchFlags
	config config.Config
	run    *runs.Run // nil unless it is a resume
}

// An outcome is the JSON of train and resume.
type outcome struct {
	runs.Summary
	ResumedFrom *int `json:"resumed_from,omitempty"`
}

func lastSaved(s runs.Summary) int { return slices.Max(append([]int{0}, s.SavedSteps...)) }

func newLaunch(path string, sets []string) (launchRequest, error) {
	config, err := runs.LoadConfig(path, sets)
	return launchRequest{config: config}, err
}

func (a *app) trainCommand() *cobra.Command {
	var flags launchFlags
	cmd := &cobra.Command{
		Use:     "train CONFIG",
		Short:   "Start a run from a TOML config",
		Long:    "Start a run from a TOML config. Ctrl-C saves and stops it; `hone resume` continues it.",
		Example: "  hone train config.toml --set train.max_steps=3 --set device=cpu",
		Args:    arguments("CONFIG"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if c, err := a.serverFor(flags); err != nil {
				return err
			} else if c != nil {
				return a.trainRemotely(cmd.Context(), c, args[0], flags)
			}
			if flags.detach && !flags.slurm.submit {
				return a.detach(cmd.Context(), "train", args[0], flags)
			}
			l, err := newLaunch(args[0], flags.sets)
			if err != nil {
				return err
			}
			if flags.slurm.submit {
				l.launchFlags = flags
				return a.submit(cmd.Context(), l)
			}
			l.worker, l.queue = flags.worker, flags.queue
			return a.report(a.train(cmd.Context(), l))
		},
	}
	flags.register(cmd)
	return a.remotely(cmd)
}

func (a *app) resumeCommand() *cobra.Command {
	var flags launchFlags
	cmd := &cobra.Command{
		Use:     "resume RUN",
		Short:   "Continue a run from its last checkpoint",
		Long:    "Continue a run from its last checkpoint. --set may change max_steps, the device, memory and timeouts.",
		Example: "  hone resume math --set train.max_steps=400",
		Args:    arguments("RUN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if c, err := a.serverFor(flags); err != nil {
				return err
			} else if c != nil {
				return a.resumeRemotely(cmd.Context(), c, args[0], flags)
			}
			run, err := runs.Find(args[0])
			if err != nil {
				return err
			}
			if flags.slurm.task {
				return a.work(cmd.Context(), run)
			} else if flags.slurm.log { // finding the run has taught its secrets
				_, err := secret.Copy(a.stdout, os.Stdin, secret.Hide)
				return err
			}
			return a.resume(cmd.Context(), run, flags)
		},
	}
	flags.register(cmd)
	return a.remotely(cmd)
}

func (a *app) resume(ctx context.Context, run *runs.Run, flags launchFlags) error {
	if !flags.detach || flags.slurm.submit { // or else its worker does
		undo, err := run.Reserve()
		if err != nil {
			return err
		}
		defer undo()
	}
	config, err := run.Amended(flags.sets)
	if err != nil {
		return err
	}
	if flags.slurm.dryRun {
		return a.submit(ctx, launchRequest{flags, config, run})
	}
	if err := run.CheckResumable(); err != nil {
		return err
	}
	if !flags.detach || flags.slurm.submit {
		run.CleanLogs()
	}
	summary, err := run.Summary()
	if err != nil {
		return err
	}
	if summary.Status == runs.Completed && config.Train.MaxSteps <= summary.Step && !hasDamagedAdapter(run) {
		a.console.notef("run %s is already complete; --set train.max_steps=N trains it further", run.ID())
		return a.report(&outcome{summary, &summary.Step}, nil)
	}
	training := config
	training.Eval.Models = nil // only `hone eval` asks them
	if err := run.CheckWithheld(training); err != nil {
		return err
	}
	if flags.slurm.submit {
		return a.submit(ctx, launchRequest{flags, config, run})
	} else if flags.detach {
		return a.detach(ctx, "resume", run.ID(), flags)
	}
	return a.report(a.train(ctx, launchRequest{flags, config, run}))
}

// hasDamagedAdapter is true of a run whose last steps a resume should take again.
func hasDamagedAdapter(run *runs.Run) bool {
	_, err := runs.ResolveAdapter(run.ID() + "@last")
	return err != nil && !usage.Is(err)
}

// train returns an outcome whenever there is a run to describe, even beside an error.
func (a *app) train(ctx context.Context, l launchRequest) (*outcome, error) {
	ctx, release := a.interruptible(ctx)
	defer release()
	meter, attached := meter{console: a.console}, l.worker
	leave := func(run *runs.Run) {
		if attached && run != nil {
			attached = false
			a.leaveParent(run, l.run != nil)
		}
	}
	request := launch.Request{Config: l.config, Run: l.run, Sets: l.sets, Pending: l.queue, Placed: leave}
	started := launch.Start(ctx, request, job.Options{Log: a.console})
	defer started.Close()
	run, trainErr := started.Run, started.Err
	if run == nil {
		return nil, trainErr
	}
	var from *int
	if started.Job != nil {
		a.console.notef("run %s", run.ID())
		from = new(0)
		*from, trainErr = rl.Run(ctx, started.Job, run, func(p rl.Progress) {
			leave(run)
			meter.update(p)
		})
		a.console.show("")
	}
	summary, err := run.Summary()
	if err != nil {
		return nil, errors.Join(trainErr, err)
	}
	result := &outcome{Summary: summary}
	if l.run != nil {
		result.ResumedFrom = from
	}
	if attached { // it ended before its first step
		a.handOver(result, trainErr)
	}
	return result, trainErr
}

// report prints the outcome, if there is one, and passes on err.
func (a *app) report(result *outcome, err error) error {
	if result == nil {
		return err
	}
	return errors.Join(err, a.print(result, func(t *text) { describeRun(t, result.Summary, err == nil) }))
}
