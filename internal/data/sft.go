package data

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"hone/internal/usage"
	"hone/model/chat"
)

// Limits of benchmax-sft-v1, on canonical JSON.
const (
	maxRowBytes      = 1 << 20
	maxMetadataBytes = 64 << 10
)

// SFTRow is one conversation to imitate.
type SFTRow struct {
	Line int
	chat.Conversation
}

// SFTOptions says how to read an SFT file.
type SFTOptions struct {
	// Format is "strict" (benchmax-sft-v1) or "auto" (also OpenAI, ShareGPT,
	// Alpaca and tables). Empty means strict, or auto where a column is named.
	Format string
	// Prompt and Answer name the columns of a table or of flat JSON rows.
	Prompt, Answer string
	// Legacy is for a stored run that began before hone read marks, tagged calls, padding and the
	// columns around a prompt. Its rows must go on giving the same conversations, and none may be refused anew.
	Legacy bool
	// Skip, unless nil, is told the line of each row that is marked as not to be trained. Such a row is left out.
	Skip func(line int)
	// Accept, unless nil, is called in order with each row that reads well. Its
	// error becomes a problem of that row, so that one report names every bad row.
	Accept func(SFTRow) error
}

func (o SFTOptions) strict() bool { return o.Format != "auto" && !o.namesColumns() }

// ReadSFT returns every row of a file, or an *Error that lists every problem.
func ReadSFT(path string, o SFTOptions) ([]SFTRow, error) {
	s, read, err := openSFT(path, o)
	if err != nil {
		return nil, err
	}
	return collect(s, o.lacks, read, o.Accept)
}

// CheckSFT is ReadSFT that counts the rows and keeps none.
func CheckSFT(path string, o SFTOptions) (rows int, err error) {
	s, read, err := openSFT(path, o)
	if err != nil {
		return 0, err
	}
	return scan(s, o.lacks, read, o.Accept)
}

// useAuto is the remedy for what only the lenient reader takes.
const useAuto = `use the format "auto", or hone data convert`

func openSFT(path string, o SFTOptions) (s *source, read func(value) SFTRow, err error) {
	switch {
	case o.Format != "" && o.Format != "strict" && o.Format != "auto":
		return nil, nil, usage.Errorf(`the data format is %s; it must be "strict" or "auto"`, quote(o.Format))
	case o.Format == "strict" && o.namesColumns():
		return nil, nil, usage.Errorf(`prompt and answer columns need the format "auto"; "strict" reads only messages`)
	}
	s = open(path, o.Legacy)
	s.rowBytes = maxRowBytes
	c := chatReader{&s.report, o.strict()}
	if l := s.layout(); c.strict && l != jsonLines {
		defer s.close()
		found := map[layout]string{
			jsonArray: "a JSON array", jsonStream: "indented JSON", table: "a table or plain text", parquetFile: "a Parquet file",
		}[l]
		blank := s.text[:len(s.text)-len(bytes.TrimLeft(s.text, " \t\n"))]
		s.addAt(1+bytes.Count(blank, []byte("\n")), `this is %s, and the format "strict" takes one JSON object a line; %s`, found, useAuto)
		return nil, nil, s.err()
	}
	return s, func(row value) SFTRow {
		conversation, excluded := c.sftRow(row, o)
		if s.excluded = excluded; excluded && o.Skip != nil {
			o.Skip(s.line)
		}
		return SFTRow{s.line, conversation}
	}, nil
}

// sftRow also reports whether the row is marked as not to be trained.
func (c chatReader) sftRow(row value, o SFTOptions) (conversation chat.Conversation, excluded bool) {
	if size := canonicalSize(row, maxRowBytes); size > maxRowBytes {
		c.addf("the row is %d bytes; the limit is 1 MiB (%d), so split it", size, maxRowBytes)
		return conversation, false
	}
	before := len(c.problems)
	if c.strict {
		conversation.Messages = c.strictMessages(row)
	} else {
		conversation.Messages, excluded = c.autoMessages(row, o)
	}
	// A message that could not be read would make the checks across messages mislead.
	readable := len(c.problems) == before
	var defined []string
	conversation.Tools, defined = c.tools(c.toolsColumn(row))
	if c.strict && len(c.problems) == before {
		c.checkDefined(conversation.Messages, defined)
	}
	if before = len(c.problems); readable {
		c.settle(&conversation)
	}
	if readable && len(c.problems) == before && !excluded {
		c.checkTurns(conversation.Messages, false)
		c.pairCalls(conversation.Messages)
	}
	if c.strict {
		c.checkRowFields(row)
	}
	return conversation, excluded
}

