package chat

import (
	"errors"
	"strings"
	"time"
	"unicode"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

// today is the date that templates see, so that a run gives the same ids on any day.
// Llama 3's template falls back to the same one.
var today = time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC)

// ourPrefix starts the names that rewrite puts into a template.
const ourPrefix = "__hone_"

// globals replace what the Jinja library does differently from transformers.
var globals = map[string]jinja.Value{
	ourPrefix + "tojson": filter("tojson", toJSON),
	ourPrefix + "trim":   filter("trim", trim),
	ourPrefix + "string": filter("string", func(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
		return pythonString(args[0]), nil
	}),
	ourPrefix + "content": filter("content", func(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
		if !args[0].IsString() { // Python cannot add it to a string, where the library would print it
			return "", errors.New("a message's content must be a string")
		}
		return args[0].AsString(), nil
	}),
	"strftime_now": filter("strftime_now", func(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
		return strftime.Format(args[0].AsString(), today), nil
	}),
}

func filter(name string, apply func(args []jinja.Value, named map[string]jinja.Value) (string, error)) jinja.Value {
	return jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
		text, err := apply(args, named)
		return jinja.NewString(text), err
	})
}

func trim(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
	if len(args) > 1 && args[1].IsString() {
		return strings.Trim(pythonString(args[0]), args[1].AsString()), nil
	}
	return strings.TrimFunc(pythonString(args[0]), func(r rune) bool {
		return unicode.IsSpace(r) || 0x1C <= r && r <= 0x1F
	}), nil
}
