package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

// trainTiny trains a config for two steps on the tiny model, and returns the run with its rollouts and stderr.
func trainTiny(u honetest.User, config string, settings ...string) (honetest.Run, []honetest.Rollout, string) {
	u.Helper()
	args := []string{"train", config, "--json"}
	for _, setting := range append([]string{
		"model=" + honetest.TinyModel, "device=cpu", "train.max_steps=2", "train.global_batch_size=1", "train.group_size=4",
		"train.lora_rank=8", "train.max_new_tokens=4", "eval.samples=1", "eval.max_rows=1",
	}, settings...) {
		args = append(args, "--set", setting)
	}
	stdout, stderr := u.Hone(0, args...)
	run := honetest.Decode[honetest.Run](u, stdout)
	require.Equal(u, "completed", run.Status)
	require.Equal(u, 2, run.Step)
	return run, honetest.Ask[[]honetest.Rollout](u, 0, "runs", "rollouts", run.ID), stderr
}

func TestThePythonExampleTrains(t *testing.T) {
	fixture.Slow(t)
	_, rollouts, _ := trainTiny(honetest.Self(t), filepath.Join(fixture.Root(), "examples", "python", "config.toml"))
	require.NotEmpty(t, rollouts)
	for _, r := range rollouts {
		assert.Equal(t, map[string]float64{"correctness": 0}, r.Rewards)
	}
}

// A model with random weights calls no tool, so SFT first teaches it to.
func TestABenchmaxEnvironmentWithAToolTrainsUnmodified(t *testing.T) {
	t.Parallel()
	python, u := fixture.Benchmax(t), honetest.Self(t)
	var rows strings.Builder
	for _, item := range []string{"nuts", "nails"} {
		fmt.Fprintf(&rows, `{"tools": [{"type": "function", "function": {"name": "count", "description": "Count an item in stock.", `+
			`"parameters": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}}}], "messages": [`+
			`{"role": "system", "content": "Look up each item, then answer with the total alone."}, {"role": "user", "content": "How many bolts and ropes in all?"}, `+
			`{"role": "assistant", "content": "", "tool_calls": [{"id": "call_1", "type": "function", "function": {"name": "count", "arguments": "{\"item\": \"%s\"}"}}]}, `+
			`{"role": "tool", "tool_call_id": "call_1", "content": "%[1]s: 20"}, {"role": "assistant", "content": "5"}]}`+"\n", item)
	}
	u.Write("sft.jsonl", rows.String())
	u.Write("sft.toml", fmt.Sprintf("method = 'sft'\nmodel = %q\ndevice = 'cpu'\ndata.train = 'sft.jsonl'\n"+
		"train = {max_steps = 60, global_batch_size = 2, lora_rank = 8, learning_rate = 1e-2, lr_decay_style = 'linear', save_interval = 60}\n", honetest.TinyModel))
	warm := honetest.Ask[honetest.Run](u, 0, "train", "sft.toml")

	run, rollouts, _ := trainTiny(u, filepath.Join(fixture.Root(), "examples", "benchmax", "config.toml"), "env.python="+python, "adapter="+warm.Adapter,
		"train.max_new_tokens=60", "train.temperature=0.2", "train.global_batch_size=6", "env.processes=1")
	lookups := 0
	for _, r := range rollouts {
		require.NotNil(t, r.Reward)
		assert.InDelta(t, r.Rewards["correctness"]+r.Rewards["lookups"]+r.Rewards["brevity"], *r.Reward, 1e-9)
		if r.Rewards["lookups"] > 0 {
			if lookups++; lookups == 1 {
				messages := honetest.Ask[honetest.Rollout](u, 0, "runs", "rollout", run.ID, r.ID).Messages
				assert.Regexp(t, `^(nuts|nails): \d\d$`, messages[3].Content)
			}
		}
	}
	assert.Positive(t, lookups)
	norms := honetest.Ask[honetest.Scalars](u, 0, "runs", "scalars", run.ID)["train/grad_norm"]
	assert.Positive(t, *norms[0].Value+*norms[1].Value)
}

// unruly prints in every way. Its fourth call hangs and its fifth dies, once each.
const unruly = `
import ctypes, os, time

def misbehave():
    print('{"value": "from Python"}')
    ctypes.CDLL(None).dprintf(1, b"from C\n")
    os.system("echo from a child")
    call = 1
    while True:
        try:
            os.mkdir(os.path.join(%q, str(call)))
            break
        except FileExistsError:
            call += 1
    if call == 4:
        time.sleep(600)
    if call == 5:
        os._exit(3)
    return call / 100
`

