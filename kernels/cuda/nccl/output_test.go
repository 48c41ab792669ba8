package nccl

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/kernels/cuda/toolkit"
)

func TestTheRealLibraryWarnsOnStandardError(t *testing.T) {
	emulator.Tool(t, toolkit.NCCL)
	var stdout, stderr strings.Builder
	again := exec.Command(os.Args[0], "-test.run=^TestTheRealLibraryLoads$")
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), "NCCL_DEBUG=WARN"), &stdout, &stderr
	require.NoError(t, again.Run(), &stdout)
	require.NotContains(t, stdout.String(), "NCCL")
	require.Contains(t, stderr.String(), "NCCL WARN")
}
