package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

func deviceNames(r honetest.Run) (names []string) {
	for _, d := range r.Devices {
		names = append(names, d.Name)
	}
	return names
}

func TestARunTakesSeveralCPUDevicesAndResumesOnOne(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	u.Env = []string{"CUDA_VISIBLE_DEVICES="}
	one := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set", "devices=all")
	require.Equal(t, []string{"cpu"}, deviceNames(one))

	two := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set", `devices=["cpu", "cpu"]`, "--set", "train.max_steps=2")
	require.Equal(t, []string{"cpu", "cpu"}, deviceNames(two))
	require.Positive(t, two.Devices[0].Tokens)
	require.Equal(t, two.Devices[0], two.Devices[1], "each step has two rows of one length")

	resumed := honetest.Ask[honetest.Run](u, 0, "resume", two.ID, "--set", "device=cpu", "--set", "train.max_steps=4")
	require.Equal(t, new(2), resumed.ResumedFrom)
	require.Equal(t, one.Devices, resumed.Devices)
}

// The GPUs of the next two are the emulator's, and NCCL is its stand-in.

func TestAllDevicesMeansEveryVisibleGPU(t *testing.T) {
	fixture.Slow(t)
	emulator.UseNCCL(t, 2)
	u := honetest.Self(t).WithProject("sft")
	u.Env = []string{"NCCL_DEBUG=INFO"}
	u.Write("all.toml", strings.Replace(honetest.Configs["sft"], `device = "cpu"`, `devices = "all"`, 1))
	stdout, stderr := u.Hone(0, "train", "all.toml", "--json", "--set", "train.max_steps=1")
	require.Contains(t, stderr, "summed over 2 devices through NCCL")
	run := honetest.Decode[honetest.Run](u, stdout)
	require.Equal(t, []string{"cuda:0", "cuda:1"}, deviceNames(run))
	require.Positive(t, run.Devices[1].Tokens)
	require.FileExists(t, filepath.Join(run.Adapter, "adapter_model.safetensors"))

	// A server's worker has left its parent before NCCL loads.
	honetest.Ask[honetest.Run](u, 0, "resume", run.ID, "--detach", "--"+queueFlag, "--set", "train.max_steps=2")
	honetest.Ask[honetest.Run](u, 0, "runs", "status", run.ID, "--follow")
	awaitLog(u, run.ID, "NCCL version")

	_, stderr = u.Hone(1, "train", "all.toml", "--set", "devices=cuda:2,cuda:0")
	require.Contains(t, stderr, "there is no cuda:2")
}

func TestCheckCoversTheCollectiveWhereThereAreSeveralGPUs(t *testing.T) {
	fixture.Slow(t)
	emulator.UseNCCL(t, 2)
	report := honetest.Ask[checkJSON](honetest.Self(t), 0, "check", "--quick")
	last := report.Checks[len(report.Checks)-2:]
	require.Equal(t, [2]string{"collective", "training on 2 GPUs"}, [2]string{last[0].Name, last[1].Name})
	require.Contains(t, last[0].Detail, "through NCCL")
}
