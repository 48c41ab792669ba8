package tool

import (
	"fmt"
	"go/constant"
	"go/token"
	"go/types"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCalculator(t *testing.T) {
	for expression, want := range map[string]string{
		"0.1 + 0.2": "0.3", "1/3*3": "1", "2/3": "0.666666666666667", "-2^2": "-4", "2**3**2": "512", "2^-2": "0.25",
		"2^100": "1267650600228229401496703205376", "-7 // 2": "-4", "-7 % 3": "2", "010 + 1": "11", "6 × 7 − 2": "40",
		"sqrt(2)^2": "2", "log(8, 2)": "3", "round(2.5)": "3", "round(1.005, 2)": "1.01", "round(1250, -2)": "1300",
		"max(1, 5, 2) + ceil(-1.5)": "4", "math.cos(PI)": "-1", "1e3 + .5": "1000.5", "exp(100)": "2.68811714181614e+43",
	} {
		got, err := calculate(expression)
		require.NoError(t, err, expression)
		require.Equal(t, want, got, expression)
	}
	for expression, want := range map[string]string{
		"": "incomplete", "(1": "incomplete", "1,000 + 1": `unexpected ","`, "2 3": `unexpected "3"`, "x + 1": `unexpected "x"`,
		"1 % 0": "zero", "0^-1": "zero", "sqrt(-1)": "not a real", "9^9^9": "too large", "1e99999999": "too large",
		"sqrt(1, 2)": "2 arguments", strings.Repeat("(", 1e4): "too long",
	} {
		_, err := calculate(expression)
		require.ErrorContains(t, err, want, expression)
	}
}

func TestCalculatorAgreesWithGoConstants(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var expression func(depth int) string
	expression = func(depth int) string {
		if depth == 0 {
			return fmt.Sprintf("%d.%d", random.IntN(99)+1, random.IntN(10))
		}
		form := []string{"%s %c %s", "(%s %c %s)", "-(%s) %c %s"}[random.IntN(3)]
		return fmt.Sprintf(form, expression(depth-1), "+-*/"[random.IntN(4)], expression(random.IntN(depth)))
	}
	for range 300 {
		text := expression(4)
		oracle, err := types.Eval(token.NewFileSet(), nil, token.NoPos, text)
		require.NoError(t, err)
		want, _ := constant.Float64Val(oracle.Value)
		printed, err := calculate(text)
		require.NoError(t, err)
		got, err := strconv.ParseFloat(printed, 64)
		require.NoError(t, err)
		require.InEpsilon(t, want, got, 1e-14, text)
	}
}

func TestCalculatorSurvivesAnyTokens(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	tokens := strings.Fields("0 1 9e99 1e-999 . - ^ // % ( ) , round( log( max( e é \xff")
	for range 20_000 {
		var text string
		for range random.IntN(9) {
			text += tokens[random.IntN(len(tokens))]
		}
		result, err := calculate(text)
		require.NotEqual(t, result == "", err == nil, text)
	}
}