func TestARunContinuesWhenPythonHangsPrintsOrDies(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ code, config string }{
		"plain": {`
def score(messages, example):
    return misbehave()
`, "data.train = 'train.jsonl'\nreward = [{kind = 'python', function = 'task.py:score'}]\n[env]\n"},
		"benchmax": {`
from benchmax.envs import BaseEnv, Example, JsonlDataset

class Task(BaseEnv):
    async def create_dataset(self, split, base_dir, *, max_examples=None):
        return JsonlDataset(base_dir / f"{split}.jsonl", row_to_example=lambda row: Example("only", row))

    async def compute_reward(self, rollout):
        return {"call": misbehave()}
`, "[env]\nbenchmax = 'task.py:Task'\nargs.max_turns = 1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			python, u, calls := fixture.Benchmax(t), honetest.Self(t), t.TempDir()
			u.Write("task.py", fmt.Sprintf(unruly, calls)+c.code)
			u.Write("train.jsonl", `{"prompt_messages": [{"role": "user", "content": "Hello."}]}`)
			u.Write("config.toml", "method = 'grpo'\n"+c.config+"timeout_seconds = 5\n")
			_, rollouts, log := trainTiny(u, "config.toml", "env.python="+python, "train.group_size=6")

			failed := 0
			for _, r := range rollouts {
				if r.Reward == nil {
					failed++
					assert.Equal(t, "reward_error", r.Reason)
				} else {
					assert.Positive(t, *r.Reward, "a failure is never a zero")
				}
			}
			require.Len(t, rollouts, 12)
			// A plain function's failure costs one rollout. A benchmax process's costs its group, which is played again.
			assert.Equal(t, map[string]int{"plain": 2, "benchmax": 0}[name], failed)
			_, err := os.Stat(filepath.Join(calls, "12"))
			assert.NoError(t, err, "the calls went on past both")
			for _, want := range []string{"from Python", "from C", "from a child"} {
				assert.Contains(t, log, want)
			}
		})
	}
}

func TestValidationReportsABenchmaxEnvironmentsBrokenRule(t *testing.T) {
	t.Parallel()
	python, u := fixture.Benchmax(t), honetest.Self(t)
	u.Write("task.py", `
import openai
from benchmax import envs

class Task(envs.Environment):
    def __init__(self, request):
        self.request = eval(request)

    async def create_dataset(self, split, base_dir, *, max_examples=None):
        return envs.Dataset([envs.Example(split, ("not", "JSON"))])

    async def run_rollout(self, r):
        async with openai.AsyncOpenAI(base_url=r.base_url, api_key=r.model_auth.token) as client:
            await client.chat.completions.create(model=r.model, messages=[{"role": "user", "content": "Hi."}], **self.request)
        return envs.RolloutAttempt(rollout_id=r.rollout_id, termination_reason="finished", rewards={"one": 1})
`)
	type report struct{ Errors, Warnings []string }
	validate := func(code int, request string) report {
		u.Write("config.toml", fmt.Sprintf("method = 'grpo'\nmodel = %q\ndevice = 'cpu'\n"+
			"env = {benchmax = 'task.py:Task', python = %q, processes = 1, args = {request = %q}}\n", honetest.TinyModel, python, request))
		return honetest.Ask[report](u, code, "validate", "config.toml")
	}
	assert.Contains(t, strings.Join(validate(2, "dict(temperature=0.5)").Errors, "\n"), "temperature is set")
	assert.Contains(t, strings.Join(validate(0, "dict(max_tokens=2)").Warnings, "\n"), "max_tokens is set")
}

func TestTheRunsLogHasPythonsPrintsWithoutSecrets(t *testing.T) {
	const key = "a-long-made-up-secret"
	t.Setenv("MOCK_KEY", key)
	url, _ := mockJudge(t)
	u := honetest.Self(t).WithProject("grpo")
	u.Write("noisy.py", `
import os
print("imported with", os.environ["MOCK_KEY"])

def score(messages, example):
    print("scored")
    if os.environ.get("MOCK_FAULT"):
        raise ConnectionError("refused " + os.environ["MOCK_KEY"])
    return 1
`)
	u.Write("config.toml", honetest.Configs["grpo"]+fmt.Sprintf("[[reward]]\nkind = 'python'\nfunction = 'noisy.py:score'\n"+
		"[[tool]]\nname = 'look'\nkind = 'http'\ndescription = 'Looks.'\nurl = %q\napi_key_env = 'MOCK_KEY'\n", url))
	run, _, _ := trainTiny(u, "config.toml")
	log, _ := u.Hone(0, "runs", "logs", run.ID)
	assert.Contains(t, log, "imported with $MOCK_KEY")
	assert.NotContains(t, log, key)
	assert.Equal(t, 2+2*4+2, strings.Count(log, "scored"), "the launch's check, two steps and two evaluations")

	// A resume may move a tool's server, but not change what the model is told of it.
	u.Hone(2, "resume", run.ID, "--set", "tool.look.description=Sees.")
	assert.Equal(t, 3, honetest.Ask[honetest.Run](u, 0, "resume", run.ID, "--set", "train.max_steps=3", "--set", "tool.look.url="+url+"/moved").Step)
	manifest, err := os.ReadFile(filepath.Join(u.Dir, "home", "runs", run.ID, "run.json"))
	require.NoError(t, err)
	assert.Contains(t, string(manifest), url+"/moved")

	t.Setenv("MOCK_FAULT", "1")
	u.Hone(1, "resume", run.ID, "--set", "train.max_steps=4", "--set", "env.outage_seconds=0")
	for _, read := range []string{"status", "logs", "rollouts"} {
		stored, _ := u.Hone(0, "runs", read, run.ID, "--json")
		assert.Contains(t, stored, "refused $MOCK_KEY", read)
		assert.NotContains(t, stored, key, read)
	}
}
