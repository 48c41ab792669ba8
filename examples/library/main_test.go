package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/infer"
	"hone/internal/runs"
	"hone/internal/testkit/fixture"
)

func TestTheProgramGeneratesLowersItsLossAndTrains(t *testing.T) {
	dir, model := t.TempDir(), fixture.Path("qwen3_5", "model")
	t.Setenv("HONE_HOME", filepath.Join(dir, "home"))
	out, err := os.Create(filepath.Join(dir, "out"))
	require.NoError(t, err)
	args, stdout := os.Args, os.Stdout
	os.Args, os.Stdout = []string{"library", model, "../demo/config.toml"}, out
	main()
	os.Args, os.Stdout = args, stdout
	require.NoError(t, out.Close())
	text, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	printed := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		printed[name] = value
	}

	rows := filepath.Join(dir, "rows.jsonl")
	require.NoError(t, os.WriteFile(rows, []byte(`{"messages": [{"role": "user", "content": "Name a colour."}]}`), 0o600))
	var want string
	require.NoError(t, infer.Generate(t.Context(), infer.Options{Model: model}, infer.GenerateOptions{MaxNewTokens: 16}, rows, func(g infer.Generated) error {
		want = g.Text
		return nil
	}))
	require.Equal(t, fmt.Sprintf("%q", want), printed["reply"], "as hone generate gives it")

	loss := func(logProbs string) (sum float64) {
		for field := range strings.FieldsSeq(strings.Trim(logProbs, "[]")) {
			logProb, err := strconv.ParseFloat(field, 64)
			require.NoError(t, err)
			sum -= math.Exp(logProb)
		}
		return sum
	}
	require.Less(t, loss(printed["adapted"]), loss(printed["base"]))

	last, err := runs.ResolveAdapter("demo@2")
	require.NoError(t, err)
	require.Equal(t, last, printed["trained"])
}
