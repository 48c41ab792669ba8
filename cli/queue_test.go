package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
	"hone/kernels"
)

func TestTheQueueHandsOutGPUs(t *testing.T) {
	fixture.Slow(t)
	emulator.UseGPUs(t, 2)
	h := honetest.Self(t).WithProject("sft").Serve("127.0.0.1:0")
	start := func(visible, devices string) (jobJSON, string) {
		u := h.User
		u.Env = []string{"CUDA_VISIBLE_DEVICES=" + visible}
		stdout, stderr := u.Hone(0, "train", "config.toml", "--detach", "--json", "--set=train.max_steps=1000000", "--set="+devices)
		run := honetest.Decode[jobJSON](u, stdout)
		t.Cleanup(func() { _ = u.Command("stop", run.ID).Run() })
		return run, stderr
	}
	gauges := func(name string) (values []float64) {
		metrics := h.Call(200, "GET", "/metrics", nil)
		for gpu := range 2 {
			value := -1.0
			if match := regexp.MustCompile(name + `{device="` + kernels.Identify(fmt.Sprint("cuda:", gpu)) + `"} (.*)`).FindStringSubmatch(metrics); match != nil {
				value, _ = strconv.ParseFloat(match[1], 64)
			}
			values = append(values, value)
		}
		return values
	}
	assert.Equal(t, []float64{0, 0}, gauges("hone_device_memory_bytes"))

	// This one knows the machine's first GPU as its second.
	first, _ := start("1,0", "device=cuda:1")
	second, notes := start("0,1", "device=auto")
	require.Equal(t, []string{"running", "running"}, []string{first.Status, second.Status})
	assert.Contains(t, notes, "device: cuda:1")
	large, _ := start("0,1", "devices=all")
	late, _ := start("0,1", "device=cuda")
	assert.Equal(t, fmt.Sprintf("for cuda:0 and cuda:1, which runs %s, %s hold; number 1 in the queue", first.ID, second.ID), large.Waiting)
	assert.Equal(t, []float64{2, 2}, gauges("hone_queue_length"))

	h.Hone(0, "stop", first.ID)
	assert.Zero(t, gauges("hone_device_memory_bytes")[0], "the free GPU is kept for the large run")
	h.Hone(0, "stop", second.ID)
	h.Await(large.ID, "running", 1)
	assert.Equal(t, "pending", honetest.Ask[honetest.Run](h.User, 0, "runs", "status", late.ID).Status)
	assert.Equal(t, []float64{1, 1}, gauges("hone_queue_length"))
	tokens := gauges("hone_trained_tokens")
	for i, device := range honetest.Ask[honetest.Run](h.User, 0, "stop", large.ID).Devices {
		assert.Positive(t, tokens[i])
		assert.LessOrEqual(t, tokens[i], float64(device.Tokens))
	}
	h.Await(late.ID, "running", 0)
	assert.Equal(t, []float64{0, 0}, gauges("hone_queue_length"))
}
