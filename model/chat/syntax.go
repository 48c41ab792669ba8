package chat

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// The Jinja library has no limits and no hooks, and a template is a stranger's program. So calls
// of a meter are written into its parsed tree. The tree's types are private, hence the reflection;
// rewriting the source instead would need a second parser that agrees with the library's on every input.

// syntax is a pointer to a node of the tree.
type syntax struct{ reflect.Value }

func (s syntax) kind() string { return s.Type().Elem().Name() }

func (s syntax) field(name string) reflect.Value { return writable(s.Elem().FieldByName(name)) }

func (s syntax) text(name string) string { return s.Elem().FieldByName(name).String() }

func (s syntax) child(name string) syntax { return syntax{s.field(name).Elem()} }

func writable(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func topNodes(t *jinja.Template) reflect.Value { return syntax{reflect.ValueOf(t)}.field("nodes") }

// specimen holds the types of the nodes that are added.
var specimen = func() (s struct{ output, call, name, literal reflect.Type }) {
	t, _ := jinja.Compile("{{ f(0) }}")
	output := syntax{topNodes(t).Index(0).Elem()}
	call := output.child("expression")
	s.output, s.call = output.Type().Elem(), call.Type().Elem()
	s.name, s.literal = call.child("fn").Type().Elem(), call.field("args").Index(0).Elem().Type().Elem()
	return s
}()

func newSyntax(kind reflect.Type, field string, value reflect.Value) reflect.Value {
	s := syntax{reflect.New(kind)}
	s.field(field).Set(value)
	return s.Value
}

func variable(name string) reflect.Value {
	return newSyntax(specimen.name, "name", reflect.ValueOf(name))
}

func literal(value any) reflect.Value {
	return newSyntax(specimen.literal, "val", reflect.ValueOf(jinja.FromGoValue(value)))
}

func callOf(function reflect.Value, args ...reflect.Value) syntax {
	call := syntax{newSyntax(specimen.call, "fn", function)}
	call.field("args").Set(reflect.Append(call.field("args"), args...))
	return call
}

// wrap replaces an expression by a hook's call, with the expression as the first argument.
func wrap(expression reflect.Value, hook string, more ...reflect.Value) {
	expression.Set(callOf(variable(hook), append([]reflect.Value{expression}, more...)...).Value)
}

// instrument meters a node, or all that a list or a pair holds. It returns what one pass over them costs.
func instrument(v reflect.Value, depth int) (cost int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Slice:
		for i := range v.Len() {
			cost += instrument(v.Index(i), depth)
		}
	case reflect.Struct:
		for i := 0; i < v.NumField() && v.Type() != reflect.TypeFor[jinja.Value](); i++ {
			cost += instrument(writable(v.Field(i)), depth)
		}
	case reflect.Interface:
		if depth > maxSyntaxDepth {
			panic(fmt.Errorf("it is nested more than %d levels deep", maxSyntaxDepth))
		} else if !v.IsNil() {
			node := syntax{v.Elem()}
			if node.kind() == "callNode" && node.child("expr").kind() != "callExpr" {
				panic(errors.New("a call block needs a call, as in {% call f() %}"))
			}
			content := node.kind() == "binExpr" && node.text("op") == "+" && isContent(node.child("right"))
			cost = valueCost + instrument(node.Elem(), depth+1)
			if content {
				wrap(node.field("right"), contentHook)
			}
			v.Set(metered(node, cost).Value)
		}
	}
	return cost
}

// isContent reports whether an expression is message.content or message['content'].
func isContent(s syntax) bool {
	switch {
	case s.kind() == "attrExpr" && s.text("attr") == "content":
	case s.kind() == "itemExpr" && s.child("key").kind() == "litExpr" &&
		s.child("key").field("val").Interface() == any(jinja.NewString("content")):
	default:
		return false
	}
	return s.child("obj").kind() == "nameExpr" && s.child("obj").text("name") == "message"
}

