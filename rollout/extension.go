package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"hone/internal/data"
	"hone/internal/failure"
	"hone/rollout/reward"
	"hone/rollout/tool"
)

// Extension is what a program that embeds hone adds to the environment of every GRPO config.
type Extension struct {
	// Tools are offered after those of the config.
	Tools []tool.Func
	// Rewards have weight 1, unless a [[reward]] table of the kind "go" has their name.
	Rewards map[string]reward.Func
	// Driver, unless nil, makes what plays the episodes, from the standard loop with the config's tools, rewards and limits.
	Driver func(standard *Loop) Driver
	// Source, unless nil, takes the place of the config's data files.
	Source Source
}

var extension Extension

// Extend sets the program's extension.
func Extend(e Extension) { extension = e }

// Extended returns what Extend set.
func Extended() Extension { return extension }

// DriverPart is among the Parts of an extension that plays or supplies the examples. Runs store it.
const DriverPart = "a driver"

// Parts names what the extension adds. A run records them, so that another program cannot resume it without.
func (e Extension) Parts() (parts []string) {
	if e.Driver != nil || e.Source != nil {
		parts = append(parts, DriverPart)
	}
	for _, f := range e.Tools {
		parts = append(parts, "the tool "+f.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Rewards)) {
		parts = append(parts, "the reward "+name)
	}
	return parts
}

// Within returns the extension with a limit on each call of its tools and rewards.
func (e Extension) Within(timeout time.Duration) Extension {
	e.Tools, e.Rewards = slices.Clone(e.Tools), maps.Clone(e.Rewards)
	for i, f := range e.Tools {
		if f.Call == nil {
			continue // for tool.Open to refuse
		}
		e.Tools[i].Call = func(ctx context.Context, example data.Example, arguments json.RawMessage) (string, error) {
			return within(ctx, timeout, "tool_error", func(ctx context.Context) (string, error) { return f.Call(ctx, example, arguments) })
		}
	}
	for name, f := range e.Rewards {
		e.Rewards[name] = func(ctx context.Context, episode reward.Episode) (float64, error) {
			return within(ctx, timeout, "reward_error", func(ctx context.Context) (float64, error) { return f(ctx, episode) })
		}
	}
	return e
}

// within leaves behind a call that ignores its context, so that it cannot hold up the run.
func within[T any](ctx context.Context, timeout time.Duration, reason string, call func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, failure.New(reason, fmt.Errorf("no answer within env.timeout_seconds (%g)", timeout.Seconds())))
	defer cancel()
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() { done <- err }()
		defer recoverTo(&err)
		value, err = call(ctx)
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return value, err
		}
	case <-ctx.Done():
	}
	return none, context.Cause(ctx)
}
