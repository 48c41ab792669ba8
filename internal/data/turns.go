package data

import (
	"fmt"
	"slices"
	"strings"

	"hone/model/chat"
)

// allCalls is the id of a result that may answer every call before it, as ShareGPT's observation does.
const allCalls = "all_calls"

var (
	// callRoles are ShareGPT's and ms-swift's roles for a turn whose text is a call.
	callRoles = []string{"function_call", "tool_call"}
	textTypes = []string{"text", "input_text", "output_text"}
)

// appendTurn adds one item of a list of messages, in any layout that auto reads.
func (c chatReader) appendTurn(messages []chat.Message, at string, v value) []chat.Message {
	if v.get("human").given() && !isTurn(v) { // ms-swift's ShareGPT has a round in each item
		c.fields(at, v, []string{"human", "assistant"})
		return append(messages,
			chat.Message{Role: "user", Content: c.name(at+".human", v.get("human"))},
			chat.Message{Role: "assistant", Content: c.name(at+".assistant", v.get("assistant"))})
	}
	v = fromShareGPT(v)
	results := c.resultParts(at+".content", v.get("content"))
	m := c.message(at, v)
	if messages = append(messages, results...); results != nil && m.Content == "" {
		return messages
	}
	if m.Role == "tool" && m.ToolCallID == "" && isObservation(v) && !c.legacy {
		m.ToolCallID = allCalls
	}
	if n := len(messages) - 1; n >= 0 && messages[n].Role == "assistant" && m.Role == "assistant" && !c.legacy {
		if slices.Contains(callRoles, spelledRole(v)) || isOnlyThought(messages[n]) {
			c.continueTurn(at, &messages[n], m)
			return messages
		}
	}
	return append(messages, m)
}

func isTurn(v value) bool { return v.get("role").given() || v.get("from").given() }

// isObservation knows LLaMA-Factory's results, by their role or by the "value" of their parts.
func isObservation(v value) bool {
	return strings.HasPrefix(spelledRole(v), "observation") || v.get("content").kind == kindList && v.at("content.0.value").given()
}

func spelledRole(v value) string { return strings.ToLower(strings.TrimSpace(v.get("role").text)) }

// fromShareGPT renames the fields of a ShareGPT turn, and leaves any other alone.
func fromShareGPT(v value) value {
	from, text := slices.Index(v.keys, "from"), slices.Index(v.keys, "value")
	if from >= 0 && text >= 0 && !slices.Contains(v.keys, "role") && !slices.Contains(v.keys, "content") {
		v.keys = slices.Clone(v.keys)
		v.keys[from], v.keys[text] = "role", "content"
	}
	return v
}

// continueTurn joins what ms-swift writes as several messages: a reply's thought, its text and each of its calls.
func (c chatReader) continueTurn(at string, turn *chat.Message, next chat.Message) {
	inherits := len(turn.ToolCalls) > 0 && next.Weight == nil // the first call's mark holds for all
	switch {
	case !inherits && chat.IsTrained(*turn) != chat.IsTrained(next):
		c.addf("%s continues the turn before it, but only one of them is marked as trained; a turn is trained whole, so mark them alike", at)
	case next.Reasoning != "" && turn.Reasoning+turn.Content != "", next.Reasoning+next.Content != "" && len(turn.ToolCalls) > 0:
		c.addf("%s continues the turn before it out of order; a turn has its thinking, then its text, then its calls", at)
	}
	if len(turn.ToolCalls) == 0 && next.Content != "" && strings.TrimSpace(turn.Content) != "" {
		turn.Content = strings.TrimRight(turn.Content, "\n") + "\n\n"
	}
	turn.Reasoning += next.Reasoning
	turn.Content += next.Content
	turn.ToolCalls = append(turn.ToolCalls, next.ToolCalls...)
}

// cutThought parts the think block that opens a text from the rest.
func cutThought(text string) (thought, rest string) {
	inside, opens := strings.CutPrefix(strings.TrimSpace(text), "<think>")
	if thought, rest, closes := strings.Cut(inside, "</think>"); opens && closes {
		return strings.TrimSpace(thought), strings.TrimSpace(rest)
	}
	return "", text
}

func isOnlyThought(m chat.Message) bool {
	_, rest := cutThought(m.Content)
	return m.Content != "" && rest == "" && len(m.ToolCalls) == 0
}

// callTurn reads a turn of one of callRoles: a thought, if any, and then a function or a list of them.
func (c chatReader) callTurn(at string, m *chat.Message, v value) {
	if v.kind != kindString {
		m.ToolCalls = c.bareCalls(at, v, false)
		return
	}
	thought, rest := cutThought(v.text)
	m.Reasoning = thought
	if _, err := parseLiteral(rest); err != nil && strings.Contains(rest, "</tool_call>") {
		m.Content, m.ToolCalls = c.taggedCalls(at, rest)
	} else {
		m.ToolCalls = c.textCalls(at, rest)
	}
}

