package chat

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Limits of a chat template. docs/limits.md states them.
const (
	maxTemplateBytes    = 256 << 10
	maxTemplateBrackets = 10_000 // the library's parser recurses on each
	maxSyntaxDepth      = 500
	maxCallDepth        = 100
	maxValueDepth       = 1000

	// Work is counted in bytes read or made, and so bounds both time and memory.
	baseWork  = 128 << 20
	maxWork   = 1 << 30
	valueCost = 32
)

// The hooks are variables whose names no statement of a template can assign to.
const (
	passHook     = "=(,pass"
	callHook     = "=(,call"
	methodHook   = "=(,method"
	operandsHook = "=(,operands"
	operandHook  = "=(,operand"
	contentHook  = "=(,content"
)

// A meter charges one rendering for each operation, before it runs. It ends
// the rendering by a panic, because the library ignores some errors.
type meter struct {
	left     float64 // which cannot overflow
	depth    int
	operands []jinja.Value
}

var errTooMuchWork = errors.New("it takes more time or memory than a chat template may")

func (m *meter) charge(work float64) {
	if m.left -= work; !(m.left >= 0) {
		panic(errTooMuchWork)
	}
}

// weigh charges for going through all of the values, as printing or comparing them does.
func (m *meter) weigh(values ...jinja.Value) float64 {
	before := m.left
	for _, v := range values {
		m.weighAt(v, 0)
	}
	return before - m.left
}

func (m *meter) weighAt(v jinja.Value, depth int) {
	if depth > maxValueDepth {
		panic(fmt.Errorf("a value holds itself, or is nested more than %d levels deep", maxValueDepth))
	}
	copies := 1 + float64(depth)/8 // each level copies the text of those inside it
	m.charge(copies * (valueCost + length(v)))
	switch {
	case v.IsList():
		for _, item := range v.AsList().Items {
			m.weighAt(item, depth+1)
		}
	case v.IsDict():
		for key, item := range v.AsDict().Data {
			m.charge(copies * float64(len(key)))
			m.weighAt(item, depth+1)
		}
	}
}

// length counts a string's bytes, or the items of a list or a dict.
func length(v jinja.Value) float64 {
	switch {
	case v.IsString():
		return float64(len(v.AsString()))
	case v.IsList():
		return float64(v.AsList().Len())
	case v.IsDict():
		return float64(v.AsDict().Len())
	case v.IsCallable():
		return float64(len(v.AsCallable().Name))
	}
	return 0
}

// shallow is the size of a value without what its items hold.
func shallow(v jinja.Value) float64 {
	if v.IsString() {
		return length(v)
	}
	return valueCost * length(v)
}

// magnitude adds up values that are used as counts.
func magnitude(values ...jinja.Value) (sum float64) {
	for _, v := range values {
		switch {
		case v.IsInt():
			sum += math.Abs(float64(v.AsInt()))
		case v.IsFloat():
			sum += math.Abs(v.AsFloat())
		case v.IsString(): // which the library would read as a number
			panic(errors.New("it uses text as a number"))
		}
	}
	return sum
}

// occurrences bounds how often one value's text is found in another's.
func occurrences(text, part jinja.Value, size float64) float64 {
	if text.IsString() && part.IsString() {
		return float64(strings.Count(text.AsString(), part.AsString()))
	}
	return size
}

func (m *meter) hooks() map[string]jinja.Value {
	hook := func(f func(args []jinja.Value) jinja.Value) jinja.Value {
		return jinja.NewCallable("hook", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) { return f(args), nil })
	}
	return map[string]jinja.Value{
		passHook: hook(func(args []jinja.Value) jinja.Value {
			m.charge(float64(args[1].AsInt()))
			return args[0]
		}),
		operandsHook: hook(func(args []jinja.Value) jinja.Value {
			m.operands = args[:len(args)-1]
			m.chargeOperation(args[len(args)-1].AsString(), m.operands)
			return args[0]
		}),
		operandHook: hook(func(args []jinja.Value) jinja.Value { return m.operands[args[0].AsInt()] }),
		callHook:    hook(func(args []jinja.Value) jinja.Value { return m.guard(args[0], args[1].AsString()) }),
		methodHook:  hook(func(args []jinja.Value) jinja.Value { return m.bind(m.operands[0], args[0]) }),
		contentHook: hook(func(args []jinja.Value) jinja.Value {
			if !args[0].IsString() { // where Python fails, the library would print it
				panic(errors.New("a message's content must be a string"))
			}
			return args[0]
		}),
	}
}

