package data

import (
	"slices"
	"strings"

	"hone/internal/model/chat"
)

// These columns stand beside a prompt and its answer, and are part of the example.
var (
	systemColumns    = []string{"system", "system_prompt", "system_message"}
	passageColumns   = []string{"context", "contexts", "passage", "passages"}
	reasoningColumns = []string{"reasoning_content", "reasoning", "thinking"}
	// materialColumns hold what a prompt of plain text asks about, in the order in which they join it.
	materialColumns = slices.Concat([]string{"instruction", "input"}, passageColumns, []string{"choices", "options"})
	// usualMaterial names the one that always belongs to a column of prompts.
	usualMaterial = map[string]string{"instruction": "input", "question": "context"}
	mediaColumns  = []string{"image", "images", "audio", "audios", "video", "videos"}
)

// refuseUntrainable refuses the part of an example that would otherwise be dropped in silence.
func (c chatReader) refuseUntrainable(row value, also ...string) {
	for _, name := range slices.Concat(mediaColumns, also) {
		if !row.column(name).empty() {
			c.addf(`the row has %s, which cannot be trained on; only text and "tools" are supported, so remove the column or the row`, quote(name))
		}
	}
}

// says reports whether the messages already hold every text in v, however it is spaced.
func says(messages []chat.Message, v value) bool {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var all strings.Builder
	for _, m := range messages {
		all.WriteString(squeeze(m.Reasoning+" "+m.Content) + " ")
	}
	var missing func(value) bool
	missing = func(v value) bool {
		if v.kind == kindList || v.kind == kindObject {
			return slices.ContainsFunc(v.items, missing)
		}
		return !strings.Contains(all.String(), squeeze(v.asText()))
	}
	return !missing(v)
}

// unsaid returns those of the named columns whose text the messages lack.
func (c chatReader) unsaid(row value, messages []chat.Message, names []string) (lacking []string) {
	for _, name := range names {
		if v := row.column(name); !v.empty() && !c.legacy && !says(messages, c.unquoteList(v)) {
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
		for _, name := range c.unsaid(others.without(material), prompt, materialColumns) {
			join(name)
		}
	}
	return prompt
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
		if messages = withSystem(system.text, messages); c.unsaid(row, messages, []string{name}) != nil {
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
	for _, name := range c.unsaid(row, messages, reasoningColumns) {
		last, at := len(messages)-1, "the column "+quote(name)
		if thought := row.column(name); thought.kind == kindBool || isFalse(thought) || strings.EqualFold(thought.text, "true") {
			continue // a switch, which the replies' own thinking overrules
		} else if !c.is(at, thought, kindString) {
			continue
		}
		if last < 0 || messages[last].Role != "assistant" || messages[last].Reasoning != "" || strings.Contains(messages[last].Content, "</think>") {
			c.addf("%s is not the thinking of any reply; put it in one as reasoning_content, or rename the column", at)
			continue
		}
		text := row.column(name).text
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
