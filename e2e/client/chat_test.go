// Package client tests the server's chat through OpenAI's own clients.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/cli"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

func TestMain(m *testing.M) { honetest.Main(m, cli.Main) }

type chatParams = openai.ChatCompletionNewParams

func openAI(h honetest.Host, options ...option.RequestOption) *openai.Client {
	client := openai.NewClient(append([]option.RequestOption{option.WithBaseURL(h.URL + "/v1"), option.WithAPIKey(honetest.Token), option.WithMaxRetries(0)}, options...)...)
	return &client
}

func greedy(model string) chatParams {
	return chatParams{
		Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(honetest.Question)},
		Temperature: openai.Float(0), MaxCompletionTokens: openai.Int(12),
	}
}

// droning is a request that the tiny model, without an adapter, answers by repeating one token.
func droning(model string, n int64) chatParams {
	p := greedy(model)
	p.Messages[0], p.MaxCompletionTokens, p.N = openai.UserMessage("a"), openai.Int(4000), openai.Int(n)
	return p
}

// drain reads a streamed reply to its end.
func drain(h honetest.Host, ctx context.Context, p chatParams) error {
	stream := openAI(h).Chat.Completions.NewStreaming(ctx, p)
	for stream.Next() {
	}
	return stream.Err()
}

func complete(h honetest.Host, p chatParams) *openai.ChatCompletion {
	h.Helper()
	reply, err := openAI(h).Chat.Completions.New(h.Context(), p)
	require.NoError(h, err)
	return reply
}

func stream(h honetest.Host, p chatParams) (whole openai.ChatCompletionAccumulator, chunks int) {
	h.Helper()
	p.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := openAI(h).Chat.Completions.NewStreaming(h.Context(), p)
	for ; stream.Next(); chunks++ {
		require.True(h, whole.AddChunk(stream.Current()))
	}
	require.NoError(h, stream.Err())
	return whole, chunks
}

func weightsOf(reply *openai.ChatCompletion) string {
	return reply.SystemFingerprint //nolint:staticcheck // OpenAI no longer needs it, but hone names the weights there
}

// hasGuest reports whether a model is loaded only for chat.
func hasGuest(u honetest.User) bool {
	locks, err := filepath.Glob(filepath.Join(u.Dir, "home", "queues", "*", "cpu.guests"))
	if err != nil || len(locks) == 0 {
		return false
	}
	lock := flock.New(locks[0])
	defer func() { _ = lock.Close() }()
	free, err := lock.TryLock()
	return err == nil && !free
}

func awaitNoGuest(u honetest.User) {
	require.Eventually(u, func() bool { return !hasGuest(u) }, honetest.Patience, 10*time.Millisecond)
}

// replied is a line of what `hone chat` prints.
type replied struct {
	Content      string
	Reasoning    string `json:"reasoning_content"`
	FinishReason string `json:"finish_reason"`
	Weights      string `json:"system_fingerprint"`
	Usage        openai.CompletionUsage
}

