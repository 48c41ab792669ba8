package chat

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/go-json-experiment/json/jsontext"
)

// bigInt holds an integer beyond 64 bits. The library has no such value,
// so the digits travel as the name of a callable that does nothing.
func bigInt(digits string) jinja.Value { return jinja.NewCallable(digits, nil) }

func isBigInt(v jinja.Value) bool { return v.IsCallable() && v.AsCallable().Fn == nil }

// pythonString prints a value as Python's str does.
func pythonString(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	case v.IsFloat():
		return pythonFloat(v.AsFloat())
	case isBigInt(v):
		return v.AsCallable().Name
	}
	return v.String()
}

func pythonFloat(f float64) string {
	if math.IsInf(f, 0) {
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	}
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// toJSON is the tojson filter of transformers: Python's json.dumps, with ensure_ascii off.
func toJSON(args []jinja.Value, named map[string]jinja.Value) (string, error) {
	if named["ensure_ascii"].IsTruthy() || len(args) > 1 {
		return "", errors.New("tojson with ensure_ascii or unnamed arguments is not supported")
	}
	w := jsonWriter{comma: ", ", colon: ": ", sortKeys: named["sort_keys"].IsTruthy()}
	if indent := named["indent"]; indent.IsInt() {
		w.comma, w.newline, w.indent = ",", "\n", strings.Repeat(" ", int(indent.AsInt()))
	}
	if separators := named["separators"]; separators.IsList() {
		w.comma, w.colon = separators.AsList().Get(0).AsString(), separators.AsList().Get(1).AsString()
	}
	w.value(args[0], 0)
	return string(w.out), nil
}

type jsonWriter struct {
	out                           []byte
	comma, colon, newline, indent string
	infinity                      string // if not Python's, which is no JSON
	sortKeys                      bool
}

func (w *jsonWriter) write(text string) { w.out = append(w.out, text...) }

func (w *jsonWriter) value(v jinja.Value, depth int) {
	switch {
	case v.IsString():
		w.quote(v.AsString())
	case v.IsBool():
		w.write(strconv.FormatBool(v.AsBool()))
	case v.IsNumber() || isBigInt(v):
		w.write(strings.Replace(pythonString(v), "inf", cmp.Or(w.infinity, "Infinity"), 1))
	case v.IsList():
		items := v.AsList().Items
		w.container("[", "]", len(items), depth, func(i int) { w.value(items[i], depth+1) })
	case v.IsDict():
		keys := v.AsDict().OrderedKeys()
		if w.sortKeys {
			slices.Sort(keys)
		}
		w.container("{", "}", len(keys), depth, func(i int) {
			w.quote(keys[i])
			w.write(w.colon)
			w.value(v.AsDict().Data[keys[i]], depth+1)
		})
	default:
		w.write("null")
	}
}

func (w *jsonWriter) container(opening, closing string, size, depth int, item func(int)) {
	w.write(opening)
	for i := range size {
		if i > 0 {
			w.write(w.comma)
		}
		w.write(w.newline + strings.Repeat(w.indent, depth+1))
		item(i)
	}
	if size > 0 {
		w.write(w.newline + strings.Repeat(w.indent, depth))
	}
	w.write(closing)
}

func (w *jsonWriter) quote(text string) {
	w.out, _ = jsontext.AppendQuote(w.out, text) // its only error says that it has replaced invalid UTF-8
}
