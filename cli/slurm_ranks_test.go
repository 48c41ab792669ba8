package cli

import (
	"errors"
	"math"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/safetensors"
	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

// The GPUs are the emulator's, and NCCL is its stand-in.
func TestSlurmJoinsRanks(t *testing.T) {
	t.Parallel()
	conf := startCluster(t) // its own, since the job takes both nodes
	library, err := emulator.Build()
	if errors.Is(err, emulator.ErrUnavailable) {
		fixture.SkipForTool(t, err)
	}
	require.NoError(t, err)
	m := join(t, conf, "grpo", emulator.DriverVariable+"="+library, "HONE_NCCL="+library, "HONE_CUBLAS=",
		"SBATCH_GPU_BIND=per_task:1") // the script must undo it
	g := m.withGate(intoStepTwo)
	// Adam's epsilon outweighs the gradient, so that a gradient of the wrong scale shows in the adapter.
	train := []string{"train", "config.toml", "--set=precision=f32", "--set=train.adam_eps=1", "--set=train.grad_clip=1e6", "--set=train.max_steps=3"}

	run := m.submit(append(train, "--set=device=auto", "--set=slurm.nodes=2", "--set=slurm.gpus_per_node=1")...)
	g.interrupt(t, func() { m.slurm("scontrol", "requeue", run.Job) }, 6+4+3)
	g.interrupt(t, func() { require.NoError(t, syscall.Kill(m.task(run, 1), syscall.SIGKILL)) }, unlimited)
	failed := m.await(run.ID, "failed", 2)
	assert.Regexp(t, `lost rank 1|task 1: Killed`, failed.Error)
	assert.Equal(t, "2", filepath.Base(failed.Adapter))
	assert.Regexp(t, `(?s)requeued.*resuming from step 1\b`, m.log(run.ID))
	require.Eventually(t, func() bool { return m.slurm("squeue", "-h", "--states=all", "--format=%T", "-j", run.Job) == "FAILED" }, honetest.Patience, time.Second/4)

	run = m.await(m.submit("resume", run.ID, "--set=slurm.gpus_per_node=2").ID, "completed", 3)
	require.Len(t, run.Devices, 4)
	assert.Positive(t, run.Devices[1].Tokens)
	assert.Contains(t, run.Devices[3].Name, "cuda:1 of rank 3")

	alone := honetest.Ask[honetest.Run](m.User, 0, train...)
	assert.Less(t, learnedGap(t, alone.Adapter, run.Adapter), 1e-3)
}

// learnedGap is the relative error of an adapter's B matrices, which start at zero.
func learnedGap(t *testing.T, wantDir, gotDir string) float64 {
	want, _, err := safetensors.ReadFloats(filepath.Join(wantDir, "adapter_model.safetensors"))
	require.NoError(t, err)
	got, _, err := safetensors.ReadFloats(filepath.Join(gotDir, "adapter_model.safetensors"))
	require.NoError(t, err)
	var gap, norm float64
	for name, tensor := range want {
		for i, value := range tensor.Data {
			if strings.Contains(name, "lora_B") {
				gap, norm = math.Hypot(gap, float64(value-got[name].Data[i])), math.Hypot(norm, float64(value))
			}
		}
	}
	t.Logf("the adapters differ by %.2g of what they have learned", gap/norm)
	return gap / norm
}
