package chat

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

// today is the date that templates see, so that a run gives the same ids on any day.
// Llama 3's template falls back to the same one.
var today = time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC)

// template is a compiled chat template, or the reason why there is none.
type template struct {
	compiled *jinja.Template
	err      error
}

// globals replace what the Jinja library does differently from transformers.
var globals = map[string]jinja.Value{
	"python_tojson": filter(toJSON),
	"python_trim":   filter(trim),
	"python_string": filter(func(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
		return pythonString(args[0]), nil
	}),
	"python_operand": filter(func(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
		if !args[0].IsString() {
			return "", errors.New("a message's content must be a string")
		}
		return args[0].AsString(), nil
	}),
	"strftime_now": filter(func(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
		return strftime.Format(pythonString(args[0]), today), nil
	}),
}

func filter(apply func(args []jinja.Value, named map[string]jinja.Value) (string, error)) jinja.Value {
	return jinja.NewCallable("filter", func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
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

const (
	stringLiteral = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`
	tagBody       = `(?:` + stringLiteral + `|[^"'])*?`
)

var (
	tagPattern = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{` + tagBody + `\}\}|\{%` + tagBody + `%\}`)
	// Each pattern matches string literals first, to step over them.
	filterPattern  = regexp.MustCompile(`(?s)` + stringLiteral + `|\|\s*(tojson|trim|string)\b`)
	operandPattern = regexp.MustCompile(`(?s)` + stringLiteral + `|(\+\s*message(?:\.content|\['content'\]))(\s*(?:\+|-?\}\}))`)
	newlines       = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// compile prepares a template to render as it does in transformers. The library's
// filters cannot be overridden, so the source is rewritten to call those in globals.
func compile(source, origin string) (t template) {
	defer func() {
		if cause := recover(); cause != nil {
			t.err = fmt.Errorf("%v", cause)
		}
		if t.err != nil {
			t.err = fmt.Errorf("the chat template in %s does not compile: %s", origin, unmark(t.err.Error()))
		}
	}()
	source = strings.TrimSuffix(newlines.Replace(source), "\n")
	source = tagPattern.ReplaceAllStringFunc(source, func(tag string) string {
		tag = rewrite(tag, filterPattern, "| python_$1")
		return rewrite(tag, operandPattern, "$1 | python_operand$2")
	})
	t.compiled, t.err = jinja.Compile(source)
	return t
}

// rewrite replaces the matches that are not string literals.
func rewrite(tag string, pattern *regexp.Regexp, replacement string) string {
	return pattern.ReplaceAllStringFunc(tag, func(match string) string {
		if match[0] == '"' || match[0] == '\'' {
			return match
		}
		return pattern.ReplaceAllString(match, replacement)
	})
}

// render runs the template with the variables of all the scopes.
func (t template) render(scopes ...map[string]jinja.Value) (text string, err error) {
	if t.err != nil {
		return "", t.err
	}
	defer func() {
		// The library, like our filters, panics on an argument that is missing or of the wrong type.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the chat template failed: %v", cause)
		}
	}()
	variables := maps.Clone(globals)
	for _, scope := range scopes {
		maps.Copy(variables, scope)
	}
	if text, err = t.compiled.RenderValues(variables); err != nil {
		return "", fmt.Errorf("the chat template refuses the conversation: %s", unmark(err.Error()))
	}
	return text, nil
}