func TestChatRepliesAsGenerateDoesUnderEveryKindOfModel(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	run := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=name=small").ID
	wide := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=train.lora_rank=65", "--set=train.max_steps=1").ID
	other := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=model="+fixture.Path("llama", "model"), "--set=train.max_steps=1", "--set=precision=f32").ID
	h := u.Serve("127.0.0.1:0", "--device=cpu")

	list, err := openAI(h).Models.List(t.Context())
	require.NoError(t, err)
	require.Len(t, list.Data, 1+3*3)
	require.Equal(t, []string{honetest.TinyModel, other + "@last", other + "@best", other + "@base"}, []string{list.Data[0].ID, list.Data[1].ID, list.Data[2].ID, list.Data[3].ID})
	one, err := openAI(h).Models.Get(t.Context(), honetest.TinyModel)
	require.NoError(t, err)
	require.Equal(t, honetest.TinyModel, one.ID)
	require.False(t, hasGuest(u), "a model loads on demand")

	base, last := u.Generated("--model", honetest.TinyModel), u.Generated("--adapter", run)
	require.NotEqual(t, base, last)
	var together sync.WaitGroup
	for name, want := range map[string]struct {
		honetest.Generated
		weights string
	}{
		honetest.TinyModel: {base, "base"}, "small@base": {base, "base"}, run: {last, "step-4"}, "small@live": {last, "step-4"},
		"small@2": {u.Generated("--adapter", run+"@2"), "step-2"}, wide + "@best": {u.Generated("--adapter", wide), "step-1"},
		other + "@last": {u.Generated("--adapter", other, "--precision=f32"), "step-1"},
	} {
		together.Go(func() {
			reply, err := openAI(h).Chat.Completions.New(t.Context(), greedy(name))
			if assert.NoError(t, err, name) {
				assert.Equal(t, []any{name, want.weights, want.Text, int64(len(want.IDs))},
					[]any{reply.Model, weightsOf(reply), reply.Choices[0].Message.Content, reply.Usage.CompletionTokens})
			}
		})
	}
	together.Wait()

	p := greedy("base")
	p.Temperature, p.TopP, p.Seed, p.N = openai.Float(0.9), openai.Float(0.8), openai.Int(7), openai.Int(3)
	whole, drawn := complete(h, p), u.Generated("--model", honetest.TinyModel, "--temperature=0.9", "--top-p=0.8", "--seed=7")
	pieces, chunks := stream(h, p)
	require.Greater(t, chunks, 12)
	require.Equal(t, drawn.Text, whole.Choices[0].Message.Content)
	require.NotEqual(t, drawn.Text, whole.Choices[1].Message.Content)
	require.Equal(t, whole.Usage.PromptTokens+3*12, pieces.Usage.TotalTokens)
	for i, choice := range whole.Choices {
		require.Equal(t, []string{choice.Message.Content, "length"}, []string{pieces.Choices[i].Message.Content, pieces.Choices[i].FinishReason})
	}
	stop := string([]rune(drawn.Text)[6:10])
	p.N, p.Stop.OfString = openai.Int(1), openai.String(stop)
	before, _, _ := strings.Cut(drawn.Text, stop)
	cut := complete(h, p)
	require.Equal(t, []string{before, "stop"}, []string{cut.Choices[0].Message.Content, cut.Choices[0].FinishReason})
	require.Less(t, cut.Usage.CompletionTokens, int64(12))

	for _, args := range [][]string{{"small", "--device=cpu"}, {"--adapter", run, "--model", honetest.TinyModel, "--device=cpu"}, {"--server", h.URL, "small@4"}} {
		cmd := u.Command(append([]string{"chat", "--json", "--temperature=0", "--max-new-tokens=12"}, args...)...)
		cmd.Stdin = strings.NewReader(honetest.Question + "\n\n" + honetest.Question + "\n/clear\n" + honetest.Question)
		out, err := cmd.Output()
		require.NoError(t, err, args)
		replies := honetest.Decode[[]replied](u, "["+strings.ReplaceAll(strings.TrimSpace(string(out)), "\n", ",")+"]")
		require.Len(t, replies, 3)
		require.Equal(t, last.Text, replies[0].Content)
		require.Greater(t, replies[1].Usage.PromptTokens, 2*replies[0].Usage.PromptTokens)
		require.Equal(t, replies[0], replies[2])
	}
	for complaint, args := range map[string][]string{
		"there is no run": {"nobody"}, "--top-p must be": {"small", "--top-p=2"}, "name a run": {}, "did not save step 9": {"small@9"},
		"a server chooses": {"--server", h.URL, "small", "--precision=f32"},
	} {
		_, stderr := u.Hone(2, append([]string{"chat"}, args...)...)
		require.Contains(t, stderr, complaint)
	}

	require.True(t, hasGuest(u))
	h.Kill()
	awaitNoGuest(u)
}

func TestChatRefusesByName(t *testing.T) {
	t.Parallel()
	h := honetest.Self(t).Serve("127.0.0.1:0", "--device=cpu", "--unload-after=100ms")
	refusal := func(options ...option.RequestOption) *openai.Error {
		_, err := openAI(h, options...).Chat.Completions.New(t.Context(), greedy("base"))
		var e *openai.Error
		require.ErrorAs(t, err, &e)
		require.NotEmpty(t, e.Message)
		return e
	}
	for _, c := range [][2]string{
		{"logprobs", "true"}, {"frequency_penalty", "0.5"}, {"tool_choice", `"required"`}, {"response_format", `{"type": "json_object"}`}, {"temprature", "1"},
		{"temperature", "-1"}, {"top_p", `"1"`}, {"n", "0"}, {"max_completion_tokens", "0"}, {"max_tokens", "5"}, {"stop", `[""]`}, {"seed", "1.5"},
		{"tools", `[{"type": "web_search"}]`}, {"chat_template_kwargs", `{"other": true}`}, {"messages", "[]"}, {"messages", "[null]"},
		{"messages", `[{"role": "robot"}]`}, {"messages", `[{"role": "user", "content": [{"type": "image_url"}]}]`},
	} {
		e := refusal(option.WithJSONSet(c[0], json.RawMessage(c[1])))
		require.Equal(t, []any{400, c[0]}, []any{e.StatusCode, e.Param}, e.Message)
	}
	require.Equal(t, "model_not_found", refusal(option.WithJSONSet("model", "gpt-4")).Code)
	require.Equal(t, 404, refusal(option.WithJSONSet("model", "../..")).StatusCode)
	require.Equal(t, 401, refusal(option.WithAPIKey("another")).StatusCode)
	require.Equal(t, 403, refusal(option.WithAPIKey(honetest.ReadToken)).StatusCode)
	require.False(t, hasGuest(h.User), "none of those loads a model")
	require.Equal(t, "context_length_exceeded", refusal(option.WithJSONSet("messages.0.content", strings.Repeat("7 ", 5000))).Code)

	awaitNoGuest(h.User)
	p := greedy("")
	p.FrequencyPenalty, p.User, p.ParallelToolCalls = openai.Float(0), openai.String("me"), openai.Bool(true)
	require.Len(t, complete(h, p).Choices, 1)
}

