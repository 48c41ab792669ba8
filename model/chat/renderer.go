package chat

import (
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"syscall"

	"github.com/ardanlabs/jinja"
)

// A template is a stranger's program, and the Jinja library can neither limit nor interrupt one. So it runs in
// a process that ends itself at a limit: this same binary under another name, which init turns aside before main.
const rendererName = "hone-template"

// request is what a renderer is asked for.
type request struct {
	Source    string
	Variables []byte // a JSON object
}

// response holds the text, or why there is none.
type response struct {
	Text, Error string
	Invalid     bool // the source does not compile
}

func init() {
	if len(os.Args) == 1 && os.Args[0] == rendererName {
		serve(os.NewFile(3, "requests"), os.NewFile(4, "responses"))
		os.Exit(0)
	}
}

func serve(requests, responses *os.File) {
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP) // a run that is being stopped finishes its step
	decoder, encoder := gob.NewDecoder(requests), gob.NewEncoder(responses)
	compiled, watchdog := compiledTemplates{}, startWatchdog()
	for {
		var req request
		if decoder.Decode(&req) != nil {
			return
		}
		watchdog.begin(len(req.Variables))
		resp := compiled.answer(req)
		if watchdog.end(); encoder.Encode(&resp) != nil {
			return
		}
	}
}

// compiledTemplates holds templates by their source, and forgets them all when it is full.
type compiledTemplates map[string]*jinja.Template

const maxCompiled = 16

func (c compiledTemplates) get(source string) (*jinja.Template, error) {
	if t := c[source]; t != nil {
		return t, nil
	} else if len(c) >= maxCompiled {
		clear(c)
	}
	rewritten, err := rewrite(source)
	if err == nil {
		c[source], err = jinja.Compile(rewritten)
	}
	return c[source], err
}

func (c compiledTemplates) answer(req request) response {
	t, err := c.get(req.Source)
	if err != nil {
		return response{Error: fmt.Sprintf("%.1000s", unmark(err.Error())), Invalid: true}
	}
	text, err := execute(t, req.Variables)
	if err != nil {
		return response{Error: fmt.Sprintf("%.1000s", unmark(err.Error()))}
	} else if len(text) > baseText+textPerByte*len(req.Variables) {
		return response{Error: "the chat template failed: it writes far more text than the conversation holds"}
	}
	return response{Text: text}
}

// The library drops an error in a bound of a slice, and slices at 0. So a bound
// that calls anything stands between these two functions, and all that begin must end.
const beginBound, endBound = ourPrefix + "begin", ourPrefix + "end"

func execute(t *jinja.Template, object []byte) (text string, err error) {
	defer func() {
		// The library and our filters panic on an argument that is missing or of the wrong type.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the chat template failed: %v", cause)
		}
	}()
	decoded, err := decodeJSON(object, func(escaped string) string { return escaped })
	if err != nil {
		return "", fmt.Errorf("the chat template cannot be given the conversation: %w", err)
	}
	variables, openBounds := decoded.AsDict().Data, 0
	maps.Copy(variables, globals)
	variables[beginBound] = jinja.NewCallable("begin", func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
		openBounds++
		return jinja.None(), nil
	})
	variables[endBound] = jinja.NewCallable("end", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		openBounds--
		return args[0], nil
	})
	if text, err = t.RenderValues(variables); err != nil {
		return "", fmt.Errorf("the chat template refuses the conversation: %w", err)
	} else if openBounds > 0 {
		return "", errors.New("the chat template failed: a bound of a slice calls a method or a filter that is unknown, or that fails")
	}
	return text, nil
}
