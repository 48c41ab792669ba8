package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"hone/internal/usage"
	"hone/rollout/reward"
)

func TestDefaults(t *testing.T) {
	path := project(t, sftConfig)
	dir := filepath.Dir(path)
	want := Config{
		Method: "sft", Model: "Qwen/Qwen3.5-4B", Device: "auto", Precision: "bf16", Dir: dir,
		Data: Data{Train: filepath.Join(dir, "train.jsonl"), Format: "strict"},
		Train: Train{
			NumEpochs: 1, LearningRate: 1e-5, LRDecayStyle: "constant", AdamBeta2: 0.999, AdamEps: 1e-8, GradClip: 1,
			GlobalBatchSize: 4, SaveInterval: 20, EvalInterval: 20, Seed: 42, Shuffle: true, ChatTokens: 8192, KeepCheckpoints: 2,
		},
	}
	assert.Equal(t, want, mustLoad(t, path))

	require.NoError(t, os.WriteFile(path, []byte(grpoConfig), 0o600))
	w := &want.Train
	want.Method, w.LearningRate, w.GlobalBatchSize, w.GroupSize, w.MaxNewTokens, w.Temperature = "grpo", 2e-5, 16, 8, 1024, 1
	w.Loss, w.ClipLow, w.ClipHigh, w.Advantage, w.ImportanceCap, w.UpdatesPerBatch = "dapo", 0.2, 0.28, "mean", 2, 1
	want.Env = Env{Python: "python3", TimeoutSeconds: 60, MaxTurns: 8, OutageSeconds: 600}
	want.Eval = Eval{Samples: 4, K: 4, Temperature: 1, PassReward: "right", PassThreshold: 1}
	want.Rewards = []reward.Spec{{Name: "right", Kind: "number"}}
	assert.Equal(t, want, mustLoad(t, path))
}

func TestDefaultsFollowOtherKeys(t *testing.T) {
	path := project(t, grpoConfig)
	c := mustLoad(t, path, "thinking=true", "train.loss=gspo", "train.temperature=0.7", "train.save_interval=5", "eval.samples=2")
	assert.Equal(t, 4096, c.Train.MaxNewTokens)
	assert.Equal(t, []float64{3e-4, 4e-4, 0.7}, []float64{c.Train.ClipLow, c.Train.ClipHigh, c.Eval.Temperature})
	assert.Equal(t, []int{5, 2}, []int{c.Train.EvalInterval, c.Eval.K})

	c = mustLoad(t, path, "train.loss=cispo", "train.clip_low=0", "eval.temperature=0", "train.shuffle=false", "train.seed=0")
	assert.Equal(t, []float64{0, 4, 0}, []float64{c.Train.ClipLow, c.Train.ClipHigh, c.Eval.Temperature}, "an explicit zero is kept")
	assert.False(t, c.Train.Shuffle)
	assert.Zero(t, c.Train.Seed)

	assert.Equal(t, "auto", mustLoad(t, project(t, sftConfig), "data.prompt=text").Data.Format)
}

func TestValuesInEveryForm(t *testing.T) {
	path := project(t, `devices = ["cuda:1"]`+"\n"+grpoConfig+"lora_alpha = 16\nmax_steps = 1e3\n")
	c := mustLoad(t, path, "name=2024", `env.system=Say "a=b", twice`, `env.template="{q}\n"`, "reward.right.weight=0")
	assert.Equal(t, []string{"cuda:1", "2024", `Say "a=b", twice`, "{q}\n"}, []string{c.Device, c.Name, c.Env.System, c.Env.Template})
	assert.Equal(t, 16.0, c.Train.LoRAAlpha)
	assert.Equal(t, 1000, c.Train.MaxSteps)
	assert.Equal(t, new(0.0), c.Rewards[0].Weight)

	assert.Equal(t, "cpu", mustLoad(t, path, "device=cpu").Device)
	assert.Equal(t, []string{"all"}, mustLoad(t, path, "devices=all").DeviceNames())
	assert.Equal(t, []string{"cuda:2", "cuda:0"}, mustLoad(t, path, "devices=[cuda:2,cuda:0]").DeviceNames())
	assert.Equal(t, "cpu", mustLoad(t, project(t, "device = 'cuda'\n"+sftConfig), `devices=["cpu"]`).Device)
	for text, want := range map[string]Bytes{"14GB": 14e9, "512MiB": 512 << 20, "1.5 gb": 15e8, "4096": 4096, "2e9": 2e9} {
		assert.Equal(t, want, mustLoad(t, path, "train.memory_limit="+text).Train.MemoryLimit, text)
	}
}

