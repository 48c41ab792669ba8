package export

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/eval/results"
	"hone/internal/job"
	"hone/internal/launch"
	"hone/internal/runs"
	"hone/internal/safetensors"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
	"hone/lora"
	"hone/model/chat"
	"hone/model/token"
	"hone/model/weights"
	"hone/rl"
)

const (
	system = "Be brief, and keep ``` and it's as text."
	tool   = `{"type":"function","function":{"name":"add","parameters":{"type":"object"}}}`
)

// trained runs one step from a family's adapter, on a copy of its model that has further files.
func trained(t *testing.T, family, tools string) *Source {
	return trainedFrom(t, family, fixture.Path(family, "adapter"), tools)
}

func trainedFrom(t *testing.T, family, adapter, tools string) *Source {
	dir := t.TempDir()
	t.Setenv("HONE_HOME", filepath.Join(dir, "home"))
	require.NoError(t, os.CopyFS(filepath.Join(dir, "model"), os.DirFS(fixture.Path(family, "model"))))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "model", "assets"), 0o700))
	for name, text := range map[string]string{
		"model/README.md": "The publisher's card.", "model/assets/logo.txt": "logo", "model/pytorch_model.bin": "stale",
		"config.toml": fmt.Sprintf("name = 'my run'\nmethod = 'sft'\nmodel = 'model'\nadapter = %q\ndevice = 'cpu'\n"+
			"[data]\ntrain = 'rows.jsonl'\neval = 'rows.jsonl'\n[train]\nmax_steps = 1\nglobal_batch_size = 1\n", adapter),
		"rows.jsonl": fmt.Sprintf(`{"messages": [{"role": "system", "content": %q}, {"role": "user", "content": "Hi"},`+
			`{"role": "assistant", "content": "Hello there, and welcome."}], "tools": [%s]}`, system, tools),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	c, err := runs.LoadConfig(filepath.Join(dir, "config.toml"), nil)
	require.NoError(t, err)
	j, run, err := launch.New(t.Context(), c, job.Options{})
	require.NoError(t, err)
	defer j.Close()
	_, err = rl.Run(t.Context(), j, run, nil)
	require.NoError(t, err)
	s, err := Open(t.Context(), run.ID(), "cpu", io.Discard)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func read(t *testing.T, parts ...string) string {
	text, err := os.ReadFile(filepath.Join(parts...))
	require.NoError(t, err)
	return string(text)
}

func TestAnAdapterComesWithItsCardPromptAndTools(t *testing.T) {
	s, dir := trained(t, "qwen3_5", tool), filepath.Join(t.TempDir(), "out")
	e, err := results.Open(results.Eval{Run: s.run.ID(), Config: "/tasks/other.toml", Settings: results.Settings{Samples: 1, K: 1}, Models: []results.Model{{Name: "base"}, {Name: "tuned", Step: new(1)}}}, results.ReuseNever)
	require.NoError(t, err)
	defer e.Close()
	var rollouts []results.Rollout
	for i, reward := range []float64{0, 0.5, 1, 1} {
		place := results.Place{Model: e.Models[i/2].Name, Split: "eval", Prompt: i % 2}
		rollouts = append(rollouts, results.Rollout{Place: place, Rollout: runs.Rollout{Reward: &reward}})
	}
	require.NoError(t, e.Finish(rollouts, nil))
	// The card passes over a later eval in which the exported step was never scored.
	failed, err := results.Open(e.Eval, results.ReuseNever)
	require.NoError(t, err)
	defer failed.Close()
	rollouts[2].Reward, rollouts[3].Reward = nil, nil
	require.NoError(t, failed.Finish(rollouts, nil))

	r, err := s.Write(t.Context(), Options{Dir: dir})
	require.NoError(t, err)
	loaded, err := lora.Load(dir, s.checkpoint.Modules())
	require.NoError(t, err)
	loaded.Files = nil // the template that writes the tools
	require.Equal(t, s.adapter, loaded)
	require.Equal(t, system, read(t, dir, "system_prompt.txt"))
	require.JSONEq(t, "["+tool+"]", read(t, dir, "tools.json"))
	require.ElementsMatch(t, []string{"vllm", "gguf", "llama.cpp"}, slices.Collect(maps.Keys(r.Commands)))
	require.NoFileExists(t, filepath.Join(dir, "Modelfile"))
	require.Contains(t, r.Commands["vllm"], "--enable-lora --max-lora-rank 8 --lora-modules my-run=. ")
	require.Contains(t, r.Commands["vllm"], `'{"enable_thinking":false}' --enable-auto-tool-choice --tool-call-parser hermes`)
	card := read(t, r.Card)
	for _, want := range []string{
		s.inventory.Model.SHA256, s.inventory.Files["rows.jsonl"], "| `eval/loss` | ", "````text\n" + system + "\n````", r.Commands["llama.cpp"],
		"AutoModelForImageTextToText", `"train": "rows.jsonl"`, "| `base` | 2 | 0.25 |", "`tuned` less `base`, in reward: +0.75, with a 95% interval",
		"on the task of `other.toml`:",
	} {
		require.Contains(t, card, want)
	}

	_, err = s.Write(t.Context(), Options{Dir: dir})
	require.ErrorContains(t, err, "--force")
	_, err = s.Write(t.Context(), Options{Dir: dir, Force: true})
	require.NoError(t, err)
	require.Equal(t, card, read(t, r.Card))
	for _, other := range []string{filepath.Dir(dir), s.modelDir, filepath.Join(s.modelDir, "merged"), r.Card, "."} {
		_, err = s.Write(t.Context(), Options{Dir: other, Force: true})
		require.True(t, usage.Is(err), other)
	}

	require.NoError(t, os.WriteFile(filepath.Join(s.modelDir, "chat_template.jinja"), []byte("other"), 0o600))
	_, err = Open(t.Context(), s.run.ID(), "cpu", io.Discard)
	require.ErrorContains(t, err, "has changed since")
}

func TestAMergedModelKeepsAllElseAndGivesTheAdaptersLogProbs(t *testing.T) {
	for _, family := range fixture.Families {
		s := trained(t, family, "")
		exact, err := s.Write(t.Context(), Options{Dir: t.TempDir(), Merged: true, Float32: true})
		require.NoError(t, err)
		require.Less(t, exact.MergeGap.Adapter, 1e-4, family)
		require.Greater(t, exact.MergeGap.Base, 0.1, family)
		require.Equal(t, family != "qwen3_5", strings.Contains(exact.Commands["vllm"], "float32"), family)
		require.NotContains(t, read(t, exact.Path, "config.json"), "float16")
		require.Contains(t, read(t, exact.Path, "config.json"), "\n  \"dtype\": \"float32\"")
		require.Contains(t, read(t, exact.Path, "hone", "Modelfile"), "FROM ../model.gguf\nSYSTEM")

		var generation struct {
			EOS any `json:"eos_token_id"`
		}
		require.NoError(t, json.Unmarshal([]byte(read(t, exact.Path, "generation_config.json")), &generation))
		if family == "qwen3_5" { // its files name only <|endoftext|>
			words := s.format.Tokenizer()
			require.ElementsMatch(t, []any{float64(words.Encode("<|endoftext|>")[0]), float64(words.Encode("<|im_end|>")[0])}, generation.EOS)
		}

		r, err := s.Write(t.Context(), Options{Dir: t.TempDir(), Merged: true})
		require.NoError(t, err)
		require.Less(t, r.MergeGap.Adapter, r.MergeGap.Effect/20, family)
		require.NoFileExists(t, filepath.Join(r.Path, "pytorch_model.bin"))
		require.NoFileExists(t, filepath.Join(r.Path, "adapter_config.json"))
		require.Equal(t, "logo", read(t, r.Path, "assets", "logo.txt"))
		entries, err := os.ReadDir(s.modelDir)
		require.NoError(t, err)
		changed := 0
		for _, entry := range entries {
			if name := entry.Name(); filepath.Ext(name) == ".safetensors" {
				changed += changedTensors(t, filepath.Join(s.modelDir, name), filepath.Join(r.Path, name))
			} else if !entry.IsDir() && name != "pytorch_model.bin" {
				require.Equal(t, read(t, s.modelDir, name), read(t, r.Path, name))
			}
		}
		require.Equal(t, len(s.adapter.Modules), changed, family)
	}
}

// changedTensors requires the same names, types and shapes in both files.
func changedTensors(t *testing.T, paths ...string) (changed int) {
	var infos [2]map[string]safetensors.Info
	contents := map[string][]byte{}
	for i, path := range paths {
		file, err := safetensors.Open(path)
		require.NoError(t, err)
		infos[i] = map[string]safetensors.Info{}
		for _, tensor := range file.Tensors {
			data, err := io.ReadAll(tensor.Raw())
			require.NoError(t, err)
			if i == 1 && !bytes.Equal(data, contents[tensor.Name]) {
				changed++
			}
			infos[i][tensor.Name], contents[tensor.Name] = tensor.Info, data
		}
		require.NoError(t, file.Close())
	}
	require.Equal(t, infos[0], infos[1])
	return changed
}

func TestAddToAtEveryRank(t *testing.T) {
	for rank := 1; rank <= 9; rank++ {
		f, got, want := factors{make([]float32, rank*3), make([]float32, 5*rank)}, slices.Repeat([]float32{1}, 15), slices.Repeat([]float32{1}, 15)
		for i := range f.a {
			f.a[i] = float32(i%7 - 3)
		}
		for i := range f.b {
			f.b[i] = float32(i%5 - 1)
		}
		for i := range want {
			for k := range rank {
				want[i] += 2 * f.b[i/3*rank+k] * f.a[k*3+i%3]
			}
		}
		f.addTo(got, rank, 2)
		require.Equal(t, want, got)
	}
}

// readGGUF follows the format's specification.
func readGGUF(t *testing.T, file []byte) (metadata map[string]any, tensors map[string][]float32) {
	at := 0
	take := func(n int) []byte { at += n; return file[at-n : at] }
	u32 := func() uint32 { return binary.LittleEndian.Uint32(take(4)) }
	u64 := func() int { return int(binary.LittleEndian.Uint64(take(8))) }
	text := func() string { return string(take(u64())) }
	require.Equal(t, "GGUF\x03\x00\x00\x00", string(take(8)))
	tensorCount, keyCount := u64(), u64()
	metadata, tensors = map[string]any{}, map[string][]float32{}
	for range keyCount {
		if key := text(); u32() == 8 {
			metadata[key] = text()
		} else {
			metadata[key] = math.Float32frombits(u32())
		}
	}
	offsets := map[string]int{}
	for range tensorCount {
		name := text()
		require.EqualValues(t, 2, u32())
		tensors[name] = make([]float32, u64()*u64())
		require.Zero(t, u32())
		offsets[name] = u64()
	}
	for name, values := range tensors {
		require.Zero(t, offsets[name]%32)
		_, err := binary.Decode(file[(at+31)/32*32+offsets[name]:], binary.LittleEndian, values)
		require.NoError(t, err)
	}
	return metadata, tensors
}

func TestGGUFPutsRowsAndColumnsInLlamaCppsOrder(t *testing.T) {
	// With rank 1 and values that count up, a tensor spells out its own permutation.
	hybrid := weights.Config{Family: "qwen3_5", HeadDim: 6, KeyHeads: 2, ValueHeads: 6, KeyDim: 1, ValueDim: 2}
	heads, values := []float32{0, 3, 1, 4, 2, 5}, []float32{0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11}
	halves, kept := []float32{0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11}, []float32{0, 1, 2, 3, 4, 5}
	for _, c := range []struct {
		config              weights.Config
		architecture        string
		module, name        string
		columnsOfA, rowsOfB []float32
	}{
		{hybrid, "qwen35", "linear_attn.in_proj_qkv", "attn_qkv", kept, []float32{0, 1, 2, 3, 4, 5, 10, 11, 6, 7, 12, 13, 8, 9, 14, 15}},
		{hybrid, "qwen35", "linear_attn.in_proj_z", "attn_gate", kept, values},
		{hybrid, "qwen35", "linear_attn.in_proj_a", "ssm_alpha", kept, heads},
		{hybrid, "qwen35", "linear_attn.in_proj_b", "ssm_beta", kept, heads},
		{hybrid, "qwen35", "linear_attn.out_proj", "ssm_out", values, kept},
		{hybrid, "qwen35", "self_attn.q_proj", "attn_q", kept, kept},
		{weights.Config{Family: "qwen2", HeadDim: 6}, "qwen2", "self_attn.k_proj", "attn_k", kept, kept},
		{weights.Config{Family: "llama", HeadDim: 6}, "llama", "self_attn.q_proj", "attn_q", kept, halves},
		{weights.Config{Family: "llama", HeadDim: 6}, "llama", "self_attn.k_proj", "attn_k", kept, halves},
		{weights.Config{Family: "llama", HeadDim: 6}, "llama", "self_attn.v_proj", "attn_v", kept, kept},
	} {
		adapter := &lora.Adapter{
			Modules: []lora.Module{{Name: "layers.7." + c.module, In: len(c.columnsOfA), Out: len(c.rowsOfB)}}, Rank: 1, Alpha: 2.5,
			Values: slices.Concat(slices.Sorted(slices.Values(c.columnsOfA)), slices.Sorted(slices.Values(c.rowsOfB))),
		}
		var file bytes.Buffer
		require.NoError(t, writeGGUF(&file, c.config, adapter))
		metadata, tensors := readGGUF(t, file.Bytes())
		require.Equal(t, map[string]any{
			"general.architecture": c.architecture, "general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float32(2.5),
		}, metadata)
		require.Equal(t, map[string][]float32{"blk.7." + c.name + ".weight.lora_a": c.columnsOfA, "blk.7." + c.name + ".weight.lora_b": c.rowsOfB}, tensors)
	}
}

// mockServer always gives one reply, with log-probabilities that lie a share of the way from the base model's to the adapter's.
func mockServer(t *testing.T, s *Source, share float64, extraPromptTokens int) string {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data": [{"id": "base"}, {"id": "my-run"}]}`)
	})
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			chat.Conversation
			MaxTokens int `json:"max_tokens"`
		}
		if _ = json.NewDecoder(r.Body).Decode(&request); extraPromptTokens > 0 && request.MaxTokens == probeTokens {
			http.Error(w, "Failed to parse input", http.StatusInternalServerError) // this server must be asked for less
			return
		}
		prompt, _ := s.format.Prompt(request.Conversation, false)
		reply := s.format.Tokenizer().Encode("the answer is in the box")
		sequence := token.Sequence{IDs: slices.Concat(prompt, reply), Trained: append(make([]bool, len(prompt)), slices.Repeat([]bool{true}, len(reply))...)}
		adapted, base, _ := s.logProbs(r.Context(), s.checkpoint, s.adapter, []token.Sequence{sequence})
		var content []any
		for i := range reply {
			content = append(content, map[string]any{"token": s.format.Tokenizer().Decode(reply[i : i+1]), "logprob": base[i] + share*(adapted[i]-base[i])})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{
			"choices": []any{map[string]any{"logprobs": map[string]any{"content": content}}}, "usage": map[string]int{"prompt_tokens": len(prompt) + extraPromptTokens},
		})
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func TestVerifyPassesOnlyTheAdapterOnAMockServer(t *testing.T) {
	s := trained(t, "llama", "")
	for _, c := range []struct {
		share   float64
		extra   int
		problem string
	}{{1, 0, ""}, {0.9, 0, ""}, {0, 0, "serving the base model"}, {0.6, 0, "neither"}, {2, 0, "neither"}, {1, 4, "chat template and thinking"}} {
		v, err := s.Verify(t.Context(), Server{URL: mockServer(t, s, c.share, c.extra)})
		require.NoError(t, err)
		require.Equal(t, "my-run", v.Model)
		require.Equal(t, c.problem == "", v.OK, "%+v", v)
		require.Contains(t, v.Problem, c.problem)
	}
	s.adapter = lora.New(s.checkpoint.Modules(), 4, 8, 1)
	v, err := s.Verify(t.Context(), Server{URL: mockServer(t, s, 1, 0) + "/v1/"})
	require.NoError(t, err)
	require.Contains(t, v.Problem, "changes too little")
}

func TestShellKeepsEachWord(t *testing.T) {
	words := []string{"plain", "", "two words", "it's", `{"a":$HOME}`, "a*b;c", "~"}
	out, err := exec.Command("sh", "-c", `printf '%s\n' `+shell(words...)).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(words, "\n")+"\n", string(out))
}

func TestTheToolParserFollowsThePublishersTemplate(t *testing.T) {
	for family, want := range map[string]string{"qwen3_5": "qwen3_coder", "qwen3": "hermes", "qwen2": "hermes", "llama3": "llama3_json"} {
		format, err := chat.Load(fixture.Shared(t, "fixtures", family, "model"))
		require.NoError(t, err)
		s := Source{format: format, usage: trainedUsage{tools: []json.RawMessage{json.RawMessage(tool)}}}
		require.Equal(t, want, s.toolParser(), family)
	}
}
