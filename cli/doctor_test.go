package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

type doctorJSON struct {
	OK     bool
	Checks []struct{ Name, Status, Detail string }
	Models []struct {
		Model, Device string
		SFT           int `json:"sft_tokens"`
	}
}

func (d doctorJSON) finding(name string) string {
	for _, c := range d.Checks {
		if c.Name == name {
			return c.Status + " " + c.Detail
		}
	}
	return ""
}

func TestDoctorAgreesWithTraining(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	const limit = "18MiB"
	u := honetest.Self(t).WithProject("sft")
	d := honetest.Ask[doctorJSON](u, 0, "doctor", "--model", honetest.TinyModel, "--memory-limit", limit)
	require.Len(t, d.Models, 1)
	longest := d.Models[0].SFT
	require.Positive(t, longest)

	train := func(code, tokens int) (stderr string) {
		const template = 32 // at most; a digit is one token
		row := fmt.Sprintf(`{"messages": [{"role": "user", "content": "%s"}, {"role": "assistant", "content": "1"}]}`+"\n", strings.Repeat("7", tokens-template))
		u.Write("train.jsonl", strings.Repeat(row, 4))
		_, stderr = u.Hone(code, "train", "config.toml", "--set", "train.memory_limit="+limit, "--set", "train.lora_rank=32",
			"--set", "train.global_batch_size=4", "--set", "train.max_steps=1")
		return stderr
	}
	train(0, longest)
	assert.Contains(t, train(2, longest+fitStep+32), "too little memory")
}

func TestDoctorNamesWhatIsMissing(t *testing.T) {
	u := honetest.Self(t)
	u.Write("home", "a file in the folder's place")
	t.Setenv("PATH", u.Dir)
	t.Setenv(emulator.DriverVariable, filepath.Join(u.Dir, "absent.so"))
	d := honetest.Ask[doctorJSON](u, 1, "doctor", "--memory-limit", "1MiB")
	assert.False(t, d.OK)
	assert.Regexp(t, "^failed .*no usable CUDA driver", d.finding("driver"))
	assert.Regexp(t, "^ok .*memory free", d.finding("cpu"))
	assert.Regexp(t, "^failed cannot write", d.finding("home"))
	assert.Regexp(t, "^warning .*install bubblewrap", d.finding("sandbox"))
	assert.Regexp(t, "^warning cannot start Python", d.finding("python"))
	require.NotEmpty(t, d.Models)
	for _, m := range d.Models {
		assert.Zero(t, m.SFT, m.Model)
	}
}

func TestDoctorPlansForAGPU(t *testing.T) {
	fixture.Slow(t)
	emulator.Use(t)
	emulator.SetMemory(t, 1024)
	fits := map[string]bool{}
	d := honetest.Ask[doctorJSON](honetest.Self(t), 0, "doctor")
	for _, m := range d.Models {
		fits[m.Device+" "+m.Model] = m.SFT > 0
	}
	assert.Regexp(t, "^ok .*driver for CUDA", d.finding("cuda:0"))
	assert.True(t, fits["cuda:0 SmolLM2-135M"])
	assert.False(t, fits["cuda:0 Qwen3.5-0.8B"], "its weights alone take 1.4 GiB")
}

func TestPullRefusesAModelThatCannotRun(t *testing.T) {
	u := honetest.Self(t)
	require.NoError(t, os.Mkdir(filepath.Join(u.Dir, "other"), 0o700))
	u.Write("other/config.json", `{"model_type": "gpt2"}`)
	_, stderr := u.Hone(2, "pull", "other", "-o", "out")
	assert.Contains(t, stderr, `"gpt2" is not supported`)
	assert.NoDirExists(t, filepath.Join(u.Dir, "out"))
}

func TestTheShellCompletesRuns(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	run := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set", "name=zebra", "--set", "train.max_steps=1")
	for line, want := range map[string]string{"runs status ": run.ID, "export z": "zebra", "eval z": "zebra", "doc": "doctor"} {
		offered, _ := u.Hone(0, append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...)
		assert.Contains(t, strings.Fields(offered), want, line)
	}
	offered, _ := u.Hone(0, "__completeNoDesc", "train", "z")
	assert.NotContains(t, offered, "zebra")
	for shell, want := range map[string]string{"bash": "__start_hone", "zsh": "#compdef hone", "fish": "complete -c hone"} {
		script, _ := u.Hone(0, "completion", shell)
		assert.Contains(t, script, want)
	}
	script, _ := u.Hone(2, "completion", "tcsh")
	assert.Empty(t, script, "a start-up file would run it")
}
