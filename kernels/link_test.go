package kernels

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/usage"
)

// The GPUs are the emulator's, and NCCL is its stand-in.

var threeGPUs = []string{"cuda:0", "cuda:1", "cuda:2"}

func TestTheLinkCheckSumsThroughEitherMeans(t *testing.T) {
	emulator.UseNCCL(t, 3)
	emulator.TakeNCCLCounts(t)
	detail, err := LinkCheck(t.Context(), threeGPUs, true).Run()
	require.NoError(t, err)
	require.Contains(t, detail, "through NCCL 2.18.1")
	require.Equal(t, emulator.NCCLCounts{ReducedBytes: 3 * 4 * (selfTestValues + 2*(hostChunk+3))}, emulator.TakeNCCLCounts(t))

	for setting, reason := range map[string]string{"": "NCCL is not installed", "0": "HONE_NCCL=0 turns NCCL off"} {
		t.Setenv("HONE_NCCL", setting)
		detail, err = LinkCheck(t.Context(), threeGPUs, true).Run()
		require.NoError(t, err)
		require.Contains(t, detail, "through host memory, because "+reason)
	}
}

func TestJoiningFreesNoMemoryWhileARankMayBeBehind(t *testing.T) {
	emulator.UseNCCL(t, 3)
	emulator.SetFault(t, emulator.LockedDriver)
	_, err := LinkCheck(t.Context(), threeGPUs, true).Run()
	require.NoError(t, err)
}

func TestANamedNCCLThatFailsIsAnErrorAndLeavesNothingOpen(t *testing.T) {
	emulator.UseNCCL(t, 3)
	for fault, cause := range map[emulator.Fault]string{
		emulator.BrokenNCCL: "no room in /dev/shm",
		emulator.OldNCCL:    "is NCCL 2.14.3, and hone needs 2.18.1 or newer",
		emulator.WrongNCCL:  "a sum over 3 devices gave",
	} {
		emulator.SetFault(t, fault)
		_, err := LinkCheck(t.Context(), threeGPUs, true).Run()
		require.ErrorContains(t, err, cause)
		require.Zero(t, emulator.TakeNCCLCounts(t).Communicators)
	}
	emulator.SetFault(t, "")
	t.Setenv(patienceVariable, "soon")
	_, err := LinkCheck(t.Context(), threeGPUs, true).Run()
	require.ErrorContains(t, err, `HONE_NCCL_SECONDS is "soon"`)
	require.True(t, usage.Is(err))
}

func TestTheLinkCheckFailsWhereARunWouldPassOverAnInstalledNCCL(t *testing.T) {
	t.Setenv("HONE_NCCL", "")
	_, err := checkLinks(t.Context(), connectHost(make([]*Device, 2), errors.New("no room")), nil)
	require.EqualError(t, err, "no room; a run would sum through host memory, which is slower")
}
