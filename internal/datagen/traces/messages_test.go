package traces

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"hone/internal/datagen/pipeline"
	"hone/model/chat"
)

// brief spells a conversation on one line.
func brief(c chat.Conversation) string {
	var parts []string
	for _, tool := range c.Tools {
		parts = append(parts, "def "+toolName(tool))
	}
	for _, m := range c.Messages {
		part := m.Role + m.ToolCallID + " " + m.Content
		for _, call := range m.ToolCalls {
			part += call.Function.Name + call.ID + string(call.Function.Arguments)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "|")
}

func TestEachClientsShapeIsRead(t *testing.T) {
	const full = `def f|system s|user u|assistant f1{"n":12345678901234567890}|tool1 r|assistant a`
	const user = `[{"role":"user","content":"u"}]`
	args := `{"n": 12345678901234567890}`
	quoted := string(pipeline.Marshal(args))
	for name, c := range map[string][3]string{
		"Anthropic": {`{"system":[{"type":"text","text":"s"}],"tools":[{"name":"f","input_schema":{}}],"messages":[{"role":"user","content":"u"},
			{"role":"assistant","content":[{"type":"thinking","thinking":"hm"},{"type":"tool_use","id":"1","name":"f","input":` + args + `}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[{"type":"text","text":"r"}]}]}]}`,
			`{"type":"message","role":"assistant","content":[{"type":"text","text":"a"}]}`, full},
		"Responses": {`{"instructions":"s","tools":[{"type":"function","name":"f"},{"type":"web_search"}],"input":[{"role":"user","content":[{"type":"input_text","text":"u"}]},
			{"type":"function_call","id":"fc","call_id":"1","name":"f","arguments":` + quoted + `},{"type":"function_call_output","call_id":"1","output":"r"}]}`,
			`{"output":[{"type":"reasoning"},{"type":"message","role":"assistant","content":[{"type":"output_text","text":"a"}]}]}`, full},
		"Vercel": {`{"tools":[{"name":"f","inputSchema":{}}],"messages":[{"role":"developer","content":"s"},{"role":"user","content":"u"},
			{"role":"assistant","content":[{"type":"tool-call","toolCallId":"1","toolName":"f","input":` + args + `}]},
			{"role":"tool","content":[{"type":"tool-result","toolCallId":"1","output":{"type":"text","value":"r"}}]}]}`, `"a"`, full},
		"LangChain in Langfuse": {`[{"type":"system","content":"s"},{"type":"human","data":{"content":"u"}},
			{"role":"assistant","content":"","additional_kwargs":{"tool_calls":[{"id":"1","function":{"name":"f","arguments":` + quoted + `}}]}},
			{"role":"tool","content":"r","tool_call_id":"1"},{"role":"tool","content":{"type":"function","function":{"name":"f"}}}]`, `{"content":"a"}`, full},
		"results out of order": {`[{"role":"user","content":"u"},{"role":"assistant","tool_calls":[{"id":"1","name":"f"},{"id":"2","name":"g"}]},
			{"role":"tool","tool_call_id":"2","content":[1]},{"role":"tool","tool_call_id":"1","content":""}]`,
			`{"choices":[{"message":{"content":"a"}}]}`, `user u|assistant f1{}g2{}|tool1 |tool2 [1]|assistant a`},
		"functions": {`[{"role":"user","content":"u"},{"role":"assistant","function_call":{"name":"f","arguments":""}},{"role":"function","name":"f","content":"r"}]`,
			`{"output":"a"}`, `user u|assistant fcall_1_0{}|toolcall_1_0 r|assistant a`},
		"repeated input":  {user, `{"messages":[{"role":"user","content":"u"},{"role":"assistant","content":"a"}]}`, "user u|assistant a"},
		"plain text":      {`"u"`, `{"choices":[{"text":"a"}]}`, "user u|assistant a"},
		"JSON reply":      {user, `"{\"role\": \"chef\", \"content\": 1}"`, `user u|assistant {"role": "chef", "content": 1}`},
		"number":          {user, `"42"`, "user u|assistant 42"},
		"quiz":            {user, `{"choices":[{"text":"a"},{"text":"b"}]}`, `user u|assistant {"choices":[{"text":"a"},{"text":"b"}]}`},
		"Vercel's result": {user, `{"text":"a","toolCalls":[{"toolCallId":"1","toolName":"f","input":{}}],"finishReason":"tool-calls","usage":{}}`, "user u|assistant af1{}"},
		"empty list":      {user, `{"role":"assistant","content":"[]"}`, "user u|assistant []"},

		"image":         {`[{"role":"user","content":[{"type":"image_url"}]}]`, `"a"`, `a message has a part that is not text ("image_url")`},
		"no output":     {user, `null`, "the output holds no reply"},
		"no input":      {`{"query":"u"}`, `"a"`, "the input holds no messages"},
		"cut short":     {user, `[{"finish_reason":"length","message":{"content":"a"}}]`, "the reply was cut short (length)"},
		"bad arguments": {user, `{"tool_calls":[{"name":"f","arguments":"{\"a\":"}]}`, "the arguments of a tool call are not a JSON object"},
		"stray result":  {`[{"role":"tool","content":"r"}]`, `"a"`, "a tool result answers no call"},
		"no choices":    {user, `{"id":"x","choices":[]}`, "the output is an API's response, with no reply in a known layout"},
		"envelope":      {user, `{"result":"a","usage":{"tokens":1}}`, "the output is an API's response, with no reply in a known layout"},
		"kept history":  {`{"previous_response_id":"r","input":"And then?"}`, `"a"`, "the call continues a conversation that its provider kept, so its earlier messages are not in the log"},
		"unknown reply": {user, `{"candidates":[{"content":{"parts":[{"text":"a"}]}}]}`, "the output is in Gemini's layout, which is not supported"},
	} {
		require.True(t, gjson.Valid(c[0]) && gjson.Valid(c[1]), name)
		conversation, err := readCall(gjson.Parse(c[0]), gjson.Parse(c[1]), gjson.Result{})
		if err != nil {
			assert.EqualError(t, err, c[2], name)
		} else {
			assert.Equal(t, c[2], brief(conversation), name)
		}
	}
}

func TestRedaction(t *testing.T) {
	key := "sk-" + strings.Repeat("aB3", 9)
	for text, want := range map[string]string{
		"Ana@example.com, bo@example.com and ana@example.com.":         "[EMAIL_1], [EMAIL_2] and [EMAIL_1].",
		"call +1 415 555 0123 or (415) 555-0123|{\"to\":4155550123}":   `call [PHONE_1] or [PHONE_1]|{"to":"[PHONE_1]"}`,
		"4111 1111 1111 1111, not 4111111111111112":                    "[CARD_1], not 4111111111111112",
		"GB82 WEST 1234 5698 7654 32; 078-05-1120; 192.0.2.7":          "[IBAN_1]; [SSN_1]; [IP_1]",
		"use " + key + `|{"a":"x\n` + key + `"}`:                       `use [SECRET_1]|{"a":"x\n[SECRET_1]"}`,
		`try opensesame|{"user": "al", "db_password": "opensesame"}`:   `try [SECRET_1]|{"user": "al", "db_password": "[SECRET_1]"}`,
		`{"body":"{\"api_key\":\"a\\\"b\",\"n\":1.50}"}`:               `{"body":"{\"api_key\":\"[SECRET_1]\",\"n\":1.50}"}`,
		"My password is hunter22. Its password is incorrect.":          "My password is [SECRET_1]. Its password is incorrect.",
		`{"bot_token":"a8f3k2m9q7","Cookie":"sid=abc"}`:                `{"bot_token":"[SECRET_1]","Cookie":"[SECRET_2]"}`,
		`{'password': 'open sesame', 'user': 'al'}|secret = "fish"`:    `{'password': '[SECRET_1]', 'user': 'al'}|secret = "[SECRET_2]"`,
		"DB_PASSWORD=swordfish MAX_TOKENS=1000 API_KEY=$OTHER":         "DB_PASSWORD=[SECRET_1] MAX_TOKENS=1000 API_KEY=$OTHER",
		"postgres://app:s3cr3t@db.example/x":                           "postgres://app:[SECRET_1]@db.example/x",
		`Ann has an Annual pass|{"first_name":"Ann"}`:                  `[NAME_1] has an Annual pass|{"first_name":"[NAME_1]"}`,
		"-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----!": "[SECRET_1]!",

		`{"password":"password","secret":"string","type":"string"}|PRIMARY_KEY=name`:                                "",
		`order 1234567890 of 2026-03-01 10:00, +1234567.89, v1.2.3|{"max_tokens":100,"token":"ETH","secret":false}`: "",
	} {
		var c conversation
		for part := range strings.SplitSeq(text, "|") {
			c.Messages = append(c.Messages, chat.Message{Role: "user", Content: part})
		}
		new(run).redact(&c)
		if want == "" {
			want = text
		}
		assert.Equal(t, want, strings.ReplaceAll(brief(c.Conversation), "user ", ""))
	}
}
