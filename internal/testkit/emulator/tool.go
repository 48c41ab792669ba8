package emulator

import (
	"testing"

	"hone/internal/testkit/fixture"
	"hone/kernels/cuda/toolkit"
)

// Tool returns the path of a part of the real CUDA toolkit, or skips the test.
func Tool(t *testing.T, tool string) string {
	path, err := toolkit.Find(tool)
	if err != nil {
		fixture.SkipForTool(t, err)
	}
	return path
}
