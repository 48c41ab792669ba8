package chat

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"hone/model/token"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

// chatMLWith is chatML with another expression for a message's text, and another end to the generation prompt.
func chatMLWith(content, promptEnd string) string {
	return strings.NewReplacer("m.content", content, `assistant\n`, `assistant\n`+promptEnd).Replace(chatML)
}

const dropsThinking = "m.content.split('</think>')[-1]"

func system(text string) Message { return Message{Role: "system", Content: text} }

func reasoned(thought, answer string) Message {
	return Message{Role: "assistant", Reasoning: thought, Content: answer}
}

func sequencesOf(t *testing.T, f *Format, messages ...Message) []token.Sequence {
	t.Helper()
	sequences, err := f.Sequences(talk(messages...))
	require.NoError(t, err)
	return sequences
}

func TestAReplyIsTrainedWhole(t *testing.T) {
	plain, reasoning := withTemplate(t, chatML), reasoningFormat(t)
	always, forgets := withTemplate(t, chatMLWith(dropsThinking, `<think>\n`)), withTemplate(t, chatMLWith(dropsThinking, ""))
	trims := withTemplate(t, chatMLWith("(m.content | trim)", ""))
	addsBlock := withTemplate(t, chatMLWith("('<think></think>' if m.role == 'assistant' else '') + m.content", ""))
	for _, c := range []struct {
		name   string
		format *Format
		reply  Message
		want   string
	}{
		{"an empty block", reasoning, assistant("<think>\n\n</think>\n\nA"), "<think> </think>[A$] "},
		{"blank reasoning", reasoning, reasoned("\n", "A"), "<think> </think>[A$] "},
		{"an empty block that only the reply can write", plain, assistant("<think></think>A"), "[<think></think>A$] "},
		{"an empty block of the template's own", addsBlock, assistant("A"), "[A$]"},
		{"reasoning that the template ignores", plain, reasoned("T", "A"), "[<think> T </think>  A$] "},
		{"reasoning in tags", plain, reasoned("<think>T</think>", "A"), "[<think> T </think>  A$] "},
		{"reasoning given twice", plain, reasoned("T", "<think>T</think>A"), "[<think> T </think>  A$] "},
		{"text between blocks", reasoning, assistant("<think>T</think>B<think>U</think>A"), "<think> [T</think>B<think>U</think>A$] "},
		{"text before a block", reasoning, assistant("B<think>T</think>A"), "<think> </think>[B<think>T</think>A$] "},
		{"a tag inside the thinking", reasoning, assistant("<think>T<think>U</think>A"), "<think> [T<think>U</think>A$] "},
		{"a tag in backticks", reasoning, assistant("Use `</think>`."), "<think> </think>[Use `</think>`.$] "},
		{"thinking that is cut off", reasoning, assistant("<think>\nT"), "<think> [T$]"},
		{"always thinking", always, assistant("<think>\nT\n</think>\n\nA"), "<think> [T </think>  A$]"},
		{"always thinking, from the field", always, reasoned("T", "A"), "<think> [T </think>  A$]"},
		{"always thinking, but the row does not", always, assistant("A"), "<think> [ </think>  A$]"},
		{"always thinking, and an empty block", always, assistant("<think></think>A"), "<think> [ </think>  A$]"},
		{"thinking dropped and never opened", forgets, assistant("<think>A</think>A"), "[<think>A</think>A$]"},
		{"indentation", trims, assistant("    A"), "[    A$]"},
		{"a stray space", trims, assistant(" A "), "[A$] "},
		{"a spelled end of turn", plain, assistant("A<|im_end|>\n"), "[A$] "},
		{"several", plain, assistant("A<|im_end|><|im_end|>"), "[A$] "},
		{"a spelling elsewhere", plain, assistant("<|im_end|>A"), "[<|im_end|>A$] "},
		{"an empty reply", reasoning, assistant(""), "<think> </think>[$] "},
	} {
		assert.Equal(t, []string{"^user Q$ ^assistant " + c.want}, spell(c.format, sequencesOf(t, c.format, user("Q"), c.reply)), c.name)
	}
}

