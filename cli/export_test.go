package cli

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

func TestAGRPORunExportsItsSystemPrompt(t *testing.T) {
	u := honetest.Self(t).WithProject("grpo")
	type identified struct{ ID string }
	first := honetest.Ask[identified](u, 0, "train", "config.toml", "--set", "env.system=Be brief.")
	exported := honetest.Ask[struct{ Path string }](u, 0, "export", first.ID+"@3", "-o", "grpo")
	require.FileExists(t, filepath.Join(exported.Path, "system_prompt.txt"))
	_, stderr := u.Hone(2, "export", first.ID)
	require.Contains(t, stderr, "either -o DIR")

	// The tiny model never ends its turn, and a reply that was cut short makes no row.
	_, stderr = u.Hone(2, "data", "rollouts", first.ID, "--as", "dpo", "-o", "pairs")
	require.Contains(t, stderr, "cut short")
}
