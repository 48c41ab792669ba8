package data

import (
	"slices"
	"strconv"

	"hone/model/chat"
)

// Input is a row to score or to continue. Exactly one of IDs, Text and Conversation is set.
type Input struct {
	Line         int
	IDs          []int32
	Text         *string
	Conversation *chat.Conversation
}

// ReadInputs reads JSON rows that each have one of "ids", "text" or "messages"
// (with optional "tools"), and ignores their other fields. The path "-" is standard input.
func ReadInputs(path string) ([]Input, error) {
	var s *source
	if path == "-" {
		s = openStdin()
	} else {
		s = open(path, false)
	}
	return collect(s, nil, chatReader{report: &s.report}.input, nil)
}

func (c chatReader) input(row value) Input {
	in := Input{Line: c.line}
	given := slices.DeleteFunc([]string{"ids", "text", "messages"}, func(key string) bool { return !row.column(key).given() })
	switch {
	case len(given) == 0:
		c.addf(`a row needs one of "ids", "text" or "messages", with a value; its fields are %s`, quoteAll(row.keys))
	case len(given) > 1:
		c.addf("the row has %s; keep only one of them", quoteAll(given))
	case given[0] == "ids":
		in.IDs = c.ids(row.column("ids"))
	case given[0] == "text":
		in.Text = new(c.name("text", row.column("text")))
	default:
		in.Conversation = &chat.Conversation{Messages: c.messages("messages", row.column("messages"))}
		in.Conversation.Tools, _ = c.tools(row.column("tools"))
		in.Conversation.Messages = c.withSystemColumn(row, in.Conversation.Messages)
		c.settle(in.Conversation)
	}
	return in
}

func (c chatReader) ids(list value) []int32 {
	if !c.is("ids", list, kindList) {
		return nil
	}
	if len(list.items) == 0 {
		c.addf("ids is empty")
	}
	ids := make([]int32, len(list.items))
	for i, item := range list.items {
		if item.kind != kindNumber {
			c.addf("ids[%d] must be a number, not %s", i, item.kind)
			return nil
		}
		id, err := strconv.ParseInt(string(item.appendCanonical(nil)), 10, 32)
		if err != nil || id < 0 {
			c.addf("ids[%d] is %s; a token id is a whole number from 0 to 2147483647", i, quote(string(item.raw)))
			return nil
		}
		ids[i] = int32(id)
	}
	return ids
}