// The crowd asks for millions of tokens, so the last request is answered only if those of clients that left are dropped.
func TestClientsThatLeaveFreeTheirPlaces(t *testing.T) {
	t.Parallel()
	fixture.Slow(t)
	h := honetest.Self(t).Serve("127.0.0.1:0", "--device=cpu")
	require.EqualValues(t, 4000, complete(h, droning("base", 1)).Usage.CompletionTokens)
	long := droning("base", 16)
	for _, ask := range []func(context.Context) error{
		func(ctx context.Context) error {
			_, err := openAI(h).Chat.Completions.New(ctx, long)
			return err
		},
		func(ctx context.Context) error { return drain(h, ctx, long) },
	} {
		ctx, leave := context.WithTimeout(t.Context(), honetest.Patience)
		var crowd sync.WaitGroup
		var refused atomic.Bool
		for range 280 {
			crowd.Go(func() {
				if e, ok := errors.AsType[*openai.Error](ask(ctx)); ok && e.Code == "rate_limit_exceeded" {
					refused.Store(true)
					leave()
				}
			})
		}
		crowd.Wait()
		leave()
		require.True(t, refused.Load(), "the model holds 256 requests")
		require.Eventually(t, func() bool {
			_, err := openAI(h).Chat.Completions.New(t.Context(), greedy("base"))
			return err == nil
		}, honetest.Patience, 10*time.Millisecond)
	}
}

// chatThroughout keeps asking every kind of model of a run, and returns a reply for each of the first few versions of the live weights.
func chatThroughout(h honetest.Host, id string) map[string]string {
	ctx, stop := context.WithCancel(h.Context())
	var others sync.WaitGroup
	defer others.Wait()
	defer stop()
	for _, name := range []string{id + "@base", id + "@1", honetest.TinyModel} {
		others.Go(func() {
			for p := greedy(name); ctx.Err() == nil; p.Temperature = openai.Float(1) {
				// The server would try a whole reply again, and so hide one that broke off.
				if err := drain(h, ctx, p); ctx.Err() == nil && !assert.NoError(h, err) {
					return
				}
			}
		})
	}
	replies := map[string]string{}
	for len(replies) < 3 {
		reply := complete(h, greedy(id+"@live"))
		replies[strings.TrimPrefix(weightsOf(reply), "updates-")] = reply.Choices[0].Message.Content
	}
	return replies
}

func TestChattingChangesNoBitOfARun(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"sft", "grpo", "sft on two devices", "grpo on two devices"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			method, _, several := strings.Cut(name, " ")
			if several {
				fixture.Slow(t)
			}
			h := honetest.Self(t).WithProject(method).Serve("127.0.0.1:0", "--device=cpu", "--unload-after=0")
			launch := func(settings map[string]any) string {
				body := h.Posting(method, settings)
				if config := body["config"].(map[string]any); several {
					config["devices"] = []string{"cpu", "cpu"}
					delete(config, "device")
				}
				return h.Launch(body)
			}
			complete(h, greedy("base"))
			require.True(t, hasGuest(h.User))
			settings := map[string]any{"max_steps": 1000000, "save_interval": 1, "lr_decay_style": "constant", "warmup_ratio": 0, "pass_tokens": 16}
			id := launch(settings)
			h.Await(id, "running", 2)
			require.False(t, hasGuest(h.User), "the server's model makes way for the run")
			replies := chatThroughout(h, id)
			require.False(t, hasGuest(h.User), "the run's worker answers for its base model and its checkpoints")

			stream := openAI(h).Chat.Completions.NewStreaming(t.Context(), droning(id+"@base", 16))
			require.True(t, stream.Next(), stream.Err())
			chatted := honetest.Decode[honetest.Run](h.User, h.Call(200, "POST", "/v1/runs/"+id+"/stop", nil))
			finished := 0
			for stream.Next() {
				finished += min(len(stream.Current().Choices[0].FinishReason), 1)
			}
			if finished < 16 { // as on all but a very slow machine
				require.ErrorContains(t, stream.Err(), "the model was unloaded")
			}

			settings["max_steps"], settings["chat_tokens"] = chatted.Step, 0
			alone := h.Await(launch(settings), "completed", 0)
			read := func(dir string) []byte {
				weights, err := os.ReadFile(filepath.Join(dir, "adapter_model.safetensors"))
				require.NoError(t, err)
				return weights
			}
			require.Equal(t, read(alone.Adapter), read(chatted.Adapter))
			want, got := honetest.Ask[honetest.Scalars](h.User, 0, "runs", "scalars", alone.ID), honetest.Ask[honetest.Scalars](h.User, 0, "runs", "scalars", id)
			require.Len(t, want["train/loss"], chatted.Step)
			for name := range want {
				if strings.HasPrefix(name, "train/") {
					require.Equal(t, want[name], got[name], name)
				}
			}
			for updates, text := range replies {
				if method == "sft" { // where every step is an update
					require.Equal(t, h.Generated("--adapter", id+"@"+updates).Text, text)
				}
			}
		})
	}
}