func TestPathsStartFromTheFileOrTheWorkingDirectory(t *testing.T) {
	path := project(t, "model = 'base'\nadapter = 'start'\n"+sftConfig, "base/config.json", "", "start/x", "")
	here, there := filepath.Dir(project(t, "", "other/config.json", "")), filepath.Dir(path)
	t.Chdir(here)

	c := mustLoad(t, path, "data.eval=eval.jsonl")
	assert.Equal(t, filepath.Join(there, "base"), c.Model)
	assert.Equal(t, filepath.Join(there, "start"), c.Adapter)
	assert.Equal(t, filepath.Join(there, "train.jsonl"), c.Data.Train)
	assert.Equal(t, filepath.Join(here, "eval.jsonl"), c.Data.Eval)
	assert.Equal(t, filepath.Join(here, "other"), mustLoad(t, path, "model=other").Model)
	assert.Equal(t, "base", mustLoad(t, path, "model=base").Model, "no such folder here, so it is a hub name")
}

func TestConfigAsEditorsSaveIt(t *testing.T) {
	text := grpoConfig + "[env]\nsystem = \"\"\"\nZwölf\nlines\"\"\"\n"
	path := project(t, text)
	want := mustLoad(t, path)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	require.NoError(t, err)
	for _, variant := range []string{"\ufeff" + text, crlf, utf16} {
		require.NoError(t, os.WriteFile(path, []byte(variant), 0o600))
		assert.Equal(t, want, mustLoad(t, path))
	}
}

func TestConfigErrors(t *testing.T) {
	for _, c := range []struct{ config, set, want string }{
		{sftConfig + "lerning_rate = 1", "", "config.toml:5: unknown key train.lerning_rate; did you mean learning_rate?"},
		{sftConfig + "Max_Steps = 1", "", ":5: unknown key train.Max_Steps; did you mean max_steps?"},
		{sftConfig + "lr = 1", "", "did you mean learning_rate?"},
		{sftConfig + "device = 'cpu'", "", ":5: unknown key train.device; it belongs at the top of the file"},
		{sftConfig + "[trian]", "", ":5: unknown key trian; did you mean train?"},
		{sftConfig, "max_steps=3", "--set max_steps=3: unknown key max_steps; it belongs under [train], as train.max_steps"},
		{sftConfig, "trian.max_steps=3", "--set trian.max_steps=3: unknown key trian; did you mean train?"},
		{sftConfig, "train.max_steps", "write KEY=VALUE"},
		{sftConfig, "method.x=1", "method is not a table"},
		{sftConfig, "train.max_steps=many", `--set train.max_steps=many: train.max_steps must be an integer, not the string "many"`},
		{sftConfig + "max_steps = 2.5", "", ":5: train.max_steps must be an integer, not the float 2.5"},
		{sftConfig + "max_steps = 0", "", ":5: train.max_steps must be at least 1, not 0"},
		{sftConfig + "learning_rate = nan", "", "must be a finite number"},
		{sftConfig + "learning_rate = -1", "", "must be above 0, not -1"},
		{sftConfig + "min_lr = 1", "", "below learning_rate (1e-05)"},
		{sftConfig + "lora_rank = 257", "", "from 1 to 256"},
		{sftConfig + "shuffle = 'no'", "", `must be true or false, not the string "no"`},
		{sftConfig + "memory_limit = '1,5GB'", "", `must be a size such as "14GB"`},
		{sftConfig + "memory_limit = 14", "", "with its unit"},
		{sftConfig + "eval_interval = 2", "", ":5: train.eval_interval needs an eval set"},
		{sftConfig + "group_size = 4", "", `:5: train.group_size applies only to method = "grpo"`},
		{sftConfig + "[[tool]]\nkind = 'calculator'", "", `:5: tool applies only to method = "grpo"`},
		{sftConfig + "[eval]\npatience = 2", "", ":6: eval.patience needs an eval set"},
		{sftConfig + "[[eval.model]]\nname = 'a'\nbase_url = 'ftp://x'", "", `:7: eval.model "a": base_url must be an address`},
		{sftConfig + "[[eval.model]]\nname = 'a'\ninput_price = 1", "", "give both input_price and output_price"},
		{sftConfig + "[[eval.model]]\nname = 'a'\nparams = {top_p = 0.5}", "", "takes only a number for temperature"},
		{sftConfig + "[[eval.model]]\nname = 'a'\n[[eval.model]]\nname = 'a'", "", "another has this name"},
		{sftConfig, "eval.model.gpt.model=x", "add its base_url"},
		{sftConfig + "lr_decay_style = cosine", "", ":5: not valid TOML"},
		{sftConfig + "shuffle = True", "", "in lower case"},
		{sftConfig + "seed = 1\nseed = 2", "", ":6: not valid TOML"},
		{sftConfig, "train.beta=0.1", "dpo"},
		{sftConfig, "method=ppo", `method must be "grpo", "sft" or "dpo", not the string "ppo"`},
		{sftConfig, "method=grpo", "GRPO needs a reward"},
		{sftConfig, "device=gpu", `must be "auto", "cpu", "cuda" or "cuda:N", not "gpu"`},
		{sftConfig, "devices=[]", "names no device"},
		{sftConfig, "devices=[0,1]", "holds the integer 0"},
		{sftConfig, "devices=auto,auto", `holds "auto"`},
		{sftConfig, "devices=cuda:1,cuda:1", "has cuda:1 twice"},
		{"devices = ['cpu', 'cuda:0']\n" + sftConfig, "", ":1: devices has both cpu and cuda:0"},
		{"devices = ['cpu']\ndevice = 'cpu'\n" + sftConfig, "", "both set"},
		{sftConfig, "data.eval=absent.jsonl", "data.eval: there is no file"},
		{sftConfig, "model=./absent", "there is no folder"},
		{sftConfig, "adapter=absent", `adapter: there is no run "absent"`},
		{sftConfig, "adapter=./absent", "adapter: there is no folder"},
		{"", "", "method is missing"},
		{"model = 'a/b'", "", "method is missing"},
		{"metod = 'sft'", "", ":1: unknown key metod; did you mean method?"},
		{"method = 'sft'", "", "data.train is missing"},
		{"method = 'sft'\ndata = 'x.jsonl'", "", `:2: data must be a table, not the string "x.jsonl"`},
		{grpoConfig + "top_p = 0.9", "", ":8: train.top_p cannot be used: cutting tokens"},
		{grpoConfig + "temperature = 0", "", "so that the rollouts of a group differ"},
		{sftConfig + "adam_eps = 1e-50", "", "from 1e-18 to 1"},
		{sftConfig + "learning_rate = 1e39", "", "from 0 to 1"},
		{sftConfig + "weight_decay = 1e45", "", "from 0 to"},
		{grpoConfig + "temperature = 1e-50", "", "from 0.001 to 1000"},
		{grpoConfig + "group_size = 100000000", "", "rows or rollouts"},
		{grpoConfig + "group_size = 1", "", "at least 2"},
		{grpoConfig + "[[tool]]\nkind = 'search'", "", ":8: the search tool needs a corpus"},
		{grpoConfig + "[[reward]]\nkind = 'match'\nwieght = 2", "", ":10: unknown key reward.1.wieght; did you mean weight?"},
		{grpoConfig + "[[reward]]\nkind = 'regex'", "", `:8: reward 2 ("regex"): pattern is missing`},
		{grpoConfig + "[[reward]]\nkind = 'regex'\npattern = \"\\d\"", "", "single quotes"},
		{grpoConfig + "[[reward]]\nkind = 'python'\nfunction = 'absent.py:f'", "", ":10: reward.1.function: there is no file"},
		{strings.Replace(grpoConfig, "[[reward]]", "[reward]", 1), "", ":4: reward must be an array of tables, each headed [[reward]]"},
		{grpoConfig, "reward.wrong.weight=1", `no [[reward]] has the name or the number "wrong"`},
		{grpoConfig, "eval.k=5", "from 1 to eval.samples (4)"},
		{grpoConfig, "eval.pass_reward=left", `one of "right"`},
	} {
		_, err := Load(project(t, c.config), strings.Fields(c.set), noRuns{})
		assert.ErrorContains(t, err, c.want)
		assert.True(t, usage.Is(err), c.want)
	}
}

