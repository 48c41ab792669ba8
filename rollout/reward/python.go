package reward

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"hone/internal/failure"
	"hone/internal/python"
)

// pythonFunction is a user's score(messages, example).
type pythonFunction struct{ function *python.Function }

// importFunction loads a function such as "rewards.py:score".
func importFunction(function string, o Options) (*pythonFunction, error) {
	options := python.Options{Dir: o.Dir, Python: o.Python, Timeout: o.Timeout, Log: o.Log}
	f, err := python.Load(context.Background(), function, options, "messages", "example")
	if err != nil {
		return nil, err
	}
	return &pythonFunction{f}, nil
}

func (f *pythonFunction) call(ctx context.Context, e Episode) (float64, error) {
	result, err := f.function.Call(ctx, []any{e.sentMessages(), e.Example.Row}, nil)
	if _, fault := errors.AsType[*python.Fault](err); fault || errors.Is(err, python.ErrArguments) {
		return 0, fmt.Errorf("%w: %w", ErrMalformed, err)
	} else if err != nil {
		return 0, failure.New("reward_error", err)
	}
	return pythonNumber(result)
}

func (f *pythonFunction) close() { _ = f.function.Close() } // it cannot fail

func pythonNumber(result json.RawMessage) (float64, error) {
	text := string(result)
	value, err := strconv.ParseFloat(text, 64)
	switch {
	case err == nil:
		return value, nil
	case text == "null":
		return 0, fmt.Errorf("%w: the function returned None, not a number", ErrMalformed)
	case text == "true" || text == "false":
		return 0, fmt.Errorf("%w: the function returned a bool, not a number; wrap it in float()", ErrMalformed)
	}
	return 0, fmt.Errorf("%w: the function returned %.200s, not a finite number", ErrMalformed, text)
}
