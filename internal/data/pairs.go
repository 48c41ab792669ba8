package data

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"hone/model/chat"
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
	chosenColumns   = []string{"chosen", "preferred_output", "chosen_messages", "chosen_response"}
	rejectedColumns = []string{"rejected", "non_preferred_output", "rejected_messages", "rejected_response"}
	pairPrompts     = []string{"prompt", "prompt_messages", "messages", "conversations", "question", "instruction", "input", "conversation", "query", "problem"}
	// swiftChosen are where ms-swift keeps the chosen reply, beside a column of swiftRejected.
	swiftChosen   = slices.Concat(chatColumns, replyColumns)
	swiftRejected = rejectedColumns[2:]
)

// ReadPairs returns every pair of a file in any of the usual layouts, or an *Error that lists every problem.
func ReadPairs(path string, o PairOptions) ([]Pair, error) {
	s := open(path, o.Legacy)
	return collect(s, o.lacks, func(row value) Pair { return chatReader{report: &s.report}.pair(row, o) }, o.Accept)
}

// AsPair reads the row as ReadPairs would. Its error is an *Error without a path.
func (r Row) AsPair(prompt string) (Pair, error) {
	return readRow(r, func(found *report, row value) Pair {
		return chatReader{report: found}.pair(row, PairOptions{Prompt: prompt})
	})
}

func (o PairOptions) lacks(columns []string) string {
	usual := hasColumn(columns, chosenColumns...) && hasColumn(columns, rejectedColumns...)
	swift := hasColumn(columns, swiftChosen...) && hasColumn(columns, swiftRejected...)
	if !usual && !swift {
		return `no "chosen" and "rejected", nor "preferred_output" and "non_preferred_output", nor "messages" and "rejected_response"; the columns are ` + quoteAll(columns)
	}
	if o.Prompt != "" {
		return lacksColumn(columns, "data.prompt", o.Prompt)
	}
	return ""
}

func (c chatReader) pair(row value, o PairOptions) Pair {
	p, before := Pair{Line: c.line}, len(c.problems)
	if why := cmp.Or(o.lacks(row.keys), row.lacksField("data.prompt", o.Prompt)); why != "" {
		c.addf("%s", why)
		return p
	}
	c.refuseUntrainable(row, "functions")
	others := row.beside(o.Prompt)
	c.refusePairMarks(others)
	prompt, chosen, rejected := c.sides(row)
	if len(c.problems) > before {
		return p
	}
	tools, names := row.column("tools"), pairPrompts
	if o.Prompt != "" {
		names = []string{o.Prompt}
	}
	switch input := row.column(names...); {
	case prompt != nil:
		c.checkRepeated(row.column(cmp.Or(o.Prompt, "prompt")), prompt)
	case input.kind == kindObject && !isTurn(input):
		c.fields("input", input, []string{"messages", "tools"}, "parallel_tool_calls", "tool_choice")
		if prompt = c.messages("input.messages", input.get("messages")); input.get("tools").given() {
			tools = input.get("tools")
		}
	case input.kind == kindAbsent:
		c.addf(`the row has no "prompt"; its columns are %s; name one in data.prompt, or make chosen and rejected whole lists of messages`, quoteAll(row.keys))
	default:
		name := row.columnName(names...)
		others = others.without(name)
		prompt = c.askedIn(name, row, others)
	}
	prompt = c.withSystemColumn(others, c.withHistory(others, prompt))
	definitions, _ := c.tools(tools)
	if len(c.problems) > before {
		return p
	}
	c.refuseUnsaid(others, prompt)
	if last := prompt[len(prompt)-1]; last.Role == "assistant" {
		c.addf("the prompt ends with an assistant turn; move it into chosen and rejected")
	}
	asContext(prompt)
	p.Chosen = c.side("chosen", chat.Conversation{Messages: slices.Concat(prompt, chosen), Tools: slices.Clone(definitions)}, before)
	p.Rejected = c.side("rejected", chat.Conversation{Messages: slices.Concat(prompt, rejected), Tools: definitions}, before)
	return p
}

// checkRepeated makes sure that a column beside whole conversations only repeats their prompt, as it often does.
func (c chatReader) checkRepeated(column value, prompt []chat.Message) {
	if c.legacy || strings.TrimSpace(column.asText()) == "" || column.empty() {
		return
	}
	for _, m := range c.prompt("prompt", "user", column) {
		if !says(prompt, m.Content, roles...) {
			c.addf("chosen and rejected are whole conversations, and lack the prompt's %s; put it in both, or remove the prompt's column", quote(m.Content))
			return
		}
	}
}

