package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFolderImportsOnlyThoseAboveIt(t *testing.T) {
	order := []string{"kernels", "lora", "model", "engine", "data", "rollout", "config", "runs", "rl", "export", "datagen", "bench", "api", "examples", "env", "cli", "release"}
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	require.NoError(t, err)
	folder := func(path string) string {
		if path == "hone/internal/openai" { // it is built on the messages of model/chat
			return "model"
		}
		rest, ours := strings.CutPrefix(path, "hone/")
		if name, _, _ := strings.Cut(strings.TrimPrefix(rest, "internal/"), "/"); ours {
			return name
		}
		return ""
	}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		from := folder(paths[0])
		if from == "" || paths[0] == "hone/examples/embed" { // a program of its own, like main
			continue
		}
		require.Contains(t, order, from)
		for _, path := range paths[1:] {
			require.LessOrEqual(t, slices.Index(order, folder(path)), slices.Index(order, from), "%s depends on %s", paths[0], path)
		}
	}
}
