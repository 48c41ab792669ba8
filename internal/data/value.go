package data

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

type kind int

const (
	kindAbsent kind = iota
	kindNull
	kindBool
	kindNumber
	kindString
	kindList
	kindObject
)

func (k kind) String() string {
	return [...]string{"missing", "null", "true or false", "a number", "a string", "a list", "an object"}[k]
}

// value is a JSON value that remembers its spelling and its key order.
type value struct {
	kind  kind
	raw   []byte   // as spelled in the file
	text  string   // a string's content
	keys  []string // an object's keys
	items []value  // a list's items, or the values of keys
}

// get returns an object's field, which is of kindAbsent if there is none.
func (v value) get(key string) value {
	if i := slices.Index(v.keys, key); i >= 0 {
		return v.items[i]
	}
	return value{}
}

// given reports whether v is present and not null.
func (v value) given() bool { return v.kind > kindNull }

// empty reports whether v holds nothing: absent, null, "", [] or {}.
func (v value) empty() bool {
	return v.kind != kindBool && v.kind != kindNumber && v.text == "" && len(v.items) == 0
}

// asText returns a string's content, "" for null, and anything else as JSON.
func (v value) asText() string {
	if v.kind == kindString || !v.given() {
		return v.text
	}
	return string(v.compact())
}

// compact returns v without white space. Keys keep their order and numbers their spelling.
func (v value) compact() json.RawMessage {
	var b bytes.Buffer
	_ = json.Compact(&b, v.raw) // raw is valid
	return b.Bytes()
}

func stringValue(text string) value {
	return value{kind: kindString, raw: appendString(nil, text), text: text}
}

func listValue(items []value) value {
	raw := []byte{'['}
	for i, item := range items {
		if i > 0 {
			raw = append(raw, ',')
		}
		raw = append(raw, item.raw...)
	}
	return value{kind: kindList, raw: append(raw, ']'), items: items}
}

func objectValue(keys []string, items []value) value {
	raw := []byte{'{'}
	for i, key := range keys {
		if i > 0 {
			raw = append(raw, ',')
		}
		raw = append(append(appendString(raw, key), ':'), items[i].raw...)
	}
	return value{kind: kindObject, raw: append(raw, '}'), keys: keys, items: items}
}

// appendCanonical appends benchmax's canonical JSON, which is the same for
// values of the same meaning: compact, keys sorted, whole floats as integers.
func (v value) appendCanonical(b []byte) []byte {
	switch v.kind {
	case kindString:
		return appendString(b, v.text)
	case kindNumber:
		return appendNumber(b, string(v.raw))
	case kindList:
		b = append(b, '[')
		for i, item := range v.items {
			if i > 0 {
				b = append(b, ',')
			}
			b = item.appendCanonical(b)
		}
		return append(b, ']')
	case kindObject:
		order := make([]int, len(v.keys))
		for i := range order {
			order[i] = i
		}
		slices.SortFunc(order, func(i, j int) int { return strings.Compare(v.keys[i], v.keys[j]) })
		b = append(b, '{')
		for n, i := range order {
			if n > 0 {
				b = append(b, ',')
			}
			b = v.items[i].appendCanonical(append(appendString(b, v.keys[i]), ':'))
		}
		return append(b, '}')
	}
	return append(b, v.raw...)
}

func appendNumber(b []byte, spelled string) []byte {
	f, _ := strconv.ParseFloat(spelled, 64)
	switch {
	case f == 0:
		return append(b, '0')
	case !strings.ContainsAny(spelled, ".eE"):
		return append(b, spelled...) // an integer keeps all its digits
	case math.Abs(f) < 1e-4:
		return strconv.AppendFloat(b, f, 'e', -1, 64)
	}
	return strconv.AppendFloat(b, f, 'f', -1, 64)
}

// appendString escapes only what JSON requires, as Python does without ensure_ascii.
// Text that is not UTF-8 stays as it is, for parseJSON to refuse.
func appendString(b []byte, text string) []byte {
	if quoted, err := jsontext.AppendQuote(b, text); err == nil {
		return quoted
	}
	return append(b, text...)
}
