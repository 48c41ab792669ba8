package tool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func (set *Set) addCalculator(spec Spec) error {
	const description = "Evaluate arithmetic, such as (2 + 3.5) * 4^2 or sqrt(10)."
	return set.addText(spec, description, "expression", func(_ context.Context, _ *Session, expression string) (string, error) {
		result, err := calculate(expression)
		if err != nil {
			return mistake("%v", err)
		}
		return result, nil
	})
}

// These bound the time that any expression takes.
const (
	maxExpression = 2000
	maxBits       = 8192
)

var (
	calculatorToken = regexp.MustCompile(`(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[a-z]\w*|\*\*|//|\S`)
	spellings       = strings.NewReplacer("×", "*", "÷", "/", "−", "-", "π", "pi", "math.", "")
	errTooLarge     = errors.New("the number is too large")
	errZero         = errors.New("division by zero")
	one             = big.NewRat(1, 1)
)

// calculate follows Python's precedence, with ^ as a power. It works in exact fractions, so 0.1 + 0.2 is 0.3.
func calculate(expression string) (string, error) {
	if len(expression) > maxExpression {
		return "", errors.New("the expression is too long")
	}
	p := parser{tokens: calculatorToken.FindAllString(spellings.Replace(strings.ToLower(expression)), -1)}
	x := p.sum()
	if len(p.tokens) > 0 {
		p.unexpected()
	}
	if p.err != nil {
		return "", p.err
	}
	if x.IsInt() && !p.rounded {
		return x.RatString(), nil
	}
	return new(big.Float).SetPrec(128).SetRat(x).Text('g', 15), nil
}

// parser evaluates as it reads. At its first error it drops the tokens that are left, and values no longer matter.
type parser struct {
	tokens  []string
	rounded bool // a value has been through a float
	err     error
}

func (p *parser) fail(err error) *big.Rat {
	if p.err == nil {
		p.err, p.tokens = err, nil
	}
	return one
}

func (p *parser) unexpected() *big.Rat {
	if len(p.tokens) == 0 {
		return p.fail(errors.New("the expression is incomplete"))
	}
	return p.fail(fmt.Errorf("unexpected %q; use numbers, + - * / // %% ^ ( ), pi, e, and the functions abs, ceil, floor, max, min, round, %s",
		p.tokens[0], strings.Join(slices.Sorted(maps.Keys(floatFunctions)), ", ")))
}

