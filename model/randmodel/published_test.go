package randmodel

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/model/weights"
)

func TestThe4BHasThePublishedTensors(t *testing.T) {
	table, err := os.ReadFile(fixture.Shared(t, "qwen35-files", "Qwen3.5-4B", "tensors.derived.tsv"))
	require.NoError(t, err)
	dir, text := t.TempDir(), []byte(Shapes["Qwen3.5-4B"])
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), text, 0o600))
	config, err := weights.ReadConfig(dir)
	require.NoError(t, err)
	tensors, err := list(config, text)
	require.NoError(t, err)
	var rows []string
	for _, tensor := range tensors {
		shape := strings.ReplaceAll(strings.Trim(fmt.Sprint(tensor.Shape), "[]"), " ", ",")
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s", tensor.Name, tensor.DType, shape))
	}
	require.ElementsMatch(t, strings.Split(strings.TrimSpace(string(table)), "\n")[1:], rows)
}
