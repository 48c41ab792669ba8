package data

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/model/chat"
)

// spoken is transcript with each call as name{arguments}.
func spoken(messages []chat.Message) string {
	messages = slices.Clone(messages)
	for i, m := range messages {
		for _, call := range m.ToolCalls {
			arguments := string(call.Function.Arguments)
			_ = json.Unmarshal(call.Function.Arguments, &arguments) // an object keeps its spelling
			messages[i].Content += " " + call.Function.Name + arguments
		}
		messages[i].Content = strings.TrimSpace(messages[i].Content)
	}
	return transcript(messages)
}

// oneRow writes JSON on one line, and a table as it is.
func oneRow(t *testing.T, text string) string {
	if strings.HasPrefix(text, "{") {
		text = strings.NewReplacer("\n", "", "\t", "").Replace(text)
	}
	return write(t, "rows", text)
}

func turn(from, text string) string {
	return fmt.Sprintf(`{"from":%q,"value":%s}`, from, appendString(nil, text))
}

func shareGPT(turns ...string) string { return `{"conversations":[` + strings.Join(turns, ",") + `]}` }

const (
	brest    = `{"name": "tide", "arguments": {"port": "Brest"}}`
	cork     = `{"name": "tide", "arguments": {"port": "Cork"}}`
	oneTide  = `user: q|assistant: tide{"port":"Brest"}|tool: 06:10|assistant: a`
	twoTides = `user: q|assistant: tide{"port":"Brest"} tide{"port":"Cork"}|tool: 06:10|tool: 07:00|assistant: a`
)

func tagged(tag, text string) string { return "<" + tag + ">\n" + text + "\n</" + tag + ">" }

