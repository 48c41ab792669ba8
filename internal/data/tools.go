package data

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"hone/model/chat"
)

const maxTools = 128

// wrapFunction puts a bare {"name": ...} into OpenAI's layout, and leaves any other value alone.
func wrapFunction(v value) value {
	if !v.get("name").given() || v.get("function").given() || v.get("type").given() {
		return v
	}
	return objectValue([]string{"type", "function"}, []value{stringValue("function"), v})
}

func (c chatReader) toolCalls(at string, list value) []chat.ToolCall {
	if c.absent(list) || !c.is(at, list, kindList) {
		return nil
	}
	if len(list.items) == 0 {
		c.addf("%s is empty; leave it out", at)
	}
	var calls []chat.ToolCall
	for i, v := range list.items {
		at := fmt.Sprintf("%s[%d]", at, i)
		function, ok := c.function(at, v)
		if c.stopped {
			break
		} else if !ok {
			continue
		}
		c.fields(at, v, []string{"id", "type", "function"}, "index")
		c.fields(at+".function", function, []string{"name", "arguments"})
		call := chat.ToolCall{Type: "function"}
		if id := v.get("id"); c.strict || !id.empty() {
			call.ID = c.name(at+".id", id)
		}
		call.Function.Name = c.name(at+".function.name", function.get("name"))
		call.Function.Arguments = c.arguments(at+".function.arguments", function.get("arguments"))
		calls = append(calls, call)
	}
	return calls
}

// function unwraps {"type": "function", "function": {...}}, the shape of both a call and a definition.
func (c chatReader) function(at string, v value) (value, bool) {
	if !c.is(at, v, kindObject) {
		return v, false
	}
	kind, function := v.get("type"), v.get("function")
	if function.kind != kindObject || kind.text != "function" && (c.strict || kind.given()) {
		c.addf(`%s must have the shape {"type": "function", "function": {"name": ...}}`, at)
		return v, false
	}
	return function, true
}

func (c chatReader) arguments(at string, v value) json.RawMessage {
	if !c.strict && v.kind != kindList && v.empty() {
		return json.RawMessage("{}")
	}
	decoded := v
	if v.kind == kindString {
		var err error
		if decoded, err = parseJSON([]byte(v.text)); err != nil {
			c.addf("%s must hold a JSON object: %v", at, err)
			return nil
		}
	}
	if !c.is(at, decoded, kindObject) {
		return nil
	}
	return v.compact()
}

func (c chatReader) toolsColumn(row value) value {
	if c.strict || c.legacy {
		return row.get("tools")
	}
	return row.column("tools")
}

// tools reads the tool definitions, and returns them with their names.
func (c chatReader) tools(list value) (tools []json.RawMessage, names []string) {
	if !c.strict {
		list = c.unquoteList(list)
	}
	if !c.strict && list.text == "null" { // as Hermes's files have it
		return nil, nil
	}
	if c.absent(list) || !c.is("tools", list, kindList) {
		return nil, nil
	}
	if len(list.items) > maxTools {
		c.addf("the row has %d tools; the limit is %d", len(list.items), maxTools)
		return nil, nil
	}
	for i, v := range list.items {
		at := fmt.Sprintf("tools[%d]", i)
		bare := !c.strict && v.column("parameters", "description").given()
		if bare {
			if !c.legacy {
				v = fromXLAM(v)
			}
			v = wrapFunction(v)
		}
		function, ok := c.function(at, v)
		if !ok {
			continue
		}
		if c.strict {
			c.fields(at, v, []string{"type", "function"})
			c.fields(at+".function", function, []string{"name", "description", "parameters", "strict"})
		}
		name := c.name(at+".function.name", function.get("name"))
		if name != "" && slices.Contains(names, name) && !bare { // some of xLAM's rows offer two tools of one name
			c.addf("%s defines %s a second time", at, quote(name))
		}
		if d := function.get("description"); !c.absent(d) {
			c.is(at+".function.description", d, kindString)
		}
		if p := function.get("parameters"); !c.absent(p) {
			c.is(at+".function.parameters", p, kindObject)
		}
		tools, names = append(tools, v.compact()), append(names, name)
	}
	return tools, names
}

// textCalls reads a function, or a list of them, that is written as text.
func (c chatReader) textCalls(at, text string) []chat.ToolCall {
	v, err := parseLiteral(text)
	if err != nil {
		c.addf(`%s has a call that is %v; write it as {"name": ..., "arguments": {...}}`, at, err)
		return nil
	}
	return c.bareCalls(at, v, true)
}

// bareCalls reads {"name": ..., "arguments": ...}, or a list of those.
func (c chatReader) bareCalls(at string, v value, wasText bool) []chat.ToolCall {
	functions := []value{v}
	if v.kind == kindList {
		functions = slices.Clone(v.items)
	}
	if len(functions) == 0 {
		c.addf("%s is an empty list of calls, so there is no reply; write one, or remove the row", at)
	}
	for i, function := range functions {
		if function.get("arguments").given() && !function.get("name").given() {
			c.addf(`%s has a call with no "name" beside its "arguments"; write it as {"name": ..., "arguments": {...}}`, at)
			return nil
		}
		functions[i] = wrapFunction(function)
	}
	calls := c.toolCalls(at, value{kind: kindList, items: functions})
	for i, call := range calls {
		// A null in text is meant. Kept as text, it is not taken for padding.
		if raw := call.Function.Arguments; wasText && bytes.HasPrefix(raw, []byte("{")) && bytes.Contains(raw, []byte("null")) {
			calls[i].Function.Arguments = appendString(nil, string(raw))
		}
	}
	return calls
}
