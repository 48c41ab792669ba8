package data

import (
	"cmp"
	"strings"

	"hone/model/chat"
)

var (
	chatColumns   = []string{"messages", "conversations", "conversation"}
	promptColumns = []string{"prompt", "instruction", "question", "query", "problem", "input"}
	replyColumns  = []string{"completion", "response", "output", "solution", "answer", "target"}
	// columnPairs are the prompt and answer columns that auto knows, best first.
	columnPairs = func() [][2]string {
		pairs := [][2]string{{"prompt", "completion"}, {"instruction", "output"}, {"prompt", "response"}, {"question", "answer"}, {"input", "output"}}
		for _, prompt := range promptColumns {
			for _, reply := range replyColumns {
				pairs = append(pairs, [2]string{prompt, reply})
			}
		}
		return append(pairs, [2]string{"query", "answers"})
	}()
)

func (o SFTOptions) namesColumns() bool { return o.Prompt != "" || o.Answer != "" }

// pair returns the prompt and answer columns, with those that o names put in.
func (o SFTOptions) pair(columns []string) (prompt, answer string, ok bool) {
	for _, p := range columnPairs {
		prompt, answer = cmp.Or(o.Prompt, p[0]), cmp.Or(o.Answer, p[1])
		if hasColumn(columns, prompt) && hasColumn(columns, answer) && (prompt != answer || o.Prompt == o.Answer || o.Legacy) {
			return prompt, answer, true
		}
	}
	return "", "", false
}

// lacks says why a row with these columns cannot be read, or returns "".
func (o SFTOptions) lacks(columns []string) string {
	if !o.namesColumns() && hasColumn(columns, chatColumns...) {
		return ""
	}
	if _, _, ok := o.pair(columns); ok {
		return ""
	}
	if o.namesColumns() {
		return cmp.Or(lacksColumn(columns, "data.prompt", cmp.Or(o.Prompt, "prompt")),
			lacksColumn(columns, "data.answer", cmp.Or(o.Answer, "completion")))
	}
	return `no "messages", nor a pair of columns such as "prompt" and "completion"; the columns are ` +
		quoteAll(columns) + "; name two of them in data.prompt and data.answer"
}

// autoMessages reads a row of any layout that auto knows, and reports whether it is marked as not to be trained.
func (c chatReader) autoMessages(row value, o SFTOptions) (messages []chat.Message, excluded bool) {
	if why := cmp.Or(o.lacks(row.keys), row.lacksField("data.prompt", o.Prompt), row.lacksField("data.answer", o.Answer)); why != "" {
		c.addf("%s", why)
		return nil, false
	}
	before := len(c.problems)
	others := row.beside() // the columns that are neither the prompt nor the answer
	prompt, answer, paired := o.pair(row.keys)
	if paired && (o.namesColumns() || row.column(chatColumns...).empty()) {
		if others = row.beside(prompt, answer); c.legacy && o.namesColumns() {
			others = value{}
		}
		messages = c.withHistory(others, c.exchange(c.askedIn(prompt, row, others), answer, row))
	} else {
		name := row.columnName(chatColumns...)
		messages = c.messages(name, c.unquoteList(row.column(name)))
		c.refuseLooseHistory(others, messages)
		if n := len(messages) - 1; n >= 0 && messages[n].Role == "user" && !row.column(replyColumns...).empty() && !c.legacy {
			messages = c.exchange(messages, row.columnName(replyColumns...), row)
		}
	}
	c.refuseUntrainable(others, "functions")
	if len(c.problems) == before && !c.legacy {
		if strings.Contains(strings.ToLower(o.Answer), "label") { // beside an answer such as label_text, even false is a class
			others = others.without("label")
		}
		excluded = c.applyMask(others, messages) || c.exclusion(others) != ""
		if o.Answer == "" || findColumn(replyColumns, o.Answer) >= 0 { // beside an answer such as category, a number is a class
			c.refuseUnclearLabel(others)
		}
		c.applyReasoning(others, messages)
	}
	if messages = c.withSystemColumn(others, messages); len(c.problems) == before {
		c.refuseUnsaid(others, messages)
	}
	return messages, excluded
}

// exchange joins a prompt and its answer.
func (c chatReader) exchange(prompt []chat.Message, answer string, row value) []chat.Message {
	asContext(prompt)
	if c.isXLAMReply(row, answer) {
		v := row.column(answer)
		return append(prompt, chat.Message{Role: "assistant", ToolCalls: c.bareCalls(answer, c.unquoteList(v), v.kind == kindString)})
	}
	return append(prompt, c.prompt(answer, "assistant", row.column(answer))...)
}

// asContext keeps a prompt's assistant turns from being trained.
func asContext(prompt []chat.Message) {
	for i := range prompt {
		if prompt[i].Role == "assistant" {
			prompt[i].Weight = new(0)
		}
	}
}
