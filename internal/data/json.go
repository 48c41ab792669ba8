package data

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"hone/internal/textfile"
)

// shape limits a row's columns and, unless bytes is 0, its size as compact JSON.
type shape struct{ width, bytes int }

// parseJSON reads one JSON value.
func parseJSON(raw []byte) (value, error) {
	return parseWithin(raw, shape{width: maxValues})
}

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// parseWithin refuses a value that is too large before it builds any of it, since that takes far more memory than the text.
func parseWithin(raw []byte, most shape) (value, error) {
	if !utf8.Valid(raw) {
		return value{}, errors.New(textfile.NotUTF8)
	}
	t := tree{Decoder: decoders.Get().(*jsontext.Decoder), raw: raw}
	defer decoders.Put(t.Decoder)
	t.Reset(bytes.NewBuffer(raw))
	first := t.PeekKind()
	switch err := t.measure(); {
	case err != nil:
		return value{}, explain(err, raw)
	case len(bytes.TrimLeft(raw[t.InputOffset():], " \t\r\n")) > 0:
		return value{}, errors.New("not valid JSON: text follows the value (put one object on each line, with nothing after it)")
	case first == '{' && int(t.sizes[0]) > most.width:
		return value{}, errWideRow
	case most.bytes > 0 && 2*t.values-1 > most.bytes: // a value and its comma take two bytes
		return value{}, fmt.Errorf("the row is %d bytes, with %d values; the limit is %d MiB, so split it", len(raw), t.values, most.bytes>>20)
	}
	t.Reset(bytes.NewBuffer(raw), jsontext.AllowDuplicateNames(true)) // measure has looked for them
	return t.build()
}

// tree makes a value from the tokens of raw, in two passes.
type tree struct {
	*jsontext.Decoder
	raw    []byte
	values int
	sizes  []int32 // of the lists and objects, in the order in which they open
}

// measure checks the next value, and counts what it holds.
func (t *tree) measure() error {
	token, err := t.ReadToken()
	if err != nil {
		return err
	}
	opening := token.Kind()
	switch t.values++; {
	case t.values > maxValues:
		return fmt.Errorf("the row holds more than %d values, which is the limit; split it", maxValues)
	case t.StackDepth() > maxDepth:
		return fmt.Errorf("the row is nested more than %d levels deep", maxDepth)
	case opening != '{' && opening != '[':
		return nil
	}
	at := len(t.sizes)
	for t.sizes = append(t.sizes, 0); t.PeekKind() != '}' && t.PeekKind() != ']'; t.sizes[at]++ {
		if opening == '{' {
			if _, err := t.ReadToken(); err != nil {
				return err
			}
		}
		if err := t.measure(); err != nil {
			return err
		}
	}
	_, err = t.ReadToken()
	return err
}

// build returns the next value, whose tokens measure has found valid.
func (t *tree) build() (v value, err error) {
	next := func() jsontext.Token {
		token, _ := t.ReadToken()
		return token
	}
	start := t.InputOffset()
	switch token := next(); token.Kind() {
	case 'n':
		v.kind = kindNull
	case 't', 'f':
		v.kind = kindBool
	case '0':
		v.kind = kindNumber
	case '"':
		v.kind, v.text = kindString, token.String()
	default:
		size := int(t.sizes[0])
		v.kind, v.items, t.sizes = kindList, slices.Grow(v.items, size)[:size], t.sizes[1:]
		if token.Kind() == '{' {
			v.kind, v.keys = kindObject, slices.Grow(v.keys, size)
		}
		for i := range v.items {
			if v.kind == kindObject {
				v.keys = append(v.keys, next().String())
			}
			if v.items[i], err = t.build(); err != nil {
				return v, err
			}
		}
		next()
	}
	v.raw = bytes.TrimLeft(t.raw[start:t.InputOffset()], " \t\r\n,:")
	if v.kind == kindNumber && bytes.ContainsAny(v.raw, ".eE") {
		if _, err := strconv.ParseFloat(string(v.raw), 64); err != nil {
			return v, fmt.Errorf("the number %s is too large to be finite", quote(string(v.raw)))
		}
	}
	return v, nil
}

// explain words an error of jsontext in reading raw, with the likely remedy. It leaves any other as it is.
func explain(err error, raw []byte) error {
	if err == io.EOF || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("not valid JSON: it ends too early (the row is cut short, or runs over several lines)")
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	cause := syntax.Err.Error()
	if syntax.Err == jsontext.ErrDuplicateName {
		return fmt.Errorf("the key %s appears twice in one object", quote(syntax.JSONPointer.LastToken()))
	} else if strings.Contains(cause, "surrogate") {
		return fmt.Errorf("%.6s is a lone surrogate, half of a character; restore or remove it", raw[syntax.ByteOffset:])
	}
	for _, c := range []struct{ sign, remedy string }{
		{"escape sequence", `write a backslash as \\`},
		{"non-control character", `write a tab as \t, and a line break as \n`},
		{`character '\''`, "JSON needs double quotes; in Python, write rows with json.dumps"},
		{"'N' at start of value", "NaN and None are not JSON; write null"},
		{"'I' at start of value", "Infinity is not JSON; write null"},
		{"'I' in number", "Infinity is not JSON; write null"},
		{"character '/'", "JSON has no comments"},
		{"character '#'", "JSON has no comments"},
		{"character '`'", "remove the Markdown fence"},
		{"',' at start", "look for a stray comma"},
		{"'}' at start", "look for a stray comma before it"},
		{"']' at start", "look for a stray comma before it"},
		{"(expecting ','", `look for a missing comma, or for a quote inside a string, which is written \"`},
	} {
		if strings.Contains(cause, c.sign) {
			cause, _, _ = strings.Cut(cause, " (expecting")
			return fmt.Errorf("not valid JSON: %s (%s)", cause, c.remedy)
		}
	}
	return fmt.Errorf("not valid JSON: %s", cause)
}