// costlyMethods are those whose work grows with the value that they belong to.
var costlyMethods = []string{
	"strip", "lstrip", "rstrip", "split", "startswith", "endswith", "replace", "upper", "lower", "title", "capitalize",
	"count", "find", "format", "pop", "insert", "items", "keys", "values", "update",
}

// metered returns the node that takes the place of s, whose children are metered already.
func metered(s syntax, cost int) syntax {
	switch s.kind() {
	case "textNode":
		s.field("text").SetString(strings.ReplaceAll(s.text("text"), filler, ""))
	case "ifNode", "setNode", "setBlockNode", "breakNode", "continueNode", "litExpr", "nameExpr", "condExpr", "listExpr":
	case "outputNode":
		operands("use", s.field("expression"))
	case "forNode":
		operands("loop", s.field("iter"))
		if filter := s.field("filterExpr"); !filter.IsNil() {
			wrap(filter, passHook, literal(cost))
		}
		fallthrough
	case "macroNode", "callNode":
		body := s.field("body")
		pass := newSyntax(specimen.output, "expression", callOf(variable(passHook), literal(""), literal(cost)).Value)
		body.Set(reflect.AppendSlice(reflect.Append(reflect.Zero(body.Type()), pass), body))
	case "filterBlockNode":
		if f := s.child("filter"); f.kind() != "nameExpr" || !slices.Contains([]string{"trim", "lower", "upper"}, f.text("name")) {
			panic(errors.New("a filter block may use only trim, lower or upper"))
		}
	case "attrExpr":
		if slices.Contains(costlyMethods, s.text("attr")) {
			operands("", s.field("obj"))
			return callOf(variable(methodHook), s.Value)
		}
	case "itemExpr":
		operands("index", s.field("obj"), s.field("key"))
	case "sliceExpr":
		use := map[bool]string{true: "slice", false: "stride"}[s.field("step").IsNil()]
		operands(use, slices.DeleteFunc([]reflect.Value{s.field("obj"), s.field("start"), s.field("stop"), s.field("step")}, reflect.Value.IsNil)...)
	case "unaryExpr":
	case "binExpr":
		if op := s.text("op"); op != "and" && op != "or" {
			operands(op, s.field("left"), s.field("right"))
		}
	case "testExpr":
		if args := s.field("args"); args.Len() > 0 {
			operands("use", s.field("expr"), args.Index(0))
			args.SetLen(1) // no test reads more
		} else if name := s.text("name"); name == "upper" || name == "lower" {
			operands("use", s.field("expr"))
		}
	case "dictExpr":
		for pairs, i := s.field("pairs"), 0; i < pairs.Len(); i++ {
			operands("use", writable(pairs.Index(i).FieldByName("key")))
		}
	case "filterExpr":
		// As a call, it also finds the filters in globals, which the library's own would hide.
		call := callOf(variable(filterPrefix+s.text("name")), s.field("expr"))
		call.field("args").Set(reflect.AppendSlice(call.field("args"), s.field("args")))
		call.field("kwargs").Set(s.field("kwargs"))
		return metered(call, cost)
	case "callExpr":
		name := "an expression"
		if f := s.child("fn"); f.kind() == "nameExpr" {
			name = f.text("name")
		} else if f.kind() == "attrExpr" {
			name = f.text("attr")
		}
		wrap(s.field("fn"), callHook, literal(name))
	default:
		panic(fmt.Errorf("the Jinja library has a new kind of node, %s", s.kind()))
	}
	return s
}

// operands has the meter see all of an operation's operands at once, just before it runs. One by one would not
// do, since computing the second could change the first. So the first's place computes them all, and the others fetch theirs.
func operands(use string, places ...reflect.Value) {
	wrap(places[0], operandsHook, append(slices.Clone(places[1:]), literal(use))...)
	for i, place := range places[1:] {
		place.Set(callOf(variable(operandHook), literal(i+1)).Value)
	}
}