func TestProblemsComeTogetherInOrder(t *testing.T) {
	_, err := Load(project(t, sftConfig+"seed = 'x'\nmax_step = 1\ngrad_clip = true"), nil, noRuns{})
	require.Error(t, err)
	assert.Regexp(t, `^.*:5: train.seed .*\n.*:6: unknown .*\n.*:7: train.grad_clip .*$`, err.Error())
}

const (
	sftConfig = `method = "sft"
[data]
train = "train.jsonl"
[train]
`
	grpoConfig = `method = "grpo"
[data]
train = "train.jsonl"
[[reward]]
name = "right"
kind = "number"
[train]
`
)

// project writes a config beside two data files, and any more given as name and text. It returns the config's path.
func project(t *testing.T, config string, more ...string) string {
	t.Helper()
	dir := t.TempDir()
	files := append([]string{"config.toml", config, "train.jsonl", "train rows", "eval.jsonl", "eval rows"}, more...)
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(files[i+1]), 0o600))
	}
	return filepath.Join(dir, "config.toml")
}

func mustLoad(t *testing.T, path string, sets ...string) Config {
	t.Helper()
	c, err := Load(path, sets, noRuns{})
	require.NoError(t, err)
	return c
}

// noRuns is a home without runs.
type noRuns struct{}

func (noRuns) Adapter(ref string) (string, error) { return "", fmt.Errorf("there is no run %q", ref) }
func (noRuns) Thinking(string) (bool, bool)       { return false, false }
