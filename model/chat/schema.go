package chat

import (
	"encoding/json"
	"slices"
	"strings"
)

// schema is a JSON Schema, read as far as is needed to tell the types of a tool's parameters.
type schema map[string]any

func asSchema(value any) schema {
	object, _ := value.(map[string]any)
	return object
}

// parametersOf returns the schema of a tool's arguments, or nil if there is no such tool.
func parametersOf(name string, tools []json.RawMessage) schema {
	for _, raw := range tools {
		var tool schema
		if json.Unmarshal(raw, &tool) != nil {
			continue
		}
		if function := asSchema(tool["function"]); function != nil {
			tool = function
		}
		if tool["name"] == name {
			return asSchema(tool["parameters"])
		}
	}
	return nil
}

// typed returns a parameter's text as JSON: as a value of a type that the schema names for it if
// it spells one, and otherwise as a string, which leaves the complaint to the tool.
func (s schema) typed(key, text string) []byte {
	literal := strings.TrimSpace(text)
	switch lower := strings.ToLower(literal); {
	case lower == "true", lower == "false":
		literal = lower
	case literal == "None":
		literal = "null"
	}
	var value any
	decoder := json.NewDecoder(strings.NewReader(literal))
	decoder.UseNumber()
	if json.Valid([]byte(literal)) && decoder.Decode(&value) == nil && typeOf(value) != "string" &&
		s.allows(asSchema(asSchema(s["properties"])[key]), typeOf(value), map[string]bool{}) {
		return []byte(literal)
	}
	return quote(text)
}

// allows reports whether part of s names a type. followed holds the references already tried, which may form a cycle.
func (s schema) allows(part schema, kind string, followed map[string]bool) bool {
	if slices.ContainsFunc(listOf(part, "type"), func(name any) bool { return name == kind || name == "integer" && kind == "number" }) ||
		slices.ContainsFunc(listOf(part, "enum", "const"), func(value any) bool { return typeOf(value) == kind }) ||
		kind == "null" && part["nullable"] == true {
		return true
	}
	others := listOf(part, "anyOf", "oneOf", "allOf")
	if path, ok := part["$ref"].(string); ok && !followed[path] {
		followed[path] = true
		target := s
		for step := range strings.SplitSeq(strings.TrimPrefix(path, "#/"), "/") {
			target = asSchema(target[step])
		}
		others = append(others, map[string]any(target))
	}
	return slices.ContainsFunc(others, func(other any) bool { return s.allows(asSchema(other), kind, followed) })
}

// listOf joins the values of keywords that hold one value or a list.
func listOf(s schema, keywords ...string) (values []any) {
	for _, keyword := range keywords {
		if list, ok := s[keyword].([]any); ok {
			values = append(values, list...)
		} else if value, ok := s[keyword]; ok {
			values = append(values, value)
		}
	}
	return values
}

func typeOf(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case float64, json.Number:
		return "number"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	}
	return "string"
}
