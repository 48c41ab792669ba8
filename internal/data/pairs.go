package data

import (
	"reflect"
	"slices"

	"hone/internal/model/chat"
)

// Pair is two continuations of one prompt, of which the first is preferred.
type Pair struct {
	Line int
	// Chosen and Rejected both start with the prompt, whose assistant turns have weight 0.
	Chosen, Rejected chat.Conversation
}

// PairOptions says how to read a file of pairs.
type PairOptions struct {
	// Prompt names the column of prompts. Empty means the first usual name that a row has.
	Prompt string
	// Legacy and Accept are as in SFTOptions.
	Legacy bool
	Accept func(Pair) error
}

var (
	chosenColumns   = []string{"chosen", "preferred_output"}
	rejectedColumns = []string{"rejected", "non_preferred_output"}
)

// ReadPairs returns every pair of a file in TRL's or OpenAI's layout, or an *Error that lists every problem.
func ReadPairs(path string, o PairOptions) ([]Pair, error) {
	s := open(path)
	s.legacy = o.Legacy
	return collect(s, o.lacks, func(row value) Pair { return chatReader{report: &s.report}.pair(row, o) }, o.Accept)
}

// AsPair reads the row as ReadPairs would. Its error is an *Error without a path.
func (r Row) AsPair(prompt string) (Pair, error) {
	return readRow(r, func(found *report, row value) Pair {
		return chatReader{report: found}.pair(row, PairOptions{Prompt: prompt})
	})
}

func (o PairOptions) lacks(columns []string) string {
	if findColumn(columns, chosenColumns...) < 0 || findColumn(columns, rejectedColumns...) < 0 {
		return `no "chosen" and "rejected", nor "preferred_output" and "non_preferred_output"; the columns are ` + quoteAll(columns)
	}
	if o.Prompt != "" {
		return lacksColumn(columns, "data.prompt", o.Prompt)
	}
	return ""
}

func (c chatReader) pair(row value, o PairOptions) Pair {
	p, before := Pair{Line: c.line}, len(c.problems)
	if why := o.lacks(row.keys); why != "" {
		c.addf("%s", why)
		return p
	}
	c.refuseUntrainable(row)
	read := func(role string, names ...string) []chat.Message {
		name := row.columnName(names...)
		return c.prompt(name, role, row.column(name))
	}
	chosen, rejected := read("assistant", chosenColumns...), read("assistant", rejectedColumns...)
	if len(c.problems) > before {
		return p
	}

	var prompt []chat.Message
	tools, promptColumns := row.column("tools"), []string{"prompt", "prompt_messages", "messages", "conversations", "question", "instruction", "input"}
	if o.Prompt != "" {
		promptColumns = []string{o.Prompt}
	}
	switch input := row.column(promptColumns...); {
	case chosen[0].Role != "assistant" || rejected[0].Role != "assistant":
		// Both are whole conversations. Such files often repeat the prompt in a column, which TRL also passes over.
		n := 0
		for n < min(len(chosen), len(rejected))-1 && reflect.DeepEqual(chosen[n], rejected[n]) {
			n++
		}
		if chosen[n].Role != "assistant" || rejected[n].Role != "assistant" {
			c.addf("chosen and rejected part at message %d, which is not an assistant's in both; give them the same prompt", n+1)
		}
		prompt, chosen, rejected = chosen[:n], chosen[n:], rejected[n:]
	case input.kind == kindObject:
		c.fields("input", input, []string{"messages", "tools"}, "parallel_tool_calls", "tool_choice")
		if prompt = c.messages("input.messages", input.get("messages")); input.get("tools").given() {
			tools = input.get("tools")
		}
	case input.kind == kindAbsent:
		c.addf(`the row has no "prompt"; its columns are %s; name one in data.prompt, or make chosen and rejected whole lists of messages`, quoteAll(row.keys))
	default:
		prompt = withMaterial(read("user", promptColumns...), row.columnName(promptColumns...), row)
	}
	if !row.column("history").empty() {
		prompt = append(c.history(unquoteList(row.column("history"))), prompt...)
	}
	prompt = c.withSystemColumn(row, prompt)
	definitions, _ := c.tools(tools)
	if len(c.problems) > before {
		return p
	}
	if last := prompt[len(prompt)-1]; last.Role == "assistant" {
		c.addf("the prompt ends with an assistant turn; move it into chosen and rejected")
	}
	asContext(prompt)
	p.Chosen = chat.Conversation{Messages: slices.Concat(prompt, chosen), Tools: definitions}
	p.Rejected = chat.Conversation{Messages: slices.Concat(prompt, rejected), Tools: definitions}
	c.checkSide("chosen", p.Chosen, before)
	c.checkSide("rejected", p.Rejected, before)
	return p
}

// checkSide checks a whole conversation, unless the row has already added to the problems that came before it.
func (c chatReader) checkSide(name string, side chat.Conversation, before int) {
	if len(c.problems) > before {
		return
	}
	c.checkTurns(side.Messages)
	c.pairCalls(side.Messages)
	for i := before; i < len(c.problems); i++ {
		c.problems[i].Message = "in the prompt and " + name + ", " + c.problems[i].Message
	}
}
