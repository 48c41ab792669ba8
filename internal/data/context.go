package data

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"hone/model/chat"
)

// These columns stand beside a prompt and its answer, and are part of the example.
var (
	systemColumns    = []string{"system", "system_prompt", "system_message"}
	passageColumns   = []string{"context", "contexts", "passage", "passages", "documents"}
	reasoningColumns = []string{"reasoning_content", "reasoning", "thinking"}
	// materialColumns hold what a prompt of plain text asks about, in the order in which they join it.
	materialColumns = slices.Concat([]string{"instruction", "input"}, passageColumns, []string{"choices", "options"})
	// usualMaterial names the one that always belongs to a column of prompts.
	usualMaterial = map[string]string{"instruction": "input", "question": "context"}
	// switchWords in a column of reasoning say whether or how hard the reply thinks, and are no thought.
	switchWords  = []string{"true", "false", "1", "0", "on", "off", "yes", "no", "enabled", "disabled", "none", "minimal", "low", "medium", "high"}
	mediaColumns = []string{"image", "images", "audio", "audios", "video", "videos"}
)

// refuseUntrainable refuses the part of an example that would otherwise be dropped in silence.
func (c chatReader) refuseUntrainable(row value, also ...string) {
	for _, name := range slices.Concat(mediaColumns, also) {
		if !row.column(name).empty() {
			c.addf(`the row has %s, which cannot be trained on; only text and "tools" are supported, so remove the column or the row`, quote(name))
		}
	}
}

// maxWord is the length, in bytes, up to which a text with no spaces may be part of another by chance.
const maxWord = 24

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

// says reports whether the messages of these roles hold a text, however it is spaced.
func says(messages []chat.Message, text string, roles ...string) bool {
	var all strings.Builder
	for _, m := range messages {
		if slices.Contains(roles, m.Role) {
			all.WriteString(squeeze(m.Reasoning+" "+m.Content) + " ")
		}
	}
	return strings.Contains(all.String(), squeeze(text))
}

// shows reports whether the model is already given every text in v. A reply that quotes one does not give it.
func shows(messages []chat.Message, v value) bool {
	if v.kind == kindList || v.kind == kindObject {
		return !slices.ContainsFunc(v.items, func(item value) bool { return !shows(messages, item) })
	}
	text := squeeze(v.asText())
	if text == "" || len(text) > maxWord || strings.Contains(text, " ") {
		return says(messages, text, "system", "user", "tool")
	}
	return slices.ContainsFunc(messages, func(m chat.Message) bool { return m.Role != "assistant" && setsApart(m.Content, text) })
}

// setsApart reports whether content has a word as it would have a choice or an input: whole, and
// after punctuation or at an end of its line.
func setsApart(content, word string) bool {
	inWord := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	for line := range strings.Lines(content) {
		parts := strings.Split(strings.TrimSpace(line), word)
		for i, after := range parts[1:] {
			before := parts[i]
			whole := !inWord(utf8.DecodeLastRuneInString(before)) && !inWord(utf8.DecodeRuneInString(after))
			if whole && (after == "" || !inWord(utf8.DecodeLastRuneInString(strings.TrimSpace(before)))) {
				return true
			}
		}
	}
	return false
}

// unsaid returns those of the named columns whose text the model is not given.
func (c chatReader) unsaid(row value, messages []chat.Message, names []string) (lacking []string) {
	for _, name := range names {
		if v := row.column(name); !v.empty() && !c.legacy && !shows(messages, c.unquoteList(v)) {
			lacking = append(lacking, name)
		}
	}
	return lacking
}

// askedIn reads the prompt in a row's column, and ends a prompt of text with what it asks about.
// others is the row without the columns that have another use.
func (c chatReader) askedIn(column string, row, others value) []chat.Message {
	v, material := row.column(column), usualMaterial[strings.ToLower(column)]
	if v.empty() && material == "input" && !others.column(material).empty() { // Alpaca's instruction may be left out
		v, others = others.column(material), others.without(material)
	}
	prompt := c.prompt(column, "user", v)
	if len(prompt) == 0 {
		return nil
	}
	join := func(name string) { prompt[len(prompt)-1].Content += "\n\n" + others.column(name).asText() }
	if material != "" && !others.column(material).empty() {
		join(material)
	}
	if len(prompt) == 1 && v.kind == kindString {
		names := materialColumns
		if findColumn(materialColumns, column) >= 0 { // an instruction or a passage leaves the asking to a question
			names = slices.Insert(slices.Clone(names), slices.Index(names, "choices"), "question")
		}
		for _, name := range c.unsaid(others.without(material), prompt, names) {
			join(name)
		}
	}
	return prompt
}

