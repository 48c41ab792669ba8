package data

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hone/model/chat"
)

const maxMessages = 1024

var (
	roles = []string{"system", "user", "assistant", "tool"}
	// roleAliases are OpenAI's, ShareGPT's and ms-swift's other names for the roles.
	roleAliases = map[string]string{
		"developer": "system", "human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant", "model": "assistant",
		"function_call": "assistant", "tool_call": "assistant",
		"observation": "tool", "observations": "tool", "tool_response": "tool", "function_response": "tool",
	}
	printedTurns  = regexp.MustCompile(`^\[\{['"](role|content)['"]: ?['"].*['"](role|content)['"]:`)
	messageFields = map[string][]string{
		"system":    {"role", "content"},
		"user":      {"role", "content"},
		"assistant": {"role", "content", "tool_calls", "weight"},
		"tool":      {"role", "content", "tool_call_id"},
	}
)

// chatReader reads messages and tools, and reports what is wrong with them.
type chatReader struct {
	*report
	strict bool // only benchmax-sft-v1, and none of the other OpenAI spellings
}

// is reports whether v is of the wanted kind, and complains if not.
func (c chatReader) is(at string, v value, want kind) bool {
	switch v.kind {
	case want:
		return true
	case kindAbsent:
		c.addf("%s is missing", at)
	default:
		c.addf("%s must be %s, not %s", at, want, v.kind)
	}
	return false
}

// name returns a string that must not be empty.
func (c chatReader) name(at string, v value) string {
	if c.is(at, v, kindString) && v.text == "" {
		c.addf("%s is empty", at)
	}
	return v.text
}

// absent reports whether an optional field is left out. Exports of tables fill such fields with null.
func (c chatReader) absent(v value) bool { return v.kind == kindAbsent || !c.strict && v.empty() }

// fields complains of keys that are not known. Even auto refuses one that holds
// something, since it might change what is trained; harmless lists the exceptions.
func (c chatReader) fields(at string, v value, known []string, harmless ...string) {
	for i, key := range v.keys {
		switch lenient := v.items[i].empty() || slices.Contains(harmless, key); {
		case slices.Contains(known, key), lenient && !c.strict:
		case slices.Contains(harmless, key):
			c.addf(`%s has the field %s, which only the format "auto" accepts; remove it, or run hone data convert`, at, quote(key))
		default:
			c.addf("%s has the unknown field %s%s; its fields are %s", at, quote(key), hint(key, known), strings.Join(known, ", "))
		}
	}
}

// messages reads a list of messages that must not be empty.
func (c chatReader) messages(at string, list value) []chat.Message {
	if !c.is(at, list, kindList) {
		return nil
	}
	if len(list.items) == 0 {
		c.addf("%s is empty", at)
	}
	var messages []chat.Message
	for i, item := range list.items {
		switch at := fmt.Sprintf("%s[%d]", at, i); {
		case c.stopped:
			return messages
		case c.strict:
			messages = append(messages, c.message(at, item))
		default:
			messages = c.appendTurn(messages, at, item)
		}
	}
	return messages
}

func (c chatReader) message(at string, v value) (m chat.Message) {
	if !c.is(at, v, kindObject) {
		return m
	}
	if m.Role = c.role(at+".role", v.get("role")); m.Role == "" {
		return m
	}
	harmless := append([]string{"name", "id"}, turnMarks...)
	if m.Role == "assistant" {
		harmless = append(harmless, reasoningColumns...)
	}
	c.fields(at, v, messageFields[m.Role], harmless...)
	if slices.Contains(callRoles, spelledRole(v)) {
		c.callTurn(at+".content", &m, v.get("content"))
	} else {
		c.content(at+".content", &m, v.get("content"))
	}
	m.Weight = c.weight(at, m.Role, v)
	switch m.Role {
	case "assistant":
		m.ToolCalls = append(m.ToolCalls, c.toolCalls(at+".tool_calls", v.get("tool_calls"))...)
		for _, name := range reasoningColumns {
			if r := v.get(name); !r.empty() && c.is(at+"."+name, r, kindString) {
				c.addReasoning(at, &m, r.text)
			}
		}
	case "tool":
		if id := v.get("tool_call_id"); c.strict || !id.empty() {
			m.ToolCallID = c.name(at+".tool_call_id", id)
		}
	}
	return m
}

func (c chatReader) role(at string, v value) string {
	if !c.is(at, v, kindString) {
		return ""
	}
	role := v.text
	if !c.strict {
		role = strings.ToLower(strings.TrimSpace(role))
		if alias, ok := roleAliases[role]; ok {
			role = alias
		}
	}
	if !slices.Contains(roles, role) {
		c.addf("%s is %s%s; it must be system, user, assistant or tool", at, quote(v.text), hint(role, roles))
		return ""
	}
	return role
}

func (c chatReader) content(at string, m *chat.Message, v value) {
	switch {
	case m.Role == "assistant" && !v.given():
	case c.strict && v.kind == kindList:
		c.addf(`%s must be a string, not a list of parts; the format "auto" and hone data convert read text parts, and images and audio are not supported`, at)
	case !c.strict && m.Role == "tool" && v.given() && (v.kind != kindList || len(v.items) == 0 || !isPart(v.items[0])):
		m.Content = v.asText()
	case v.kind == kindList:
		c.parts(at, m, v)
	case c.is(at, v, kindString):
		m.Content = v.text
	}
}

// prompt reads a column that holds a message's text, a message, or a list of them.
func (c chatReader) prompt(name, role string, v value) []chat.Message {
	at := "the column " + quote(name)
	if list := c.unquoteList(v); len(list.items) > 0 {
		first := list.items[0]
		if first.get("role").given() && first.get("content").given() ||
			!c.legacy && (isTurn(first) && first.column("value", "tool_calls").given()) {
			v = list
		}
	}
	// HH's prompts are transcripts that stop where the assistant is to speak.
	if turns := fromTranscript(v.text); role == "user" && !c.legacy && v.kind == kindString && turns != nil {
		if last := turns[len(turns)-1]; last.Role == "assistant" && last.Content == "" {
			return turns[:len(turns)-1]
		}
	}
	switch {
	case v.kind == kindList:
		return c.messages(strings.Trim(quote(name), `"`), v)
	case isTurn(v):
		return c.appendTurn(nil, strings.Trim(quote(name), `"`), v)
	case printedTurns.MatchString(v.text) && c.unquoteList(v).kind != kindList && !c.legacy:
		c.addf("%s looks like a list of messages, but does not read as one; write it as JSON, in Python with json.dumps", at)
	case v.kind == kindObject:
		c.addf("%s must be text or messages, not an object; to name one of its fields, write a dot, as in %s", at, quote(name+".FIELD"))
	case strings.TrimSpace(v.asText()) == "":
		c.addf("%s is empty; fill it in or remove the row", at)
	}
	return []chat.Message{{Role: role, Content: v.asText()}}
}