func TestARunWithoutAReserveLeavesChatToTheServer(t *testing.T) {
	t.Parallel()
	h := honetest.Self(t).WithProject("sft").Serve("127.0.0.1:0", "--device=cpu")
	id := h.Launch(h.Posting("sft", map[string]any{"max_steps": 1000000, "chat_tokens": 0}))
	h.Await(id, "running", 1)
	require.Contains(t, h.Call(400, "POST", "/v1/chat/completions", greedy(id+"@live")), "train.chat_tokens")
	complete(h, greedy(id+"@base"))
	require.True(t, hasGuest(h.User))
}

const weatherTool = `{"type":"function","function":{"name":"weather","parameters":{"type":"object","properties":{"city":{"type":"string"}}}}}`

// The tiny model learns one exchange by heart, with thinking and a call, and must then give it back through both clients.
func TestClientsReadThinkingAndToolCalls(t *testing.T) {
	t.Parallel()
	fixture.Slow(t)
	u := honetest.Self(t).WithProject("sft")
	row := `{"tools": [` + weatherTool + `], "messages": [{"role": "user", "content": "Say 3."},
		{"role": "assistant", "content": "<think>\nhm\n</think>\n\nWait.", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Oslo\"}"}}]},
		{"role": "tool", "tool_call_id": "a", "content": "rain"}, {"role": "assistant", "content": "It rains."}]}`
	u.Write("train.jsonl", strings.ReplaceAll(row, "\n", "")+"\n")
	id := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=train.max_steps=60", "--set=train.global_batch_size=1", "--set=train.lora_rank=16",
		"--set=train.learning_rate=5e-3", "--set=train.save_interval=60", "--set=train.eval_interval=60").ID
	h := u.Serve("127.0.0.1:0", "--device=cpu")

	p := greedy(id)
	p.MaxCompletionTokens = openai.Int(200)
	p.SetExtraFields(map[string]any{"tools": json.RawMessage("[" + weatherTool + "]")})
	whole := complete(h, p)
	pieces, _ := stream(h, p)
	for _, choice := range []openai.ChatCompletionChoice{whole.Choices[0], pieces.Choices[0]} {
		require.Equal(t, []any{"tool_calls", "Wait.", 1}, []any{choice.FinishReason, choice.Message.Content, len(choice.Message.ToolCalls)}, whole.RawJSON())
		require.Equal(t, "weather", choice.Message.ToolCalls[0].Function.Name)
		require.JSONEq(t, `{"city": "Oslo"}`, choice.Message.ToolCalls[0].Function.Arguments)
	}
	require.Equal(t, `"hm"`, whole.Choices[0].Message.JSON.ExtraFields["reasoning_content"].Raw())
	call := pieces.Choices[0].Message
	p.Messages = append(p.Messages, whole.Choices[0].Message.ToParam(), openai.ToolMessage("rain", whole.Choices[0].Message.ToolCalls[0].ID))
	p.Messages[1].OfAssistant.SetExtraFields(map[string]any{"reasoning_content": "hm"})
	last := complete(h, p).Choices[0]
	require.Equal(t, []string{"It rains.", "stop"}, []string{last.Message.Content, last.FinishReason})
	require.NotEqual(t, call.ToolCalls[0].ID, whole.Choices[0].Message.ToolCalls[0].ID)

	out, err := exec.Command(fixture.Benchmax(t), filepath.Join("testdata", "openai_client.py"), h.URL+"/v1", honetest.Token, id, weatherTool).CombinedOutput()
	require.NoError(t, err, string(out))
}
