package reward

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	// respell gives each sign and separator one spelling.
	respell = strings.NewReplacer("−", "-", "–", "-", "{,}", ",", `,\!`, ",", `\$`, "$", `\dfrac`, `\frac`, `\tfrac`, `\frac`)

	currency     = regexp.MustCompile(`\p{Sc}`)
	separator    = regexp.MustCompile(`\\,|[,'’\x{a0}\x{2009}\x{202f}]`)
	digitGroups  = regexp.MustCompile(`\d+(?:(?:` + separator.String() + `)\d+)+`)
	thousands    = regexp.MustCompile(`^[1-9]\d{0,2}(?:(?:` + separator.String() + `)\d{3})+$`)
	latexFrac    = regexp.MustCompile(`\\frac\s*(?:\{\s*(-?[\d.]+)\s*\}|(\d))\s*(?:\{\s*([\d.]+)\s*\}|(\d))`)
	unitExponent = regexp.MustCompile(`(\pL\}?)\^\{?-?\d\}?`)

	// numeral has the groups sign, whole part, numerator and denominator; or sign and decimal.
	numeral = regexp.MustCompile(`(-?)(?:(?:(\d+) +)?(\d*\.?\d+)/(\d*\.?\d+)|(\d*\.?\d+(?:[eE][-+]?\d{1,3}\b)?))`)
	// marked needs the number right after the mark, which is also Markdown's fourth heading.
	marked     = regexp.MustCompile(`####[\s*:]*(?i:(?:the )?(?:final )?answer(?: is)?[\s*:]*)?(?:\\[(\[]\s*)?(` + numeral.String() + `)`)
	heading    = regexp.MustCompile(`(?m)^####( +\**\d+[.)] +\S.*\n)`)
	irrational = regexp.MustCompile(`\\(?:sqrt|pi|frac|log|ln|sin|cos|tan)|[√π]`)
	// oneFigure is an answer that is a single figure, however it is punctuated.
	oneFigure = regexp.MustCompile(`^\D*\d+(?:[,.:/'’\pZ-]\d+)+\D*$`)
	// ledgerNegative is (3) or 3-, which an accountant reads as -3.
	ledgerNegative = regexp.MustCompile(`^\s*(?:\([\d.]+\)|[\d.]+-)\s*$`)
)

// rightNumber reports whether the reply's final number is the answer. cut says that the reply ran out of tokens.
func rightNumber(reply string, cut bool, answer string, tolerance float64) bool {
	if _, boxed := lastBox(reply); cut && !boxed {
		return false
	}
	return sameNumber(reply, answer, tolerance)
}

func sameNumber(reply, answer string, tolerance float64) bool {
	got, want := findNumber(reply), findNumber(answer)
	if got == nil || want == nil {
		return false
	}
	// The tolerance as it was typed: the float nearest to 0.3 is a little less.
	limit, _ := new(big.Rat).SetString(strconv.FormatFloat(tolerance, 'g', -1, 64))
	return got.Abs(got.Sub(got, want)).Cmp(limit) <= 0
}

// checkNumber refuses an answer with no number, or one such as "6,50" that would be misread.
func checkNumber(answer string) error {
	if findNumber(answer) == nil {
		return fmt.Errorf("the answer %.60q has no number", answer)
	}
	answer = strings.TrimSpace(afterLast(answer, "####"))
	if figure := plainNumbers(answer); oneFigure.MatchString(figure) && len(numbersIn(figure)) > 1 || ledgerNegative.MatchString(figure) {
		return fmt.Errorf("the answer %.60q is not one plain number; write it like 1234.5 or -1,234.5", answer)
	}
	return nil
}