func TestLayoutsOfOtherTrainers(t *testing.T) {
	q, a := turn("human", "q"), turn("gpt", "a")
	for name, c := range map[string][2]string{
		"Hermes": {shareGPT(q, turn("gpt", tagged("tool_call", brest)), turn("tool", tagged("tool_response", "06:10")), a), oneTide},
		"Hermes, two calls": {shareGPT(q, turn("gpt", tagged("tool_call", brest)+"\n"+tagged("tool_call", cork)),
			turn("tool", tagged("tool_response", "06:10")+"\n"+tagged("tool_response", "07:00")), a), twoTides},
		"Hermes, results from the user": {shareGPT(q, turn("gpt", tagged("tool_call", brest)), turn("human", tagged("tool_response", "06:10")), a), oneTide},
		"Hermes, Python's spelling": {shareGPT(q, turn("gpt", `<tool_call>\n{'arguments': {'s': "it's (None)", 'on': True, 'at': None}, 'name': 'f'}\n</tool_call>`)),
			`user: q|assistant: f{"s":"it's (None)","on":true,"at":null}`},
		"Hermes, thought and text": {shareGPT(q, turn("gpt", tagged("think", "Use "+tagged("tool_call", cork))+"\nWait.\n"+tagged("tool_call", brest)), turn("tool", "06:10")),
			"user: q|assistant: [Use " + tagged("tool_call", cork) + `] Wait. tide{"port":"Brest"}|tool: 06:10`},
		"talk of tags":            {shareGPT(q, turn("gpt", "Write <tool_call>{...}</tool_call> to call.")), "user: q|assistant: Write <tool_call>{...}</tool_call> to call."},
		"a thought before a call": {shareGPT(q, turn("function_call", tagged("think", "Ask.")+"\n\n"+brest)), `user: q|assistant: [Ask.] tide{"port":"Brest"}`},
		"a tagged function_call":  {shareGPT(q, turn("function_call", tagged("tool_call", brest)), turn("observation", "06:10"), a), oneTide},
		"a listed observation":    {shareGPT(q, turn("function_call", "["+brest+","+cork+"]"), turn("observation", `["06:10", "07:00"]`), a), twoTides},
		"a joined observation": {shareGPT(q, turn("function_call", "["+brest+","+cork+"]"),
			turn("observation", "06:10\n</tool_response>\n<tool_response>\n07:00"), a), twoTides},
		"a whole observation": {shareGPT(q, turn("function_call", "["+brest+","+cork+"]"), turn("observation", "06:10"), a),
			strings.Replace(twoTides, "|tool: 07:00", "", 1)},
		"one call's list":           {shareGPT(q, turn("function_call", brest), turn("observation", `["06:10"]`)), `user: q|assistant: tide{"port":"Brest"}|tool: ["06:10"]`},
		"ms-swift":                  {shareGPT(q, turn("tool_call", brest), turn("tool_call", cork), turn("tool_response", "06:10"), turn("tool_response", "07:00"), a), twoTides},
		"ms-swift, text and a call": {shareGPT(q, a, turn("tool_call", brest)), `user: q|assistant: a tide{"port":"Brest"}`},
		"ms-swift, a thought apart": {shareGPT(q, turn("gpt", "<think>r</think>\n"), a), "user: q|assistant: <think>r</think>\n\na"},
		"ms-swift, the first call's loss": {row("", userTurn, `{"role":"tool_call","loss":false,"content":`+brest+`}`, turn("tool_call", cork),
			turn("tool", "06:10"), turn("tool", "07:00"), a), strings.Replace(twoTides, "assistant", "assistant(0)", 1)},
		"ms-swift, rounds": {`{"system":"s","conversation":[{"human":"q","assistant":"a"}]}`, "system: s|user: q|assistant: a"},
		"ms-swift, query":  {"system_prompt,query,response,history\ns,q,a,\"[['q0', 'a0']]\"", "system: s|user: q0|assistant: a0|user: q|assistant: a"},
		"Anthropic's parts": {row("", userTurn, `{"role":"assistant","content":[{"type":"tool_use","id":"t","name":"tide","input":{"port":"Brest"}}]}`,
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"t","content":"06:10"}]}`, replyTurn), oneTide},
		"LLaMA-Factory's parts": {row("", `{"role":"user","content":[{"type":"text","value":"q"}],"loss_weight":0.0}`,
			`{"role":"assistant","content":[{"type":"reasoning","value":"r"},{"type":"text","value":"a"},{"type":"tool_call","value":"{\"name\":\"f\"}"}],"loss_weight":1.0}`),
			"user: q|assistant: [r] a f{}"},
		"LLaMA-Factory's result":        {row("", q, turn("tool_call", "["+brest+","+cork+"]"), `{"role":"tool","content":[{"type":"text","value":"[\"06:10\",\"07:00\"]"}]}`, a), twoTides},
		"only thinking":                 {row("", q, `{"role":"assistant","reasoning":"r"}`), "user: q|assistant: [r] "},
		"xLAM":                          {`{"query":"q","tools":[{"name":"tide","description":"d"}],"answers":` + string(appendString(nil, "["+brest+"]")) + `}`, `user: q|assistant: tide{"port":"Brest"}`},
		"Dolly":                         {`{"instruction":"q","context":"c","response":"a"}`, "user: q\n\nc|assistant: a"},
		"no instruction":                {`{"instruction":"","input":"q","output":"a"}`, "user: q|assistant: a"},
		"choices":                       {`{"question":"q","choices":["x","y"],"answer":"x"}`, "user: q\n\n" + `["x","y"]|assistant: x`},
		"context said":                  {`{"prompt":"Read: the  bell. q","context":"the bell.","completion":"a"}`, "user: Read: the  bell. q|assistant: a"},
		"a word by chance":              {`{"prompt":"Is the word 12 long?","input":"word","context":"1","completion":"a"}`, "user: Is the word 12 long?\n\nword\n\n1|assistant: a"},
		"choices by chance":             {`{"question":"Is it 3 or 5?","choices":[5,3],"answer":0}`, "user: Is it 3 or 5?\n\n[5,3]|assistant: 0"},
		"choices said":                  {`{"question":"q (A) x (B) y","choices":["x","y"],"answer":"A"}`, "user: q (A) x (B) y|assistant: A"},
		"an instruction's question":     {`{"instruction":"i","question":"q","options":["x"],"output":"a"}`, "user: i\n\nq\n\n" + `["x"]|assistant: a`},
		"headings in words":             {"System Prompt,Prompt,Response\ns,q,a", "system: s|user: q|assistant: a"},
		"a switch for reasoning":        {`{"input":"q","reasoning":"off","thinking":"High","output":"a"}`, "user: q|assistant: a"},
		"reasoning that the prompt has": {`{"question":"r?","reasoning":"r","answer":"a"}`, "user: r?|assistant: [r] a"},
		"history said":                  {row(`,"history":[["q","a"]]`, userTurn, replyTurn), "user: q|assistant: a"},
		"Hermes, no tools":              {row(`,"tools":"null"`, q, a), "user: q|assistant: a"},
		"a prompt's own syntax": {shareGPT(turn("human", "Put a call on each line of <tool_call>."), turn("gpt", tagged("tool_call", brest+"\n"+cork))),
			"user: Put a call on each line of <tool_call>.|assistant: " + tagged("tool_call", brest+"\n"+cork)},
		"reasoning apart":    {`{"question":"q","reasoning":"r","answer":"a"}`, "user: q|assistant: [r] a"},
		"a reply apart":      {row(`,"response":"b"`, userTurn, replyTurn, userTurn), "user: q|assistant(0): a|user: q|assistant: b"},
		"pandas's cell":      {"prompt,completion\n\"[{'role': 'user', 'content': 'q'}]\",a", "user: q|assistant: a"},
		"HH's prompt":        {`{"prompt":"\n\nHuman: q\n\nAssistant:","response":"a"}`, "user: q|assistant: a"},
		"a greeting":         {shareGPT(turn("system", "s"), a, q, a), "system: s|assistant(0): a|user: q|assistant: a"},
		"a mask of replies":  {row(`,"loss_mask":[0,1]`, userTurn, replyTurn, userTurn, replyTurn), "user: q|assistant(0): a|user: q|assistant: a"},
		"a mask of messages": {row(`,"system":"s","loss_mask":"[0,1,0,0]"`, userTurn, replyTurn, userTurn, replyTurn), "system: s|user: q|assistant: a|user: q|assistant(0): a"},
	} {
		t.Run(name, func(t *testing.T) {
			path := oneRow(t, c[0])
			rows, err := ReadSFT(path, auto)
			require.NoError(t, err)
			assert.Equal(t, c[1], spoken(rows[0].Messages))

			var converted strings.Builder
			if _, err = ConvertSFT(&converted, path, SFTOptions{}); name == "a whole observation" {
				assert.ErrorContains(t, err, `only the format "auto" can hold this row`)
				return
			}
			require.NoError(t, err)
			again, err := ReadSFT(write(t, "out.jsonl", converted.String()), SFTOptions{})
			require.NoError(t, err)
			for i, want := range rows[0].Messages {
				if want.Reasoning != "" {
					want.Content, want.Reasoning = tagged("think", want.Reasoning)+"\n\n"+want.Content, ""
				}
				assert.Equal(t, want, again[0].Messages[i], "converted")
			}
		})
	}
}

func TestEveryMarkOnATurnIsObeyed(t *testing.T) {
	for _, mark := range []string{`"weight":0`, `"loss":false`, `"loss_mask":0`, `"loss_weight":0.0`, `"loss_scale":0`, `"train":false`, `"label":false`, `"weight":1,"loss":false`} {
		rows, err := ReadSFT(oneRow(t, row("", userTurn, `{"role":"assistant","content":"no",`+mark+`}`, userTurn, replyTurn)), auto)
		require.NoError(t, err, mark)
		assert.Equal(t, "user: q|assistant(0): no|user: q|assistant: a", transcript(rows[0].Messages), mark)
	}
}

func TestAMarkedRowIsLeftOut(t *testing.T) {
	const good = `{"prompt":"q","completion":"a","label":true}`
	files := []string{"prompt,completion,Label\nq,no,FALSE\nq,a,True\n"}
	for _, mark := range []string{`"label":false`, `"kto_tag":false`, `"weight":0`, `"loss_mask":[0]`, `"train":"false"`, `"train":0`, `"Loss Mask":0`} {
		files = append(files, "[\n"+`{"prompt":"q","completion":"no",`+mark+"},"+good+"]")
	}
	for _, text := range files {
		for _, o := range []SFTOptions{auto, {Prompt: "prompt", Answer: "completion"}} {
			var skipped []int
			path := write(t, "rows", text)
			o.Skip = func(line int) { skipped = append(skipped, line) }
			rows, err := ReadSFT(path, o)
			require.NoError(t, err, text)
			require.Len(t, rows, 1, text)
			assert.Equal(t, "user: q|assistant: a", transcript(rows[0].Messages))
			assert.Equal(t, []int{2}, skipped)
			for whole, err := range o.Rows(path) {
				require.NoError(t, err)
				assert.NotContains(t, string(whole.JSON), `"no"`)
			}
			var converted strings.Builder
			_, err = ConvertSFT(&converted, path, o)
			require.NoError(t, err)
			assert.Equal(t, row("", userTurn, replyTurn), converted.String())
		}
	}
	for text, answer := range map[string]string{`{"text":"q","label":false}`: "label", `{"text":"q","label":0,"name":"false"}`: "name",
		`{"text":"q","label":false,"label_text":"false"}`: "label_text"} {
		rows, err := ReadSFT(oneRow(t, text), SFTOptions{Prompt: "text", Answer: answer})
		require.NoError(t, err, "an answer or a class is no mark")
		assert.Equal(t, "user: q|assistant: false", transcript(rows[0].Messages))
	}
}

func TestWhatCannotBeObeyedIsRefused(t *testing.T) {
	q, a := turn("human", "q"), turn("gpt", "a")
	for text, want := range map[string]string{
		row(`,"label":false`, q, a):                                                           "every row is marked as not to be trained",
		row(`,"label":0`, q, a):                                                               "may mark a bad reply or name a class",
		row(`,"sample_weight":0.5`, q, a):                                                     "trained whole or not at all",
		row(`,"loss_mask":[0,0,1]`, q, a):                                                     "has 3 values",
		row(`,"loss_mask":[1,1]`, q, a):                                                       "for a turn of the user",
		row(`,"labels":[-100,7]`, q, a):                                                       "marks tokens",
		row(`,"context":"bell"`, q, a):                                                        `"context" is in none of the messages`,
		row(`,"documents":[{"text":"It rang."}]`, q, turn("gpt", "It rang.")):                 `"documents" is in none of the messages`,
		row(`,"history":[["q0","a0"]]`, q, a):                                                 "has turns that the messages lack",
		row(`,"system":"a"`, turn("system", "s"), q, a):                                       "differs from the row's other system message",
		shareGPT(q, turn("gpt", tagged("tool_call", `{"arguments": {"name": "f"}}`))):         `has a call with no "name"`,
		row(`,"system":"other"`, turn("system", "s"), q, a):                                   "differs from the row's other system message",
		row("", q, `{"role":"assistant","content":"a","loss_scale":2.0}`):                     "must be 0 or 1",
		row("", `{"role":"user","content":"q","train":true}`, a):                              "asks to train a user message",
		row("", q, a, `{"role":"tool_call","content":`+brest+`,"loss":false}`):                "mark them alike",
		shareGPT(q, turn("gpt", tagged("tool_call", brest)+" Done.")):                         `the text "Done." after a call`,
		shareGPT(q, turn("gpt", tagged("tool_call", `{"name": }`))):                           "has a call that is not valid JSON",
		shareGPT(q, turn("function_call", "["+brest+","+cork+"]"), turn("tool", "06:10"), a):  "comes before the result",
		`{"query":"q","tools":[{"name":"f","description":"d"}],"answers":"[]"}`:               "there is no reply",
		`{"prompt":"[{'role': 'system', 'content': 's'} {'role': 'user'}]","completion":"a"}`: "looks like a list of messages",
	} {
		_, err := ReadSFT(oneRow(t, text), auto)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestToolsComeInOpenAIsLayout(t *testing.T) {
	const tide = `{"type":"function","function":{"name":"tide","parameters":{"type":"object","properties":{}}}}`
	system := "You are a function calling AI model. You are provided with function signatures within <tools></tools> XML tags. Be brief. " +
		"Here are the available tools: <tools> [" + strings.ReplaceAll(tide, `"`, "'") + "] </tools> " +
		"Use the following pydantic model json schema for each tool call you will make: {'title': 'FunctionCall'} " +
		"For each function call return a json object with function name and arguments within <tool_call></tool_call> XML tags as follows:\n" +
		tagged("tool_call", "{'arguments': <args-dict>, 'name': <function-name>}") + "\nToday is Monday."
	rows, err := ReadSFT(oneRow(t, row("", turn("system", system), userTurn, replyTurn)), auto)
	require.NoError(t, err)
	assert.Equal(t, "You are a function calling AI model. Be brief.  Today is Monday.", rows[0].Messages[0].Content)
	assert.Equal(t, []json.RawMessage{[]byte(tide)}, rows[0].Tools)

	rows, err = ReadSFT(oneRow(t, row(`,"tools":[{"name":"f","parameters":{
		"type":{"description":"d","type":"str","default":"x"},"n":{"type":"List[int], optional"},"g":{"type":"Callable[[float], float]"}}}]`, userTurn, replyTurn)), auto)
	require.NoError(t, err)
	assert.JSONEq(t, `{"type":"function","function":{"name":"f","parameters":{"type":"object","required":["g"],"properties":{
		"type":{"type":"string","description":"d","default":"x"},"n":{"type":"array","items":{"type":"integer"}},"g":{"type":"Callable[[float], float]"}}}}}`,
		string(rows[0].Tools[0]))

	rows, err = ReadSFT(oneRow(t, row(`,"tools":[{"name":"f","description":"one"},{"name":"f","description":"two"}]`, userTurn, replyTurn)), auto)
	require.NoError(t, err, "xLAM repeats names")
	assert.Len(t, rows[0].Tools, 2)
}

func TestEachOfHermessLessonsIsTakenOut(t *testing.T) {
	const tide, moon = `{"name":"tide","description":"d"}`, `{"name":"moon","description":"d"}`
	const ask = " function call return a json object with function name and arguments "
	for _, c := range [][3]string{
		{"system", "Extract.\n<tools>[" + tide + "," + moon + "]</tools>\nFor each extraction" + ask +
			"followed by a <tool_call> tag with the following schema:\n" + tagged("tool_call", `{"name": <function-name>}`), "system: Extract."},
		{"system", "Help.<tools>" + tide + " " + moon + "</tools>For each" + ask +
			"within\n<tool_call></tool_call> XML tags as follows:\n" + tagged("tool_call", "{tool_call}"), "system: Help."},
		{"human", hermesOpening + "<tools>[" + tide + "," + moon + "]</tools>For each" + ask +
			"within <tool_call></tool_call> XML tags.\n\nq", "user: " + hermesOpening + "\n\nq"},
	} {
		rows, err := ReadSFT(oneRow(t, row(`,"tools":[`+tide+"]", turn(c[0], c[1]), userTurn, replyTurn)), auto)
		require.NoError(t, err, c[1])
		assert.Equal(t, c[2]+"|user: q|assistant: a", transcript(rows[0].Messages))
		assert.Len(t, rows[0].Tools, 2, "a tool that only the message lists is kept")
	}
}

func TestPaddingIsDroppedAndAMeantNullIsKept(t *testing.T) {
	const tools = `,"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","required":["must"],"properties":{
		"other":null,"text":{"type":"string","enum":null},"must":{},"may":{"type":["string","null"]},"patch":{"type":"object"}}}}}]`
	for arguments, want := range map[string]string{
		`{"text":"a","other":null,"unknown":null}`:    `{"text":"a"}`,
		`{"text":null,"list":[{"x":null},null]}`:      `{"list":[{},null]}`,
		`{"must":null,"may":null,"patch":{"x":null}}`: `{"must":null,"may":null,"patch":{"x":null}}`,
		`"{\"text\":null}"`:                           `"{\"text\":null}"`,
	} {
		call := `{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":` + arguments + `}}]}`
		for _, o := range []SFTOptions{{}, auto} {
			rows, err := ReadSFT(oneRow(t, row(tools, userTurn, call, `{"role":"tool","tool_call_id":"c","content":""}`)), o)
			require.NoError(t, err)
			assert.Equal(t, want, string(rows[0].Messages[1].ToolCalls[0].Function.Arguments))
			assert.NotContains(t, string(rows[0].Tools[0]), ":null")
		}
	}
}

func TestPairsOfOtherTrainers(t *testing.T) {
	const yes, no = "user: Hi|assistant: Yes", "user: Hi|assistant: No"
	call := `{"role":"tool_call","content":` + brest + `},{"role":"tool_response","content":"06:10"},`
	const called = `user: Hi|assistant%s: tide{"port":"Brest"}|tool: 06:10|assistant: %s`
	for text, want := range map[string][2]string{
		`{"conversations":[` + turn("human", "Hi") + `],"chosen":` + turn("gpt", "Yes") + `,"rejected":` + turn("gpt", "No") + `}`: {yes, no},
		row(`,"rejected_response":"No"`, askHi, sayYes):                                                                        {yes, no},
		row(`,"rejected_messages":[`+askHi+","+sayNo+`]`, askHi, sayYes):                                                       {yes, no},
		`{"query":"Hi","response":"Yes","rejected_response":"No"}`:                                                             {yes, no},
		`{"chosen_messages":[` + askHi + "," + sayYes + `],"rejected_messages":[` + askHi + "," + sayNo + `]}`:                 {yes, no},
		`{"prompt":"\n\nHuman: Hi\n\nAssistant:","chosen":"Yes","rejected":"No"}`:                                              {yes, no},
		`{"prompt":"Hi","chosen":"Yes","rejected":""}`:                                                                         {yes, "user: Hi|assistant: "},
		`{"prompt":"Hi","chosen":[` + askHi + "," + sayYes + `],"rejected":[` + askHi + `,{"role":"assistant","content":""}]}`: {yes, "user: Hi|assistant: "},
		row(`,"rejected_response":"No"`, askHi, call+sayYes):                                                                   {fmt.Sprintf(called, "(0)", "Yes"), fmt.Sprintf(called, "(0)", "No")},
		row(`,"rejected_response":[`+call+sayNo+`]`, askHi, sayYes):                                                            {yes, fmt.Sprintf(called, "", "No")},
		row(`,"rejected_response":"No"`, sayYes, askHi, sayYes):                                                                {"assistant(0): Yes|" + yes, "assistant(0): Yes|" + no},
		`{"chosen":"\n\nHuman: a\n\nAssistant: b\n\nHuman: Hi\n\nAssistant: Yes\n\nAssistant: Yes","rejected":"\n\nHuman: a\n\nAssistant: b\n\nHuman: Hi\n\nAssistant: No"}`: {
			"user: a|assistant(0): b|" + yes + "\n\nAssistant: Yes", "user: a|assistant(0): b|" + no,
		},
	} {
		pairs, err := ReadPairs(oneRow(t, text), PairOptions{})
		require.NoError(t, err, text)
		assert.Equal(t, want, [2]string{spoken(pairs[0].Chosen.Messages), spoken(pairs[0].Rejected.Messages)}, text)
		assert.Equal(t, "dpo", Row{JSON: []byte(text)}.Method())
	}
	for text, want := range map[string]string{
		`{"chosen":"Human: Hi\n\nAssistant:","rejected":"Human: Hi\n\nAssistant: "}`:                        "both empty",
		`{"chosen":"Human: Hi\n\nAssistant: Yes","rejected":"Human: Ho\n\nAssistant: No"}`:                  "give them the same prompt",
		`{"prompt":"Other","chosen":"Human: Hi\n\nAssistant: Yes","rejected":"Human: Hi\n\nAssistant: No"}`: `lack the prompt's "Other"`,
		`{"prompt":"Hi","chosen":"Yes","rejected":"No","weight":0}`:                                         "a pair is trained whole",
	} {
		_, err := ReadPairs(oneRow(t, text), PairOptions{})
		assert.ErrorContains(t, err, want)
	}
}

func TestPromptsOfOtherTrainers(t *testing.T) {
	const verl = `{"prompt":[` + userTurn + `],"reward_model":{"style":"rule","ground_truth":"23"},"extra_info":{"q":"x","all":[7,8]}}`
	for _, c := range []struct {
		row            string
		options        PromptOptions
		prompt, answer string
	}{
		{verl, PromptOptions{}, "user: q", "23"},
		{verl, PromptOptions{Prompt: "extra_info.q", Answer: "Extra_Info.all.1"}, "user: x", "8"},
		{verl, PromptOptions{Template: "{extra_info.q}?", Answer: "reward_model.ground_truth"}, "user: x?", "23"},
		{"prompt,reward_model\nq,{'ground_truth': '23'}", PromptOptions{}, "user: q", "23"},
		{`{"prompt":"q","a":{"b":1},"a.b":2}`, PromptOptions{Answer: "a.b"}, "user: q", "2"},
		{row(`,"solution":"4"`, userTurn), PromptOptions{Answer: "solution"}, "user: q", "4"},
		{`{"system":"s","prompt":"q","history":[["q0","a0"]]}`, PromptOptions{System: "other"}, "system: s|user: q0|assistant: a0|user: q", ""},
		{`{"system_prompt":"s","x":"q","context":"c"}`, PromptOptions{Template: "{x}"}, "system: s|user: q", ""},
		{`{"system":"s"}`, PromptOptions{Template: "{system}?"}, "user: s?", ""},
		{`{"prompt":"q","context":"c"}`, PromptOptions{OwnPrompts: true}, "user: q", ""},
	} {
		got, err := ReadExamples(oneRow(t, c.row), c.options)
		require.NoError(t, err, c.row)
		assert.Equal(t, []string{c.prompt, c.answer}, []string{transcript(got[0].Messages), got[0].Answer})
	}
	assert.Equal(t, "[7,8]", string(Column([]byte(verl), "extra_info.all")))
	assert.Nil(t, Column([]byte(verl), "extra_info.all.-1"))

	_, err := ReadExamples(oneRow(t, verl), PromptOptions{Answer: "reward_model.ground_trut"})
	assert.ErrorContains(t, err, `no field "reward_model.ground_trut" (did you mean "ground_truth"?)`)
	_, err = ReadExamples(oneRow(t, `{"prompt":"q","context":"c"}`), PromptOptions{})
	assert.ErrorContains(t, err, `set env.template = "{prompt}\n\n{context}" to show it to the model, or "{prompt}" to keep it back`)
	_, err = ReadExamples(oneRow(t, `{"prompt":"<image>q","images":["a.png"]}`), PromptOptions{})
	assert.ErrorContains(t, err, "cannot be trained on")
}

func TestARowOfTotalsIsRefused(t *testing.T) {
	for rows, line := range map[string]int{
		"a,2\nb,3\nTotal,5\n":          4,
		"a,x\nb,y\nGrand Total:,\n\n":  4,
		"a,2\nb,3\nTOTAL,$2.50\n":      4,
		"a,2\nb,3\nSubtotal,5\nc,1\n":  4,
		"a,x\nb,y\nTotal,2 rows\n":     4,
		"a,2\nb,3\nAverage,EUR 2.50\n": 4,
		"a,2\nb,2\ntotal,5\nc,1\n":     0,
		"a,x\nTotal,Gesamt\n":          0,
	} {
		_, err := ReadExamples(write(t, "f.csv", "prompt,answer\n"+rows), PromptOptions{})
		if line == 0 {
			assert.NoError(t, err, rows)
		} else {
			assert.Equal(t, []Problem{{line, totalsRow}}, problems(t, err), rows)
		}
	}
}

func TestAStoredRunReadsItsRowsAsItDid(t *testing.T) {
	text := tagged("tool_call", brest)
	rows, err := ReadSFT(write(t, "f.csv", "prompt,completion,context,system_prompt,label\nq,no,c,s,false\nq,\""+strings.ReplaceAll(text, `"`, `""`)+"\"\nTotal,0\n"),
		SFTOptions{Format: "auto", Legacy: true})
	require.NoError(t, err)
	require.Len(t, rows, 3)
	assert.Equal(t, "user: q|assistant: no", transcript(rows[0].Messages))
	assert.Equal(t, text, rows[1].Messages[1].Content)
	examples, err := ReadExamples(oneRow(t, `{"prompt":"q","system":"s","context":"c"}`), PromptOptions{Legacy: true})
	require.NoError(t, err)
	assert.Equal(t, "user: q", transcript(examples[0].Messages))
}
