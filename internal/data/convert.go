package data

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"hone/model/chat"
)

// ConvertSFT writes a file of any layout that "auto" reads as benchmax-sft-v1, and counts its rows.
// Each row must pass the strict reader. After an error, what was written is incomplete.
func ConvertSFT(w io.Writer, path string, o SFTOptions) (rows int, err error) {
	o.Format = "auto"
	s, read, err := openSFT(path, o)
	if err != nil {
		return 0, err
	}
	strict := chatReader{&s.report, true}
	convert := func(row value) []byte {
		before := len(s.problems)
		conversation := read(row).Conversation
		if len(s.problems) > before || s.excluded {
			return nil
		}
		line := strictLine(conversation, row.get("metadata"))
		s.jsonRow(s.line, line, func(_ int, row value) { strict.sftRow(row, SFTOptions{}) })
		for i := before; i < len(s.problems); i++ {
			cause := strings.TrimSuffix(s.problems[i].Message, ", or "+useAuto)
			s.problems[i].Message = `only the format "auto" can hold this row: ` + cause
		}
		return line
	}
	var writeErr error
	rows, err = scan(s, o.lacks, convert, func(line []byte) error {
		if _, writeErr = w.Write(line); writeErr != nil {
			s.stopped = true
		}
		return nil
	})
	if writeErr != nil {
		return 0, writeErr
	}
	return rows, err
}

// strictLine supplies what the strict format asks for and auto lets a row leave out.
func strictLine(c chat.Conversation, metadata value) []byte {
	var defined []string
	for i, raw := range c.Tools {
		tool, _ := parseJSON(raw) // it has been read once
		c.Tools[i] = strictTool(tool)
		defined = append(defined, tool.get("function").get("name").text)
	}
	for i, m := range c.Messages {
		if m.Reasoning != "" {
			c.Messages[i].Content = "<think>\n" + strings.Trim(m.Reasoning, "\n") + "\n</think>\n\n" + m.Content
			c.Messages[i].Reasoning = ""
		}
		for _, call := range m.ToolCalls {
			if name := call.Function.Name; !slices.Contains(defined, name) {
				defined = append(defined, name)
				c.Tools = append(c.Tools, wrapFunction(objectValue([]string{"name"}, []value{stringValue(name)})).raw)
			}
		}
	}
	for _, call := range c.Messages[len(c.Messages)-1].ToolCalls {
		c.Messages = append(c.Messages, chat.Message{Role: "tool", ToolCallID: call.ID})
	}
	row := struct {
		chat.Conversation
		Metadata json.RawMessage `json:"metadata,omitempty"`
	}{Conversation: c}
	if metadata.kind == kindObject {
		row.Metadata = metadata.raw
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(row) // its raw parts are valid
	return line.Bytes()
}

// strictTool names a definition's type and drops its null fields.
func strictTool(tool value) json.RawMessage {
	function := withoutNulls(tool.get("function"))
	tool = withoutNulls(tool)
	tool.items[slices.Index(tool.keys, "function")] = function
	if !tool.get("type").given() {
		tool.keys, tool.items = slices.Insert(tool.keys, 0, "type"), slices.Insert(tool.items, 0, stringValue("function"))
	}
	return objectValue(tool.keys, tool.items).raw
}

func withoutNulls(object value) value {
	var kept value
	for i, item := range object.items {
		if item.given() {
			kept.keys, kept.items = append(kept.keys, object.keys[i]), append(kept.items, item)
		}
	}
	return objectValue(kept.keys, kept.items)
}
