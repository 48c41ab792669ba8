package tool

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"

	"hone/internal/failure"
	"hone/internal/python"
)

// refusal finds the exception by which a function says that its arguments were wrong.
var refusal = regexp.MustCompile(`^[^\n]*?raised ValueError: (.*)`)

func (set *Set) addFunction(ctx context.Context, spec Spec, o Options) error {
	f, err := python.Load(ctx, spec.Function, python.Options{Dir: o.Dir, Python: o.Python, Timeout: spec.timeout(o.Timeout), Log: o.Log})
	if err != nil {
		return err
	}
	set.closers = append(set.closers, f.Close)
	var described struct{ Function definition }
	if err := json.Unmarshal(f.Definition(), &described); err != nil {
		return err
	}
	described.Function.Name = spec.name()
	return set.add(spec, described.Function, func(ctx context.Context, s *Session, arguments json.RawMessage) (string, error) {
		result, err := f.CallTool(ctx, arguments, s.example.Row)
		if fault, ok := errors.AsType[*python.Fault](err); ok {
			if match := refusal.FindStringSubmatch(fault.Text); match != nil {
				return mistake("%s", match[1])
			}
		}
		if errors.Is(err, python.ErrArguments) {
			return mistake("%v", err)
		} else if err != nil {
			return "", failure.New("tool_error", err) // A model's odd arguments can make any function raise, so the run goes on.
		}
		return resultText(result), nil
	})
}
