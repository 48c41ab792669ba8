package data

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"hone/internal/textfile"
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

// value is a JSON value that remembers its spelling and its key order. Decoding
// into structs would not do: encoding/json ignores the case of keys, lets a
// repeated key win, and replaces broken text.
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

// parseJSON reads one JSON value.
func parseJSON(raw []byte) (value, error) {
	return parseWithin(raw, shape{width: maxValues})
}

// parseWithin refuses a value that is too large before it builds any of it, since that takes far more memory than the text.
func parseWithin(raw []byte, most shape) (value, error) {
	if !utf8.Valid(raw) {
		return value{}, errors.New(textfile.NotUTF8)
	}
	if !json.Valid(raw) {
		return value{}, syntaxError(json.Unmarshal(raw, new(json.RawMessage)))
	}
	sizes, err := measure(raw, most)
	if err != nil {
		return value{}, err
	}
	return (&parser{rest: raw, sizes: sizes}).value()
}

// shape limits a row's columns and, unless bytes is 0, its size as compact JSON.
type shape struct{ width, bytes int }

// measure counts the items of each list and object of valid JSON, in the order in which they open.
func measure(raw []byte, most shape) (sizes []int32, err error) {
	var open []int // indexes into sizes
	values, itemNext := 1, false
	for i := 0; i < len(raw); i++ {
		c := raw[i]
		if c <= ' ' {
			continue
		}
		if itemNext && c != ']' && c != '}' {
			sizes[open[len(open)-1]]++
			if values++; values > maxValues {
				return nil, fmt.Errorf("the row holds more than %d values, which is the limit; split it", maxValues)
			}
		}
		itemNext = c == ',' || c == '[' || c == '{'
		switch c {
		case '[', '{':
			if open, sizes = append(open, len(sizes)), append(sizes, 0); len(open) > maxDepth {
				return nil, fmt.Errorf("the row is nested more than %d levels deep", maxDepth)
			}
		case ']', '}':
			if open = open[:len(open)-1]; len(open) == 0 && c == '}' && int(sizes[0]) > most.width {
				return nil, errWideRow
			}
		case '"':
			for i++; raw[i] != '"'; i++ {
				if raw[i] == '\\' {
					i++
				}
			}
		}
	}
	if most.bytes > 0 && 2*values-1 > most.bytes { // a value and its comma take two bytes
		return nil, fmt.Errorf("the row is %d bytes, with %d values; the limit is %d MiB, so split it", len(raw), values, most.bytes>>20)
	}
	return sizes, nil
}

// syntaxError adds the likely cause to an error of encoding/json.
func syntaxError(err error) error {
	text := err.Error()
	for _, c := range []struct{ sign, cause string }{
		{"unexpected end", "the row is cut short, or runs over several lines"},
		{"unexpected EOF", "the file is cut short"},
		{`character '\''`, "JSON needs double quotes; in Python, write rows with json.dumps"},
		{"'N' looking for beginning of value", "NaN and None are not JSON; write null"},
		{"'I' looking for beginning of value", "Infinity is not JSON; write null"},
		{"'/' looking for", "JSON has no comments"},
		{"'#' looking for", "JSON has no comments"},
		{"'`' looking for", "remove the Markdown fence"},
		{"'}' looking for", "look for a stray comma before it"},
		{"']' looking for", "look for a stray comma before it"},
		{"after top-level value", "put one object on each line, with nothing after it"},
	} {
		if strings.Contains(text, c.sign) {
			return fmt.Errorf("not valid JSON: %s (%s)", text, c.cause)
		}
	}
	return fmt.Errorf("not valid JSON: %s", text)
}

// parser walks JSON whose syntax is known to be valid.
type parser struct {
	rest  []byte
	sizes []int32 // of the lists and objects in rest
}

// peek skips white space and separators, and returns the next byte.
func (p *parser) peek() byte {
	p.rest = bytes.TrimLeft(p.rest, " \t\r\n,:")
	return p.rest[0]
}

func (p *parser) value() (v value, err error) {
	first := p.peek()
	start := p.rest
	switch first {
	case '{':
		v, err = p.container(kindObject, '}')
	case '[':
		v, err = p.container(kindList, ']')
	case '"':
		v.kind = kindString
		v.text, err = p.string()
	case 'n':
		v.kind, p.rest = kindNull, p.rest[len("null"):]
	case 't', 'f':
		v.kind, p.rest = kindBool, bytes.TrimLeft(p.rest, "truefals")
	default:
		v.kind, p.rest = kindNumber, bytes.TrimLeft(p.rest, "+-.0123456789eE")
	}
	v.raw = start[:len(start)-len(p.rest)]
	if v.kind == kindNumber && bytes.ContainsAny(v.raw, ".eE") {
		if _, err := strconv.ParseFloat(string(v.raw), 64); err != nil {
			return v, fmt.Errorf("the number %s is too large to be finite", quote(string(v.raw)))
		}
	}
	return v, err
}

func (p *parser) container(k kind, end byte) (value, error) {
	v := value{kind: k, items: slices.Grow([]value(nil), int(p.sizes[0]))}
	p.sizes = p.sizes[1:]
	seen := map[string]bool{}
	for p.rest = p.rest[1:]; p.peek() != end; {
		if k == kindObject {
			key, err := p.string()
			if err != nil {
				return v, err
			}
			if seen[key] {
				return v, fmt.Errorf("the key %s appears twice in one object", quote(key))
			}
			seen[key], v.keys = true, append(v.keys, key)
		}
		item, err := p.value()
		if err != nil {
			return v, err
		}
		v.items = append(v.items, item)
	}
	p.rest = p.rest[1:]
	return v, nil
}

func (p *parser) string() (text string, err error) {
	s, end, escaped := p.rest, 1, false
	for ; s[end] != '"'; end++ {
		if s[end] != '\\' {
			continue
		}
		escaped = true
		if r := escapedRune(s[end:]); utf16.IsSurrogate(r) {
			if utf16.DecodeRune(r, escapedRune(s[end+6:])) == utf8.RuneError {
				return "", fmt.Errorf("%s is a lone surrogate, half of a character; restore or remove it", s[end:end+6])
			}
			end += 6
		}
		end++
	}
	p.rest = s[end+1:]
	if !escaped {
		return string(s[1:end]), nil
	}
	err = json.Unmarshal(s[:end+1], &text)
	return text, err
}

// escapedRune returns the code of a leading \uXXXX, or 0.
func escapedRune(s []byte) rune {
	if !bytes.HasPrefix(s, []byte(`\u`)) {
		return 0
	}
	code, _ := strconv.ParseUint(string(s[2:6]), 16, 16) // the syntax is valid
	return rune(code)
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
func appendString(b []byte, text string) []byte {
	b = append(b, '"')
	for _, c := range []byte(text) {
		if c >= ' ' && c != '"' && c != '\\' {
			b = append(b, c)
		} else if i := strings.IndexByte("\"\\\b\f\n\r\t", c); i >= 0 {
			b = append(b, '\\', `"\bfnrt`[i])
		} else {
			b = fmt.Appendf(b, `\u%04x`, c)
		}
	}
	return append(b, '"')
}