// take consumes and returns the next token if it is one of these.
func (p *parser) take(these ...string) string {
	if len(p.tokens) == 0 || !slices.Contains(these, p.tokens[0]) {
		return ""
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

func (p *parser) chain(operand func() *big.Rat, operators ...string) *big.Rat {
	x := operand()
	for operator := p.take(operators...); operator != ""; operator = p.take(operators...) {
		x = p.bounded(p.apply(operator, x, operand()))
	}
	return x
}

func (p *parser) sum() *big.Rat     { return p.chain(p.product, "+", "-") }
func (p *parser) product() *big.Rat { return p.chain(p.signed, "*", "/", "//", "%") }

func (p *parser) signed() *big.Rat {
	switch p.take("+", "-") {
	case "+":
		return p.signed()
	case "-":
		return new(big.Rat).Neg(p.signed())
	}
	x := p.atom()
	if p.take("^", "**") != "" {
		return p.bounded(p.power(x, p.signed()))
	}
	return x
}

func (p *parser) atom() *big.Rat {
	switch {
	case len(p.tokens) == 0:
		return p.unexpected()
	case p.take("(") != "":
		x := p.sum()
		if p.take(")") == "" {
			return p.unexpected()
		}
		return x
	case p.take("pi") != "":
		return p.fromFloat(math.Pi)
	case p.take("e") != "":
		return p.fromFloat(math.E)
	}
	token := p.tokens[0]
	if floatFunctions[token] != nil || exactFunctions[token] != nil {
		return p.function(p.take(token))
	}
	if strings.ContainsAny(token[:1], "0123456789.") && hugeExponent.MatchString(token) {
		return p.fail(errTooLarge)
	}
	if x, ok := new(big.Rat).SetString(token); ok {
		p.take(token)
		return p.bounded(x)
	}
	return p.unexpected()
}

var floatFunctions = map[string]func(float64) float64{
	"sqrt": math.Sqrt, "exp": math.Exp, "ln": math.Log, "log": math.Log, "log2": math.Log2, "log10": math.Log10,
	"sin": math.Sin, "cos": math.Cos, "tan": math.Tan, "asin": math.Asin, "acos": math.Acos, "atan": math.Atan,
}

var exactFunctions = map[string]func([]*big.Rat) *big.Rat{
	"min":   func(x []*big.Rat) *big.Rat { return slices.MinFunc(x, (*big.Rat).Cmp) },
	"max":   func(x []*big.Rat) *big.Rat { return slices.MaxFunc(x, (*big.Rat).Cmp) },
	"abs":   func(x []*big.Rat) *big.Rat { return new(big.Rat).Abs(x[0]) },
	"floor": func(x []*big.Rat) *big.Rat { return floor(x[0]) },
	"ceil":  func(x []*big.Rat) *big.Rat { return new(big.Rat).Neg(floor(new(big.Rat).Neg(x[0]))) },
	"round": func(x []*big.Rat) *big.Rat { // halves go away from zero, as at school
		rounded, _ := new(big.Rat).SetString(x[0].FloatString(0))
		return rounded
	},
}

func (p *parser) function(name string) *big.Rat {
	if p.take("(") == "" {
		return p.unexpected()
	}
	x := []*big.Rat{p.sum()}
	for p.take(",") != "" {
		x = append(x, p.sum())
	}
	switch {
	case p.take(")") == "":
		return p.unexpected()
	case name == "round" && len(x) == 2 && x[1].IsInt():
		scale := p.power(big.NewRat(10, 1), x[1])
		return p.apply("/", exactFunctions[name]([]*big.Rat{p.apply("*", x[0], scale)}), scale)
	case name == "log" && len(x) == 2:
		return p.fromFloat(math.Log(p.toFloat(x[0])) / math.Log(p.toFloat(x[1])))
	case len(x) > 1 && name != "min" && name != "max":
		return p.fail(fmt.Errorf("%s cannot take these %d arguments", name, len(x)))
	case exactFunctions[name] != nil:
		return exactFunctions[name](x)
	}
	return p.fromFloat(floatFunctions[name](p.toFloat(x[0])))
}

func (p *parser) apply(operator string, x, y *big.Rat) *big.Rat {
	z := new(big.Rat)
	switch {
	case operator == "+":
		return z.Add(x, y)
	case operator == "-":
		return z.Sub(x, y)
	case operator == "*":
		return z.Mul(x, y)
	case y.Sign() == 0:
		return p.fail(errZero)
	case operator == "/":
		return z.Quo(x, y)
	case operator == "//":
		return floor(z.Quo(x, y))
	}
	return z.Sub(x, z.Mul(y, floor(z.Quo(x, y))))
}

// power is exact where the result fits, so that 1.0001^100000 still has an answer.
func (p *parser) power(x, y *big.Rat) *big.Rat {
	if x.Sign() == 0 && y.Sign() < 0 {
		return p.fail(errZero)
	}
	if !y.IsInt() || math.Abs(p.toFloat(y))*float64(bits(x)) > maxBits {
		return p.fromFloat(math.Pow(p.toFloat(x), p.toFloat(y)))
	}
	n := new(big.Int).Abs(y.Num())
	z := new(big.Rat).SetFrac(new(big.Int).Exp(x.Num(), n, nil), new(big.Int).Exp(x.Denom(), n, nil))
	if y.Sign() < 0 {
		return z.Inv(z)
	}
	return z
}

func (p *parser) bounded(x *big.Rat) *big.Rat {
	if bits(x) > maxBits {
		return p.fromFloat(p.toFloat(x))
	}
	return x
}

func (p *parser) toFloat(x *big.Rat) float64 {
	f, _ := x.Float64()
	if math.IsInf(f, 0) {
		p.fail(errTooLarge)
	}
	return f
}

func (p *parser) fromFloat(f float64) *big.Rat {
	p.rounded = true
	if math.IsNaN(f) {
		return p.fail(errors.New("the result is not a real number"))
	} else if math.IsInf(f, 0) {
		return p.fail(errors.New("the result is infinite or too large"))
	}
	x, _ := new(big.Rat).SetString(strconv.FormatFloat(f, 'g', -1, 64))
	return x
}

func floor(x *big.Rat) *big.Rat { return new(big.Rat).SetInt(new(big.Int).Div(x.Num(), x.Denom())) }

func bits(x *big.Rat) int { return max(x.Num().BitLen(), x.Denom().BitLen()) }
