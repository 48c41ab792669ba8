package data

import (
	"slices"
	"strings"
)

// schemaTypes are JSON Schema's names for Python's types.
var schemaTypes = map[string]string{
	"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array", "tuple": "array", "set": "array", "dict": "object",
	"string": "string", "integer": "integer", "number": "number", "boolean": "boolean", "array": "array", "object": "object",
}

// fromXLAM gives a function its parameters as JSON Schema, where it maps their names straight to
// Python's types, such as "List[int], optional". Templates and servers read only the schema.
func fromXLAM(function value) value {
	parameters := function.get("parameters")
	if len(parameters.keys) == 0 || slices.ContainsFunc(parameters.items, func(p value) bool { return p.given() && p.get("type").kind != kindString }) {
		return function
	}
	parameters = withoutNulls(parameters)
	var required []value
	for i, p := range parameters.items {
		spelled := p.get("type").text
		optional := strings.Contains(strings.ToLower(spelled), "optional") || strings.Contains(spelled, "default") || p.get("default").given()
		if flag := p.get("required"); flag.kind == kindBool {
			optional = isFalse(flag)
		}
		if !optional {
			required = append(required, stringValue(parameters.keys[i]))
		}
		schema, rest := pythonSchema(spelled), p.without("type", "required")
		parameters.items[i] = objectValue(append(schema.keys, rest.keys...), append(schema.items, rest.items...))
	}
	function.items = slices.Clone(function.items)
	function.items[slices.Index(function.keys, "parameters")] = objectValue(
		[]string{"type", "properties", "required"},
		[]value{stringValue("object"), objectValue(parameters.keys, parameters.items), listValue(required)})
	return objectValue(function.keys, function.items)
}

// pythonSchema keeps the spelling of a type that JSON has no name for.
func pythonSchema(spelled string) value {
	spelled = strings.TrimPrefix(strings.TrimSpace(spelled), "Optional[")
	name := spelled[:strings.IndexAny(spelled+",", "[],")]
	kind, known := schemaTypes[strings.ToLower(name)]
	if !known {
		kind = strings.TrimSuffix(spelled, ", optional")
	}
	schema := value{keys: []string{"type"}, items: []value{stringValue(kind)}}
	if inner, ok := strings.CutPrefix(spelled, name+"["); ok && kind == "array" && !strings.EqualFold(name, "tuple") && strings.Count(inner, "[") < maxDepth/2 {
		if item := pythonSchema(inner); schemaTypes[item.get("type").text] != "" {
			schema.keys, schema.items = append(schema.keys, "items"), append(schema.items, item)
		}
	}
	return objectValue(schema.keys, schema.items)
}

// isXLAMReply reports whether a row's answers are calls to its tools.
func (c chatReader) isXLAMReply(row value, column string) bool {
	calls := c.unquoteList(row.column(column))
	return !c.legacy && strings.EqualFold(column, "answers") && !row.column("tools").empty() && calls.kind == kindList &&
		!slices.ContainsFunc(calls.items, func(call value) bool { return !call.get("name").given() })
}