func (m *meter) chargeOperation(use string, operands []jinja.Value) {
	first, rest := operands[0], operands[1:]
	switch use {
	case "":
	case "loop":
		m.charge(2 * valueCost * length(first))
	case "index":
		if m.weigh(rest...); first.IsString() {
			m.charge(4 * length(first)) // it is read as runes
		}
	case "stride":
		m.charge(valueCost * magnitude(rest...))
		fallthrough
	case "slice":
		m.charge(4*shallow(first) + m.weigh(rest...))
	case "*":
		if m.weigh(operands...); first.IsString() {
			m.charge(length(first) * magnitude(rest...))
		}
	case "in", "not in":
		if m.weigh(first); !rest[0].IsDict() {
			m.weigh(rest...)
		}
	default:
		m.weigh(operands...)
	}
}

// guard returns a function that charges for its calls.
func (m *meter) guard(f jinja.Value, name string) jinja.Value {
	if filter, ok := strings.CutPrefix(name, filterPrefix); ok && !f.IsCallable() {
		panic(fmt.Errorf("unknown filter %q", filter))
	} else if !f.IsCallable() {
		panic(fmt.Errorf("%s is not callable", name))
	}
	return m.charging(f.AsCallable())
}

// bind is guard for a method, which works on owner. An attribute may also be a dict's own value.
func (m *meter) bind(owner, attribute jinja.Value) jinja.Value {
	if !attribute.IsCallable() || owner.IsDict() && !strings.HasPrefix(attribute.AsCallable().Name, "dict.") {
		return attribute
	}
	return m.charging(attribute.AsCallable(), owner)
}

func (m *meter) charging(f *jinja.Callable, owner ...jinja.Value) jinja.Value {
	return jinja.NewCallable("method", func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
		if m.depth++; m.depth > maxCallDepth {
			panic(fmt.Errorf("its macros call each other more than %d levels deep", maxCallDepth))
		}
		all := append(owner[:len(owner):len(owner)], args...)
		for _, v := range named {
			all = append(all, v)
		}
		if len(all) > 0 {
			m.chargeCall(f.Name, all[0], all[1:], len(named) > 0)
		}
		result, err := f.Fn(args, named)
		if m.depth--; result.IsString() {
			m.charge(length(result))
		}
		return result, err
	})
}

// chargeCall knows the functions whose result or work can be much larger than their arguments.
func (m *meter) chargeCall(name string, first jinja.Value, rest []jinja.Value, named bool) {
	switch name {
	case "default", "d", "first", "last", "namespace", "dict", "list.append", "method":
		m.charge(2 * valueCost)
		return
	case "length", "count", "list.pop", "list.insert":
		m.charge(length(first) + m.weigh(rest[:min(len(rest), 1)]...))
		return
	}
	size, restSize := m.weigh(first), m.weigh(rest...)
	switch name {
	case "range":
		m.charge(4 * valueCost * magnitude(append(rest, first)...))
	case "list", "fromjson", "from_json", "title", "capitalize", "reverse", "str.title", "str.capitalize", "wordcount", "strftime_now":
		m.charge(2 * valueCost * length(first))
	case "str.split":
		if len(rest) > 0 && !named {
			size = occurrences(first, rest[0], size)
		}
		m.charge(2 * valueCost * size)
	case "replace", "str.replace":
		if len(rest) > 0 && !named {
			size = occurrences(first, rest[0], size)
		}
		m.charge(size * restSize)
	case "indent":
		m.charge((1 + occurrences(first, jinja.NewString("\n"), size)) * (valueCost + magnitude(rest...)))
	case "tojson":
		m.charge(size / valueCost * restSize)
		for _, option := range rest {
			m.charge(size * magnitude(option))
		}
	case "str.format": // each argument is put into the result of those before it
		brace := jinja.NewString("{")
		for places := occurrences(first, brace, size); len(rest) > 0; rest = rest[1:] {
			argument := m.weigh(rest[0])
			size += places * argument
			places *= 1 + occurrences(rest[0], brace, argument)
			m.charge(2 * size)
		}
	case "trim", "str.strip", "str.lstrip", "str.rstrip":
		m.charge(size * restSize / valueCost)
	case "sort", "min", "max":
		m.charge(length(first) * size)
	case "join", "map", "select", "reject", "selectattr", "rejectattr":
		m.charge(length(first) * restSize)
	}
}
