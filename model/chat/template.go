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

// filterPrefix turns a filter's name into that of the variable in which the library keeps it.
const filterPrefix = "__filter_"

// globals replace what the Jinja library does differently from transformers.
var globals = map[string]jinja.Value{
	filterPrefix + "tojson": filter("tojson", toJSON),
	filterPrefix + "trim":   filter("trim", trim),
	filterPrefix + "string": filter("string", func(args []jinja.Value, _ map[string]jinja.Value) (string, error) {
		return pythonString(args[0]), nil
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

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// The library lets a tag strip white space from text that lies beyond a neighbouring tag.
// So a filler goes between such tags, to be stripped in its place, and comes out of the parsed text.
const filler = marker + "\uFDD2"

var adjacentTags = regexp.MustCompile(`([}%#]\})(\{[{%#])`)

// compile prepares a template to render as it does in transformers, under a meter.
func (s specials) compile(source, origin string) (t template) {
	defer func() {
		if cause := recover(); cause != nil {
			t.err = fmt.Errorf("%v", cause)
		}
		if t.err != nil {
			t.err = fmt.Errorf("the chat template in %s does not compile: %.1000s", origin, unmark(t.err.Error()))
		}
	}()
	if len(source) > maxTemplateBytes || strings.Count(source, "(")+strings.Count(source, "[")+strings.Count(source, "{") > maxTemplateBrackets {
		return template{err: fmt.Errorf("it is larger than the limit of %d KiB and %d brackets", maxTemplateBytes>>10, maxTemplateBrackets)}
	}
	source = strings.TrimSuffix(newlines.Replace(s.mark(source)), "\n")
	if t.compiled, t.err = jinja.Compile(adjacentTags.ReplaceAllString(source, "${1}"+filler+"${2}")); t.err == nil {
		instrument(topNodes(t.compiled), 0)
	}
	return t
}

// render runs the template with the variables of all the scopes.
func (t template) render(scopes ...map[string]jinja.Value) (text string, err error) {
	if t.err != nil {
		return "", t.err
	}
	defer func() {
		// Besides the meter, the library and our filters panic on an argument that is missing or of the wrong type.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the chat template failed: %.1000v", cause)
		}
	}()
	m := &meter{left: maxWork}
	variables, size := m.hooks(), 0.0
	maps.Copy(variables, globals)
	for _, scope := range scopes {
		for name, v := range scope {
			variables[name], size = v, size+m.weigh(v)
		}
	}
	// A template may go through all the messages for each of them.
	m.left = min(baseWork+(64+4*length(variables["messages"]))*size, maxWork)
	if text, err = t.compiled.RenderValues(variables); err != nil {
		return "", fmt.Errorf("the chat template refuses the conversation: %.1000s", unmark(err.Error()))
	} else if float64(len(text)) > 1<<20+16*size {
		return "", errors.New("the chat template failed: it writes far more text than the conversation holds")
	}
	return strings.ReplaceAll(text, filler, ""), nil // what looked like two tags may have been in a string
}
