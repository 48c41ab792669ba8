package cli

import (
	"context"
	"errors"
	"slices"

	"hone/internal/config"
	"hone/internal/job"
	"hone/internal/launch"
	"hone/internal/runs"
	"hone/kernels"
)

// queueFlag makes a worker leave its parent as soon as it has its place, even if the device is free. The server uses it.
const queueFlag = "queue"

const checking = "for the model to load and the config to be checked"

// enqueue asks for all the devices that a config lists, or for any one GPU if it leaves the choice open.
// What cannot be opened is asked for by its name, so that the launch's own check explains it.
func enqueue(c config.Config) (*runs.Ticket, error) {
	names := c.DeviceNames()
	anyOne := slices.Equal(names, []string{"auto"}) || slices.Equal(names, []string{"cuda"})
	if anyOne || names[0] == "all" {
		if visible, err := kernels.Visible(); err == nil && (visible[0] != "cpu" || names[0] != "cuda") {
			names = visible
		}
	}
	var devices []runs.Device
	for _, name := range names {
		devices = append(devices, runs.Device{Name: name, ID: kernels.Identify(name)})
	}
	return runs.Enqueue(devices, anyOne)
}

// onDevicesOf puts a job on the GPU that the queue has chosen for it. The run's config keeps the choice open for a resume.
func onDevicesOf(ticket *runs.Ticket, c config.Config, o job.Options) job.Options {
	if name := ticket.Devices()[0].Name; len(c.Devices) == 0 && name != "cpu" {
		o.Devices = []string{name}
	}
	return o
}

// takeTurn starts a job as a pending run: it waits for the device, calling placed first, and only then makes
// the launch's checks. If it returns a run beside an error, that run has been marked stopped or failed.
func (a *app) takeTurn(ctx context.Context, stop func(), l launchRequest, ticket *runs.Ticket, o job.Options, placed func(*runs.Run)) (*job.Job, *runs.Run, error) {
	obstacle, err := ticket.Obstacle()
	run := l.run
	if err == nil && run == nil {
		run, err = runs.Create(l.config)
	}
	if err != nil {
		return nil, nil, err
	}
	if obstacle == "" {
		obstacle = checking
	}
	writer, err := run.Hold(obstacle)
	if err != nil {
		return nil, nil, err
	}
	ticket.Announce(run.ID(), 0)
	go func() {
		select {
		case <-writer.StopRequested():
			stop()
		case <-ctx.Done():
		}
	}()
	placed(run)
	err = ticket.Wait(ctx, func(obstacle string) {
		writer.SetWaiting(obstacle)
		writer.Logf("waiting %s", obstacle)
		a.console.notef("run %s is waiting %s", run.ID(), obstacle)
	})
	var j *job.Job
	if err == nil {
		writer.SetWaiting(checking)
		j, err = launch.Resume(ctx, run, l.sets, onDevicesOf(ticket, l.config, o))
	}
	if err != nil {
		return nil, run, abandon(ctx, writer, err)
	}
	return j, run, nil
}

// abandon ends a run that was held, and has not begun to train.
func abandon(ctx context.Context, writer *runs.Writer, cause error) error {
	if ctx.Err() != nil {
		return writer.Finish(runs.Stopped, nil)
	}
	return errors.Join(cause, writer.Finish(runs.Failed, cause))
}
