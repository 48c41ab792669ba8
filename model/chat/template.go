package chat

import (
	"errors"
	"fmt"

	"github.com/ardanlabs/jinja"
)

// maxTemplateBytes is many times the size of any published template.
const maxTemplateBytes = 256 << 10

// template is the marked source of a chat template that compiles, or the reason why there is none.
type template struct {
	source string
	err    error
}

// compile tries a template on one message. So one that never ends is stopped once, and not for each question that Load asks of it.
func (s specials) compile(source, origin string) template {
	if len(source) > maxTemplateBytes {
		return template{err: fmt.Errorf("the chat template in %s does not compile: it is larger than the limit of %d KiB", origin, maxTemplateBytes>>10)}
	}
	t := template{source: s.mark(source)}
	messages := jinja.FromGoValue([]any{map[string]any{"role": "user", "content": probeText}})
	switch r, err := ask(newRequest(t.source, map[string]jinja.Value{"messages": messages})); {
	case err != nil:
		t.err = fmt.Errorf("the chat template in %s failed: %w", origin, err)
	case r.Invalid:
		t.err = fmt.Errorf("the chat template in %s does not compile: %s", origin, r.Error)
	}
	return t
}

// render runs the template with the variables of all the scopes.
func (t template) render(scopes ...map[string]jinja.Value) (string, error) {
	if t.err != nil {
		return "", t.err
	}
	r, err := ask(newRequest(t.source, scopes...))
	if err != nil {
		return "", fmt.Errorf("the chat template failed: %w", err)
	} else if r.Error != "" {
		return "", errors.New(r.Error)
	}
	return r.Text, nil
}

func newRequest(source string, scopes ...map[string]jinja.Value) request {
	variables := jinja.NewDict()
	for _, scope := range scopes {
		for name, v := range scope {
			variables.AsDict().Set(name, v)
		}
	}
	w := jsonWriter{comma: ",", colon: ":", infinity: "1e999"}
	w.value(variables, 0)
	return request{Source: source, Variables: w.out}
}
