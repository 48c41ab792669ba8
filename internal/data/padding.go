package data

import (
	"bytes"
	"slices"

	"hone/model/chat"
)

// dropPadding removes the nulls that a file has from passing through Arrow, which gives each
// call the arguments of all the others, and each tool their parameters.
func dropPadding(conversation *chat.Conversation) {
	for i, raw := range conversation.Tools {
		if bytes.Contains(raw, []byte("null")) {
			if tool, _ := parseJSON(raw); hasNullProperty(tool) { // it has been read once
				conversation.Tools[i] = unpadded(tool, value{}).raw
			}
		}
	}
	for i, m := range conversation.Messages {
		for j, call := range m.ToolCalls {
			// Arguments that are stored as text were never padded.
			if raw := call.Function.Arguments; bytes.HasPrefix(raw, []byte("{")) && bytes.Contains(raw, []byte("null")) {
				arguments, _ := parseJSON(raw)
				conversation.Messages[i].ToolCalls[j].Function.Arguments = unpadded(arguments, toolNamed(conversation, call.Function.Name).get("parameters")).raw
			}
		}
	}
}

// toolNamed returns the function that the conversation defines by that name, if any.
func toolNamed(conversation *chat.Conversation, name string) value {
	for _, raw := range conversation.Tools {
		if tool, _ := parseJSON(raw); tool.get("function").get("name").text == name {
			return tool.get("function")
		}
	}
	return value{}
}

// hasNullProperty finds what no schema means: a parameter whose definition is null.
func hasNullProperty(v value) bool {
	return slices.ContainsFunc(v.get("properties").items, func(p value) bool { return !p.given() }) || slices.ContainsFunc(v.items, hasNullProperty)
}

// unpadded leaves out each null field that the schema does not ask for.
func unpadded(v, schema value) value {
	var kept value
	for i, item := range v.items {
		if v.kind == kindList {
			kept.items = append(kept.items, unpadded(item, schema.get("items")))
			continue
		}
		key := v.keys[i]
		property := schema.get("properties").get(key)
		if item.given() || allowsNull(property) || holds(schema.get("required"), key) {
			if !takesAnyFields(property) {
				item = unpadded(item, property)
			}
			kept.keys, kept.items = append(kept.keys, key), append(kept.items, item)
		}
	}
	switch v.kind {
	case kindList:
		return listValue(kept.items)
	case kindObject:
		return objectValue(kept.keys, kept.items)
	}
	return v
}

func takesAnyFields(schema value) bool {
	return schema.get("type").text == "object" && schema.get("properties").empty()
}

func allowsNull(schema value) bool {
	kind := schema.get("type")
	return kind.text == "null" || holds(kind, "null") || string(schema.get("nullable").raw) == "true" ||
		slices.ContainsFunc(slices.Concat(schema.get("anyOf").items, schema.get("oneOf").items), allowsNull)
}

func holds(list value, text string) bool {
	return slices.ContainsFunc(list.items, func(item value) bool { return item.text == text })
}