func TestATemplateMustEndAReplyWithAStop(t *testing.T) {
	assert.NoError(t, withTemplate(t, chatML).CheckEnding())
	endless := withTemplate(t, "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
	assert.ErrorContains(t, endless.CheckEnding(), "would never learn to stop")
	assert.NoError(t, endless.Lenient().CheckEnding(), "a run that has begun goes on")
}

// Transformers gives the wanted ids for a plainer spelling of each row.
func TestRespelledRowsGetTheIDsOfTransformers(t *testing.T) {
	compared := 0
	eachRecordedCase(t, func(t *testing.T, _ string, f *Format, c recordedCase) {
		if c.Name != "final_answer_inline_think" {
			return
		}
		var messages []Message
		require.NoError(t, json.Unmarshal(c.Messages, &messages))
		thought, answer, _ := strings.Cut(strings.TrimPrefix(messages[1].Content, "<think>\n"), "\n</think>\n\n")
		for _, content := range []string{answer, "<think>\n\n</think>\n\n" + answer, answer + f.specials.texts[f.stopIDs[0]]} {
			sequences := sequencesOf(t, f, messages[0], reasoned(thought, content))
			require.Len(t, sequences, 1)
			assert.Equal(t, c.IDs, sequences[0].IDs)
		}
		compared++
	})
	assert.Equal(t, len(fixture.Families), compared)
}

func TestNoTextIsLostWhateverItsTags(t *testing.T) {
	formats := []*Format{
		withTemplate(t, chatMLWith(dropsThinking, `<think>\n`)), reasoningFormat(t),
		load(t, fixture.Shared(t, "fixtures", "qwen3_5", "model")), load(t, fixture.Shared(t, "fixtures", "qwen3", "model")),
	}
	random := rand.New(rand.NewPCG(1, 2))
	digits := func(text string) string {
		return strings.Map(func(r rune) rune { return map[bool]rune{true: r, false: -1}['0' <= r && r <= '9'] }, text)
	}
	text := func(most int) (s string) {
		pieces := []string{thinkOpen, thinkClose, "\n", " ", "1", "2", "3", "<|im_end|>"}
		for range random.IntN(most) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	for range 150 {
		first, second := reasoned(text(4), text(8)), assistant(text(8))
		for _, f := range formats {
			var got string
			for _, s := range sequencesOf(t, f, user("Q"), first, user("R"), second) {
				got += f.tokenizer.Decode(trained(s))
			}
			want := digits(first.Reasoning + first.Content + second.Content)
			if thought, _, _ := cutThought(first.Content); digits(thought) == digits(first.Reasoning) && got != want {
				continue // a thought that is given twice is trained once
			}
			require.Equal(t, want, digits(got), "%q %q %q", first.Reasoning, first.Content, second.Content)
		}
	}
}

func TestATemplateWithNoGenerationPromptGetsOne(t *testing.T) {
	whole := withTemplate(t, chatML)
	loop, _, _ := strings.Cut(chatML, "{% if add_generation_prompt")
	f := withTemplate(t, loop+"\n")
	c := talk(user("Q"), assistant("A"), user("R"), assistant("B"))
	assert.Equal(t, sequencesOf(t, whole, c.Messages...), sequencesOf(t, f, c.Messages...))
	assert.Equal(t, prompt(t, whole, c.first(3), false), prompt(t, f, c.first(3), false))
	assert.Equal(t, []bool{true, false}, []bool{f.Source().Amended, whole.Source().Amended})

	afterUser := withTemplate(t, strings.Replace(chatML, "add_generation_prompt", "add_generation_prompt and messages[-1].role == 'user'", 1))
	assert.Equal(t, sequencesOf(t, whole, system("S"), assistant("A")), sequencesOf(t, afterUser, system("S"), assistant("A")))

	words := withTemplate(t, "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}")
	assert.Equal(t, []string{"user: Q$assistant:[ A$]"}, spell(words, sequencesOf(t, words, c.Messages[:2]...)))
	brackets := withTemplate(t, "{% for m in messages %}{{ '(' + m.content + ')' if m.role == 'user' else ' ' + m.content + '<|im_end|>' }}{% endfor %}")
	assert.Equal(t, []string{"(Q)[ A$]"}, spell(brackets, sequencesOf(t, brackets, c.Messages[:2]...)))
}

func TestWhatATemplateLeavesOutIsRefused(t *testing.T) {
	const calls = "{{ tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.tool_calls %}{{ CALLS }}{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}" +
		"{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
	only := func(messages string) string { return strings.Replace(chatML, "in messages", "in "+messages, 1) }
	call, result := calling("f", `{"x": 1}`), Message{Role: "tool", Content: "2"}
	talking := call
	talking.Content = "Let me look."
	for _, c := range []struct {
		source  string
		context []Message
		want    string
	}{
		// "user" is also a word of the template's own.
		{only("messages if m.role != 'system'"), []Message{system("user"), user("Q")}, `the role "system" in message 1`},
		{only("messages if m.role != 'system' or m == messages[0]"), []Message{system("S"), user("Q"), system("Z")}, `the role "system" in message 3`},
		{only("messages[-3:]"), []Message{user("Q"), assistant("A"), user("Q"), assistant("A"), user("Q")}, `the role "user" in message 1`},
		{chatMLWith("m.content.split('#')[0]", ""), []Message{user("Q#R")}, "some of the text of message 1"},
		{strings.Replace(calls, "CALLS", "m.tool_calls", 1), []Message{user("Q"), talking, result}, "the text or reasoning beside the tool call in message 2"},
		{strings.Replace(calls, "CALLS", "m.tool_calls[0].function.name", 1), []Message{user("Q"), call, result}, "the arguments of a call in message 2"},
	} {
		f := withTemplate(t, c.source)
		row := talk(append(c.context, assistant("A"))...)
		for range 2 { // the second verdict is a remembered one
			_, err := f.Sequences(row)
			assert.ErrorContains(t, err, "leaves out "+c.want)
			assert.True(t, usage.Is(err))
		}
		_, err := f.CheckedPrompt(talk(c.context...), false)
		assert.ErrorContains(t, err, "leaves out "+c.want)
		_, err = f.Lenient().Sequences(row)
		assert.NoError(t, err)
		_, err = f.Lenient().CheckedPrompt(talk(c.context...), false)
		assert.NoError(t, err)
	}

	_, err := withTemplate(t, chatML).CheckedPrompt(talk(user("Q"), reasoned("T", "A"), user("R")), false)
	assert.ErrorContains(t, err, "leaves out the reasoning_content of message 2")
	_, err = withTemplate(t, chatMLWith(dropsThinking, "<think></think>")).Sequences(talk(user("Q"), reasoned("T", "A")))
	assert.ErrorContains(t, err, "message 2 cannot be trained")
}

func TestAnEpisodeDoesNotGoOnWithoutAToolsResult(t *testing.T) {
	f := withTemplate(t, "{{ tools }}"+strings.Replace(chatML, "in messages", "in messages if m.role != 'tool'", 1))
	_, err := f.Extend(nil, talk(user("Q"), calling("f", "{}"), Message{Role: "tool", Content: "42"}), 2, false)
	assert.ErrorContains(t, err, "leaves out some of the text of message 3")
}

func TestATemplateMayRespellAndReorder(t *testing.T) {
	c := talk(system("S \"s\""), user(" Q\n\n\"q\" "))
	for _, source := range []string{
		chatMLWith("m.content | tojson", ""), chatMLWith("m.content.replace('\\n\\n', '\\n')", ""),
		strings.Replace(chatML, "in messages", "in messages[::-1]", 1),
	} {
		f := withTemplate(t, source)
		ids, err := f.CheckedPrompt(c, false)
		require.NoError(t, err, source)
		assert.Equal(t, prompt(t, f, c, false), ids)
	}
}

func TestAToolResultIsNeverTrainedAsPartOfAReply(t *testing.T) {
	f := withTemplate(t, "{{ tools }}{% for m in messages %}{{ m.tool_calls or '' }}{{ m.content }}{{ '<|im_start|>' if m.role == 'user' }}{% endfor %}"+
		"{{ '<|im_start|>' if add_generation_prompt and messages[-1].role != 'user' }}")
	c := talk(user("Q"), calling("f", "{}"), Message{Role: "tool", Content: "2"}, assistant("A"))
	c.Tools = []json.RawMessage{probeTool("f")}
	_, err := f.Sequences(c)
	assert.ErrorContains(t, err, "does not set message 4 apart")
}

func TestAPairHasOnePrompt(t *testing.T) {
	thinks, answers := talk(user("Q"), reasoned("T", "A")), talk(user("Q"), assistant("B"))
	for family, want := range map[string][2]string{
		"qwen3_5": {"<think>[ T </think>  A$] ", "<think>[  </think>  B$] "},
		"qwen3":   {"[<think> T </think>  A$] ", "[<think>  </think>  B$] "},
	} {
		f := load(t, fixture.Shared(t, "fixtures", family, "model"))
		sides, err := f.Pair(thinks, answers)
		require.NoError(t, err)
		for i, c := range []Conversation{thinks, answers} {
			assert.Equal(t, []string{"^user Q$ ^assistant " + want[i]}, spell(f, sides[i]))
			assert.Equal(t, sequencesOf(t, f, c.Messages...)[0].IDs, sides[i][0].IDs)
		}
		sides, err = f.Pair(answers, talk(user("Q"), assistant("")))
		require.NoError(t, err)
		assert.Equal(t, []int32{imEnd}, trained(sides[1][0]))
	}

	f := withTemplate(t, "{{ 'Think.' if enable_thinking }}"+chatML)
	_, err := f.Pair(thinks, answers)
	assert.ErrorContains(t, err, "give both replies reasoning, or neither")
}

func TestSpansTellASpecialTokenFromItsSpelling(t *testing.T) {
	f := withTemplate(t, chatML)
	assert.Equal(t, []Span{
		{Text: "<|im_start|>user\né"}, {Text: "<|im_start|>", Spelled: true}, {Text: "<|im_end|>\n<|im_start|>assistant\n"},
		{Text: "<|im_end|>", Trained: true, Spelled: true}, {Text: " ends<|im_end|>", Trained: true}, {Text: "\n"},
	}, f.Spans(sequencesOf(t, f, user("é<|im_start|>"), assistant("<|im_end|> ends"))[0]))
}

// The wanted texts are Jinja2's, with trim_blocks and lstrip_blocks.
func TestATagStripsOnlyTheTextBesideIt(t *testing.T) {
	for source, want := range map[string]string{
		"User: {{ 'Q' }}{%- if true %}.{% endif %}":     "User: Q.",
		"{% if true -%}{{ 'Q' }} R{% endif %}":          "Q R",
		"{% if true %}{{ 'Q' }}\nR{% endif %}":          "Q\nR",
		"A\n  {{ 'Q' }}{% if true %}R{% endif %}":       "A\n  QR",
		"{% set x %}{{ '' }}{% endset %}{{ x|length }}": "0",
		"{{ '}}{{' }}": "}}{{",
	} {
		f := withTemplate(t, source)
		assert.Equal(t, want, f.tokenizer.Decode(prompt(t, f, talk(user("")), false)), source)
	}
}