// canonicalSize skips the work where v is plainly under the limit.
func canonicalSize(v value, limit int) int {
	if len(v.raw) < limit/2 {
		return len(v.raw)
	}
	return len(v.appendCanonical(nil))
}

func (c chatReader) strictMessages(row value) []chat.Message {
	if row.get("messages").kind == kindAbsent {
		c.addf(`the row has no "messages"; its fields are %s; for OpenAI, ShareGPT, Alpaca or prompt/completion rows, %s`, quoteAll(row.keys), useAuto)
		return nil
	}
	return c.messages("messages", row.get("messages"))
}

func (c chatReader) checkRowFields(row value) {
	if row.get("messages").kind == kindAbsent {
		return // its fields have been listed
	}
	known := []string{"messages", "tools", "metadata"}
	for _, key := range row.keys {
		if !slices.Contains(known, key) {
			c.addf(`the row has the unknown field %s%s; move it into "metadata", or %s`, quote(key), hint(key, known), useAuto)
		}
	}
	metadata := row.get("metadata")
	if metadata.kind == kindAbsent || !c.is("metadata", metadata, kindObject) {
		return
	}
	if size := canonicalSize(metadata, maxMetadataBytes); size > maxMetadataBytes {
		c.addf("metadata is %d bytes; the limit is 64 KiB", size)
	}
	for _, key := range metadata.keys {
		if strings.HasPrefix(key, "_castform_") {
			c.addf("metadata has the reserved key %s; rename it", quote(key))
		}
	}
}

// checkTurns lets an assistant say nothing only where silent is set.
func (c chatReader) checkTurns(messages []chat.Message, silent bool) {
	if len(messages) > maxMessages {
		c.addf("the row has %d messages; the limit is %d, so split it", len(messages), maxMessages)
	}
	trained := false
	for i, m := range messages {
		switch {
		case m.Role == "assistant":
			trained = trained || m.Weight == nil || *m.Weight == 1
			if !silent && isSilent(messages[i:i+1]) {
				c.addf("messages[%d] is an assistant turn with neither content nor a tool call", i)
			}
		case m.Role != "tool" && m.Content == "":
			c.addf("messages[%d].content is empty; a %s message needs text", i, m.Role)
		}
	}
	if !trained {
		c.addf("the row has nothing to train on; it needs an assistant turn of weight 1")
	}
}

func (c chatReader) checkDefined(messages []chat.Message, defined []string) {
	for i, m := range messages {
		for _, call := range m.ToolCalls {
			if name := call.Function.Name; !slices.Contains(defined, name) {
				c.addf(`messages[%d] calls %s%s, which "tools" does not define`, i, quote(name), hint(name, defined))
			}
		}
	}
}

// pairCalls checks that each call gets one result, in order, before any other
// message. It supplies the ids that auto lets a row leave out.
func (c chatReader) pairCalls(messages []chat.Message) {
	var waiting []chat.ToolCall
	for i := range messages {
		m := &messages[i]
		switch {
		case m.Role != "tool" && len(waiting) > 0:
			c.addf("messages[%d] comes before the result of the call %s", i, quote(waiting[0].ID))
			return
		case m.Role != "tool":
			for j := range m.ToolCalls {
				if m.ToolCalls[j].ID == "" {
					m.ToolCalls[j].ID = fmt.Sprintf("call_%d_%d", i, j)
				}
			}
			waiting = m.ToolCalls
		case len(waiting) == 0:
			c.addf("messages[%d] is a tool result, but no call is waiting for one", i)
			return
		case m.ToolCallID == allCalls && !c.strict:
			m.ToolCallID, waiting = waiting[0].ID, nil
		case m.ToolCallID != "" && m.ToolCallID != waiting[0].ID:
			c.addf("messages[%d] answers %s, but the call %s is next; results follow the order of the calls",
				i, quote(m.ToolCallID), quote(waiting[0].ID))
			return
		default:
			m.ToolCallID, waiting = waiting[0].ID, waiting[1:]
		}
	}
	switch {
	case len(waiting) == 0:
	case messages[len(messages)-1].Role == "tool":
		c.addf("the row ends before the result of the call %s", quote(waiting[0].ID))
	case c.strict:
		c.addf(`the row ends before the result of the call %s; add it, or %s`, quote(waiting[0].ID), useAuto)
	}
}