// repeats reports whether a column of prompts says nothing that the conversation does not.
func repeats(column value, conversation []chat.Message) bool {
	quiet := chatReader{report: new(report)} // the column's problems are told where it is used
	return !slices.ContainsFunc(quiet.prompt("prompt", "user", column), func(m chat.Message) bool { return !says(conversation, m.Content, roles...) })
}

// refusePairMarks refuses what a pair cannot obey.
func (c chatReader) refusePairMarks(row value) {
	if c.legacy {
		return
	}
	name := c.exclusion(row)
	if !row.column("loss_mask").empty() {
		name = "loss_mask"
	}
	if name != "" {
		c.addf("the column %s marks what not to train, and a pair is trained whole; remove the row, or the column", quote(name))
	}
	if other := row.column("rejected_tools"); !other.empty() && other.asText() != row.column("tools").asText() {
		c.addf(`"rejected_tools" differs from "tools"; give chosen and rejected the same prompt`)
	}
}

// sides reads the two replies. Where they come as whole conversations, it also returns their prompt.
func (c chatReader) sides(row value) (prompt, chosen, rejected []chat.Message) {
	before, names := len(c.problems), chosenColumns
	if !hasColumn(row.keys, names...) {
		names = swiftChosen
	}
	better, worse := row.columnName(names...), row.columnName(rejectedColumns...)
	if chosen, rejected = fromTranscript(row.column(better).text), fromTranscript(row.column(worse).text); chosen == nil || rejected == nil || c.legacy {
		chosen, rejected = c.prompt(better, "assistant", row.column(better)), []chat.Message{{Role: "assistant"}}
		if v := row.column(worse); v.kind != kindString || strings.TrimSpace(v.text) != "" {
			rejected = c.prompt(worse, "assistant", v)
		}
	}
	if len(c.problems) > before {
		return nil, nil, nil
	}
	if findColumn(chatColumns, better) >= 0 && strings.EqualFold(worse, "rejected_response") {
		rejected = slices.Concat(chosen[:replyStart(chosen, rejected)], rejected)
	}
	// A greeting that both sides share opens a conversation. Any other assistant turn opens a reply.
	greets := len(chosen) > 2 && len(rejected) > 2 && chosen[1].Role == "user" && reflect.DeepEqual(chosen[:2], rejected[:2]) && !c.legacy &&
		(findColumn(chatColumns, better) >= 0 || !row.column(pairPrompts...).given() || repeats(row.column(pairPrompts...), chosen))
	if chosen[0].Role != "assistant" || rejected[0].Role != "assistant" || greets {
		n := 0
		for n < min(len(chosen), len(rejected))-1 && reflect.DeepEqual(chosen[n], rejected[n]) {
			n++
		}
		if chosen[n].Role != "assistant" || rejected[n].Role != "assistant" {
			c.addf("chosen and rejected part at message %d, which is not an assistant's in both; give them the same prompt", n+1)
		}
		prompt, chosen, rejected = chosen[:n:n], chosen[n:], rejected[n:]
	}
	if isSilent(chosen) && isSilent(rejected) {
		c.addf("chosen and rejected are both empty; fill one in or remove the row")
	}
	return prompt, chosen, rejected
}

// replyStart finds the turns of a conversation that ms-swift's rejected_response replaces: the
// last reply, or all since the user spoke if it has results of its own.
func replyStart(conversation, rejected []chat.Message) int {
	usesTools := slices.ContainsFunc(rejected, func(m chat.Message) bool { return m.Role == "tool" })
	for i, m := range slices.Backward(conversation) {
		if m.Role == "user" || m.Role == "tool" && !usesTools {
			return i + 1
		}
	}
	return 0
}

func isSilent(reply []chat.Message) bool {
	return !slices.ContainsFunc(reply, func(m chat.Message) bool { return m.Content+m.Reasoning != "" || len(m.ToolCalls) > 0 })
}

// side settles and checks a whole conversation, unless the row has already added to the problems that came before it.
func (c chatReader) side(name string, side chat.Conversation, before int) chat.Conversation {
	if len(c.problems) > before {
		return side
	}
	if c.settle(&side); len(c.problems) == before {
		c.checkTurns(side.Messages, true)
		c.pairCalls(side.Messages)
	}
	for i := before; i < len(c.problems); i++ {
		c.problems[i].Message = "in the prompt and " + name + ", " + c.problems[i].Message
	}
	return side
}
