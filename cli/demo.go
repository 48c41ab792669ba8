package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"hone/examples"
	"hone/internal/runs"
)

func (a *app) demoCommand() *cobra.Command {
	var sets []string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Train a small model by GRPO on a built-in task",
		Long: "Download a small model, train an adapter by GRPO on a built-in task, and print the\n" +
			"reward on held-out prompts before and after. It needs no GPU.",
		Args: arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.demo(cmd.Context(), sets) },
	}
	registerSets(cmd, &sets)
	return cmd
}

func (a *app) demo(ctx context.Context, sets []string) error {
	dir, err := os.MkdirTemp("", "hone-demo")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the run keeps its own copy
	if err := os.CopyFS(dir, examples.Demo); err != nil {
		return err
	}
	l, err := newLaunch(filepath.Join(dir, "demo", "config.toml"), sets)
	if err != nil {
		return err
	}
	result, err := a.train(ctx, l)
	if err != nil || result.Status != runs.Completed {
		return a.report(result, err)
	}
	run, err := runs.Find(result.ID)
	if err != nil {
		return err
	}
	scalars, err := run.Scalars("eval")
	if err != nil {
		return err
	}
	rewards := scalars["eval/reward"]
	if len(rewards) < 2 { // --set took the eval set away
		return a.report(result, nil)
	}
	before, after := rewards[0], rewards[len(rewards)-1]
	return a.print(struct {
		runs.Summary
		Before float64 `json:"reward_before"`
		After  float64 `json:"reward_after"`
	}{result.Summary, before.Value, after.Value}, func(t *text) {
		describeRun(t, result.Summary, true)
		t.linef("\nHeld-out reward: %.3f before training, %.3f after %s.", before.Value, after.Value, plural(after.Step, "step"))
		t.linef("\nTry next:")
		t.row("  hone runs scalars "+result.ID, "the training curves")
		t.row("  hone runs rollouts "+result.ID+" --mode eval", "the reward of each held-out reply")
		t.row("  hone runs rollout "+fmt.Sprintf("%s eval-%d-0", result.ID, after.Step), "one of the trained model's replies")
		t.row("  hone train CONFIG", "your own task; docs/tutorial.md shows how")
	})
}