func isPart(v value) bool {
	kind := v.get("type").text
	return slices.Contains(textTypes, kind) || slices.Contains([]string{"image", "image_url", "audio", "input_audio"}, kind)
}

// parts reads content that is a list, as OpenAI, Anthropic and LLaMA-Factory write it.
func (c chatReader) parts(at string, m *chat.Message, list value) {
	var text, thought strings.Builder
	for i, part := range list.items {
		at := fmt.Sprintf("%s[%d]", at, i)
		if c.stopped || !c.is(at, part, kindObject) || !c.is(at+".type", part.get("type"), kindString) {
			continue
		}
		read := func(names ...string) string {
			found := part.column(append(names, "value")...)
			c.is(at+"."+names[0], found, kindString)
			return found.text
		}
		called, said := len(m.ToolCalls) > 0, text.Len() > 0
		switch kind, replies := part.get("type").text, m.Role == "assistant"; {
		case slices.Contains(textTypes, kind):
			if more := read("text"); !called {
				text.WriteString(more)
			} else if strings.TrimSpace(more) != "" {
				c.addf("%s is text after a call; move it before the calls", at)
			}
		case replies && (kind == "reasoning" || kind == "thinking"):
			if thought.WriteString(read(kind, "text")); called || said {
				c.addf("%s is thinking after the reply has begun; move it to the start", at)
			}
		case replies && kind == "tool_call":
			m.ToolCalls = append(m.ToolCalls, c.textCalls(at, read("value"))...)
		case replies && kind == "tool_use":
			m.ToolCalls = append(m.ToolCalls, chat.ToolCall{ID: part.get("id").text, Type: "function", Function: chat.Function{
				Name: c.name(at+".name", part.get("name")), Arguments: c.arguments(at+".input", part.get("input")),
			}})
		case m.Role == "user" && kind == "tool_result": // resultParts has it
		default:
			c.addf("%s is a part of type %s; only text is supported, so remove the part or the row", at, quote(kind))
		}
	}
	m.Content, m.Reasoning = text.String(), thought.String()
}

// resultParts returns the results that Anthropic puts among a user's parts.
func (c chatReader) resultParts(at string, list value) (results []chat.Message) {
	for i, part := range list.items {
		if list.kind == kindList && part.get("type").text == "tool_result" && part.get("tool_use_id").given() {
			m := chat.Message{Role: "tool", ToolCallID: part.get("tool_use_id").text}
			if content := part.get("content"); content.given() {
				c.content(fmt.Sprintf("%s[%d].content", at, i), &m, content)
			}
			results = append(results, m)
		}
	}
	return results
}

// settle completes a conversation, once its messages and tools have been read.
func (c chatReader) settle(conversation *chat.Conversation) {
	if c.legacy {
		return
	}
	if !c.strict {
		c.fromHermes(conversation)
		conversation.Messages = splitObservations(conversation.Messages)
	}
	dropPadding(conversation)
	greetingAsContext(conversation.Messages)
}

// splitObservations gives each of several calls its own result, where their one observation has as many parts.
func splitObservations(messages []chat.Message) (split []chat.Message) {
	for i, m := range messages {
		if m.ToolCallID != allCalls {
			split = append(split, m)
			continue
		}
		results := []string{m.Content}
		if i == 0 || len(messages[i-1].ToolCalls) < 2 || i+1 < len(messages) && messages[i+1].Role == "tool" {
			m.ToolCallID = ""
		} else if parts := partsOf(m.Content); len(parts) == len(messages[i-1].ToolCalls) {
			m.ToolCallID, results = "", parts
		}
		for _, m.Content = range results {
			split = append(split, m)
		}
	}
	return split
}

func partsOf(observation string) (parts []string) {
	list, err := parseJSON([]byte(observation))
	if err != nil || list.kind != kindList {
		return strings.Split(observation, "\n</tool_response>\n<tool_response>\n") // as LLaMA-Factory joins them
	}
	for _, item := range list.items {
		if item.kind == kindString {
			parts = append(parts, item.text)
		} else {
			parts = append(parts, string(item.raw))
		}
	}
	return parts
}

// greetingAsContext keeps what the assistant says before the user's first turn from being
// trained, unless it has a weight: no model is asked to reply to nothing.
func greetingAsContext(messages []chat.Message) {
	first := slices.IndexFunc(messages, func(m chat.Message) bool { return m.Role == "user" || m.Role == "tool" })
	if first < 0 || messages[first].Role == "tool" {
		return
	}
	for i, m := range messages[:first] {
		if m.Role == "assistant" && m.Weight == nil {
			messages[i].Weight = new(0)
		}
	}
}