// refuseLooseHistory refuses earlier turns that stand beside a whole conversation, and are not in it.
func (c chatReader) refuseLooseHistory(row value, messages []chat.Message) {
	for _, pair := range c.unquoteList(row.column("history")).items {
		if !c.legacy && pair.kind == kindList && slices.ContainsFunc(pair.items, func(turn value) bool { return !says(messages, turn.text, roles...) }) {
			c.addf(`the column "history" has turns that the messages lack; put them there, or rename the column if the model is not to see it`)
			return
		}
	}
}

// refuseUnsaid refuses a passage that has no sure place among ready-made messages.
func (c chatReader) refuseUnsaid(row value, messages []chat.Message) {
	for _, name := range c.unsaid(row, messages, passageColumns) {
		c.addf("the column %s is in none of the messages; put it in one, or rename the column if the model is not to see it", quote(name))
	}
}

// withHistory puts Alpaca's earlier turns, a list of [prompt, answer] pairs, after the system message.
func (c chatReader) withHistory(row value, messages []chat.Message) []chat.Message {
	list := c.unquoteList(row.column("history"))
	if list.empty() || !c.is("history", list, kindList) {
		return messages
	}
	var earlier []chat.Message
	for _, pair := range list.items {
		if pair.kind != kindList || len(pair.items) != 2 || pair.items[0].kind != kindString || pair.items[1].kind != kindString {
			c.addf("history must be a list of [prompt, answer] pairs of strings")
			return messages
		}
		earlier = append(earlier,
			chat.Message{Role: "user", Content: pair.items[0].text}, chat.Message{Role: "assistant", Content: pair.items[1].text})
	}
	if len(messages) > 0 && messages[0].Role == "system" && !c.legacy {
		return slices.Insert(messages, 1, earlier...)
	}
	return append(earlier, messages...)
}

func (c chatReader) withSystemColumn(row value, messages []chat.Message) []chat.Message {
	for _, name := range systemColumns {
		system := row.column(name)
		if system.empty() || c.legacy && name != "system" || !c.is(name, system, kindString) {
			continue
		}
		if messages = withSystem(system.text, messages); !c.legacy && !says(messages, system.text, "system", "user") {
			c.addf("the column %s differs from the row's other system message; keep one of them", quote(name))
		}
	}
	return messages
}

// withSystem puts a system message first, unless the messages have their own.
func withSystem(text string, messages []chat.Message) []chat.Message {
	if text == "" || slices.ContainsFunc(messages, func(m chat.Message) bool { return m.Role == "system" }) {
		return messages
	}
	return slices.Insert(messages, 0, chat.Message{Role: "system", Content: text})
}

// applyReasoning makes a column of thinking the reasoning of the last reply.
func (c chatReader) applyReasoning(row value, messages []chat.Message) {
	for _, name := range reasoningColumns {
		last, at, v := len(messages)-1, "the column "+quote(name), row.column(name)
		if v.empty() || findColumn(switchWords, strings.TrimSpace(v.asText())) >= 0 || !c.is(at, v, kindString) || says(messages, v.text, "assistant") {
			continue
		}
		if last < 0 || messages[last].Role != "assistant" || messages[last].Reasoning != "" || strings.Contains(messages[last].Content, "</think>") {
			c.addf("%s is not the thinking of any reply; put it in one as reasoning_content, or rename the column", at)
			continue
		}
		text := v.text
		if thought, rest := cutThought(text); rest == "" {
			text = thought
		}
		messages[last].Reasoning = text
	}
}

// addReasoning gives a turn a thought that was found apart from any that it has.
func (c chatReader) addReasoning(at string, m *chat.Message, thought string) {
	if m.Reasoning == "" {
		m.Reasoning = thought
	} else if thought != "" && strings.TrimSpace(thought) != strings.TrimSpace(m.Reasoning) {
		c.addf("%s has its thinking in two places, and they differ; keep one", at)
	}
}
