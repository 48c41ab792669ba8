package reward

import (
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strings"

	"hone/internal/data"
)

// parseJSON reads text that is exactly one JSON value. Numbers stay json.Number, so they keep their digits.
func parseJSON(text string) (any, error) {
	var raw json.RawMessage
	if err := json.Unmarshal([]byte(text), &raw); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	err := decoder.Decode(&value)
	return value, err
}

// column returns a value of the example's row, or nil.
func column(e data.Example, name string) any {
	value, _ := parseJSON(string(data.Column(e.Row, name))) // fails only where the column is missing
	return value
}

// unquoted returns the list or object that a string holds, as a table's cell or a call's arguments may. Any other value stays.
func unquoted(value any) any {
	if text, ok := value.(string); ok {
		switch inner, _ := parseJSON(text); inner.(type) {
		case []any, map[string]any:
			return inner
		}
	}
	return value
}

// listIn returns the items of a list, or a single value as a list of one.
func listIn(value any) []any {
	if value = unquoted(value); value == nil || value == "" {
		return nil
	} else if list, ok := value.([]any); ok {
		return list
	}
	return []any{value}
}

// sameJSON compares values whatever the order of keys and the spelling of numbers.
func sameJSON(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameJSON)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameJSON)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && (a == b || !hasVastNumber(a) && !hasVastNumber(b) && parseDecimal(a.String()).Cmp(parseDecimal(b.String())) == 0)
	}
	return a == b
}

// hasVastNumber finds a number such as 1e999999999, which exact arithmetic cannot hold.
func hasVastNumber(value any) bool {
	switch v := value.(type) {
	case map[string]any:
		return hasVastNumber(slices.Collect(maps.Values(v)))
	case []any:
		return slices.ContainsFunc(v, hasVastNumber)
	case json.Number:
		_, exponent, _ := strings.Cut(strings.ToLower(v.String()), "e")
		return len(strings.TrimLeft(exponent, "+-0")) > 4 || len(v) > 10_000
	}
	return false
}

func parseDecimal(text string) *big.Rat {
	n, _ := new(big.Rat).SetString(text)
	return n
}