// findNumber returns the number in the last \boxed{}, else the one after the
// last ####, else the last one. It returns nil if there is none.
func findNumber(text string) *big.Rat {
	text = plainNumbers(text)
	if box, ok := lastBox(text); ok {
		// A box is the final word: one that holds a formula or a choice of numbers has no number.
		box = afterLast(box, "=")
		if numbers := numbersIn(box); len(numbers) == 1 && !irrational.MatchString(box) {
			return numbers[0]
		}
		return nil
	}
	if figure := lastMatch(marked, heading.ReplaceAllString(text, "$1")); figure != "" {
		text = figure
	}
	if numbers := numbersIn(text); len(numbers) > 0 {
		return numbers[len(numbers)-1]
	}
	return nil
}

// plainNumbers drops currency signs, thousands separators and the exponents of units, and turns \frac{a}{b} into a/b.
func plainNumbers(text string) string {
	text = strings.Map(narrowDigit, text)
	text = currency.ReplaceAllString(respell.Replace(text), "")
	text = digitGroups.ReplaceAllStringFunc(text, func(groups string) string {
		if thousands.MatchString(groups) {
			return separator.ReplaceAllString(groups, "")
		}
		return groups
	})
	text = unitExponent.ReplaceAllStringFunc(text, func(unit string) string {
		base, exponent, _ := strings.Cut(unit, "^")
		if !strings.HasPrefix(exponent, "{") && strings.HasSuffix(exponent, "}") {
			return base + "}" // that brace closes something else
		}
		return base
	})
	// The space keeps 2\frac{1}{2} a mixed number, and must not part a sign from its fraction.
	const fraction = "\x00"
	text = latexFrac.ReplaceAllString(text, fraction+"${1}${2}/${3}${4}")
	return strings.NewReplacer("-"+fraction+"-", " ", "-"+fraction, "-", fraction, " ").Replace(text)
}

// narrowDigit turns full-width digits, with their sign, point and slash, into
// ASCII. The full-width comma stays, since it parts clauses and not thousands.
func narrowDigit(r rune) rune {
	if '－' <= r && r <= '９' {
		return r - '０' + '0'
	}
	return r
}

// lastBox returns the content of the last \boxed{} that closes.
func lastBox(text string) (content string, ok bool) {
	var open []int // where each unclosed brace's content starts
	for i := range len(text) {
		if text[i] == '{' {
			open = append(open, i+1)
		} else if text[i] == '}' && len(open) > 0 {
			start := open[len(open)-1]
			open = open[:len(open)-1]
			if strings.HasSuffix(strings.TrimRight(text[:start-1], " "), `\boxed`) {
				content, ok = text[start:i], true
			}
		}
	}
	return content, ok
}

// numbersIn returns the numbers of a plain text, in order. A division by zero is nil.
func numbersIn(text string) (numbers []*big.Rat) {
	for _, at := range numeral.FindAllStringSubmatchIndex(text, -1) {
		group := func(i int) string {
			if at[2*i] < 0 {
				return ""
			}
			return text[at[2*i]:at[2*i+1]]
		}
		// After a word or a number, "-" is a hyphen or a subtraction, and "." ends a sentence.
		before, _ := utf8.DecodeLastRuneInString(text[:at[0]])
		attached := unicode.In(before, unicode.Latin, unicode.Digit) || before == ')'
		negative, decimal := group(1) != "" && !attached, group(5)
		if group(1) == "" && (attached || before == '.') {
			decimal = strings.TrimPrefix(decimal, ".")
		}
		n := parseDecimal(decimal)
		if decimal == "" {
			n = parseFraction(group(2), group(3), group(4))
		}
		if n != nil && negative {
			n.Neg(n)
		}
		numbers = append(numbers, n)
	}
	return numbers
}

func parseDecimal(text string) *big.Rat {
	n, _ := new(big.Rat).SetString(text)
	return n
}

// parseFraction adds the whole part only to a proper fraction, as in 2 1/2.
func parseFraction(whole, numerator, denominator string) *big.Rat {
	n, d := parseDecimal(numerator), parseDecimal(denominator)
	if n == nil || d == nil || d.Sign() == 0 {
		return nil
	}
	proper := n.Cmp(d) < 0
	n.Quo(n, d)
	if w := parseDecimal(whole); w != nil && proper {
		n.Add(n, w)
	}
	return n
}
