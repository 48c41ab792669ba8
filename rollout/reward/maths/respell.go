package maths

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// Control characters stand for the marks around a formula and around bold text, whichever way they were written.
const (
	mathOn, mathOff = "\x01", "\x02"
	boldOn, boldOff = "\x03", "\x04"
)

// rewrites run in order, before NFKC flattens ² and ½ into plain digits.
var rewrites = []rewrite{
	newRewrite("\x01 \x02 \x03 \x04 \r", `[\x01-\x04\r]`, ""),
	newRewrite("<<", `<<[^<>\n]*=[^<>\n]*>>`, ""), // GSM8K's calculator
	newRewrite("<", `<\|\w+\|>|</?(?:b|i|strong|em|u|p|br|code|span|mark)>`, " "),
	newRewrite("<sup>", `<sup>([^<]*)</sup>`, "^{$1}"),
	newRewrite("<sub>", `<sub>([^<]*)</sub>`, "_{$1}"),
	newRewrite("<", `(?i)<(?:final_?)?answer>`, " final answer: "),
	newRewrite("<", `</?[A-Za-z]\w+ ?/?>`, ".\n"), // any other tag ends a sentence, and is no pair of bounds
	newRewrite(`\\`, `\\\\(?:\[\d+\w\w\])?`, ` \cr `),
	newRewrite(`\$`, `\\\$`, "＄"), // NFKC narrows it again, once the other dollars are paired
	// Each pair has a pattern of its own, or one that never closes would be sought again after every match of another.
	newRewrite(`\(`, `(?s)\\\((.*?)\\\)`, mathOn+"$1"+mathOff),
	newRewrite(`\[`, `(?s)\\\[(.*?)\\\]`, mathOn+"$1"+mathOff),
	newRewrite("$$", `(?s)\$\$(.*?)\$\$`, mathOn+"$1"+mathOff),
	newRewrite("**", `(^|[^A-Za-z0-9)])\*\*(\S.*?)\*\*`, "$1"+boldOn+"$2"+boldOff),
	newRewrite("__", `\b__(\S.*?)__`, boldOn+"$1"+boldOff),
	newRewrite(". : )", `(?m)^([ \t#\x03]*)(?:[Ss]tep \d+[.:]|\d{1,2}[.)] +([\pL\x03]|[\d.,/]+$))`, "$1$2"), // the numbers of steps
	newRewrite("* • + -", `(?m)^[ \t]*[*•+-] +([^\\\s])`, "$1"),                                             // bullets
	newRewrite("⁰ ¹ ² ³ ⁴ ⁵ ⁶ ⁷ ⁸ ⁹ ⁿ", `[⁻⁺]?[⁰¹²³⁴-⁹ⁿ]+`, "^{$0}"),
	newRewrite("₀ ₁ ₂ ₃ ₄ ₅ ₆ ₇ ₈ ₉", `[₀-₉]+`, "_{$0}"),
	newRewrite("¼ ½ ¾ ⅐ ⅑ ⅒ ⅓ ⅔ ⅕ ⅖ ⅗ ⅘ ⅙ ⅚ ⅛ ⅜ ⅝ ⅞", `[¼-¾⅐-⅞]`, " $0"),
	newRewrite(`\circ degree º`, `\^ *(?:\\circ\b|\{ *\\circ *\})|\\(?:text)?degree\b|º`, "°"),
	newRewrite("st} nd} rd} th}", `\^(?:\{\\(?:text|mathrm|rm) ?\{? ?(st|nd|rd|th)\}?\}|\\text\{(st|nd|rd|th)\}|\{(st|nd|rd|th)\})`, "$1$2$3"),
	newRewrite("x", `(\d) +x +(\$?\d)`, "$1*$2"),
	newRewrite(".m .M", `(?i)\b([ap])\.m\b`, "${1}m"),
	newRewrite("egative inus", `\b(?:[Nn]egative|[Mm]inus) +(\d)`, "-$1"),
	newRewrite("times multiplied", `(\d) +(?:times|multiplied by) +(\d)`, "$1*$2"),
	newRewrite("ou oder или", `(\d,?) +(?:ou|oder|или) `, "$1 or "),
	newRewrite("quarter", `(\d) +and a quarter\b`, "$1 1/4"),
	newRewrite("half", `(\d) +and a half\b`, "$1 1/2"),
	newRewrite(`\`, `\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|rm|bf|[lL]arge|[hH]uge)\b`, ""),
	newRewrite("phantom color", `\\(?:phantom|color|textcolor) *(?:\{[^{}]*\}|-)`, ""),
	newRewrite(`\end`, `\\(?:begin|end)\{(?:align|aligned|equation|gather|gathered)\*?\}`, " "),
	newRewrite(`\end`, `\\begin\{(?:[pb]?matrix|smallmatrix|array\} *\{[lcr ]*)\}`, `\matrix `),
	newRewrite(`\end`, `\\end\{(?:[pb]?matrix|smallmatrix|array)\}`, `\endmatrix `),
	newRewrite(`\mathbb ℝ real`, `\\mathbb *(?:\{R\}|R)|ℝ|[Aa]ll real numbers`, `(-∞,∞)`),
	newRewrite("!=", `(^|[^\d)}])!=`, "$1≠"),
}

type rewrite struct {
	// needs are texts of which one is in every match. Looking for them is far quicker than the pattern.
	needs   []string
	pattern *regexp.Regexp
	with    string
}

func newRewrite(needs, pattern, with string) rewrite {
	return rewrite{strings.Split(needs, " "), regexp.MustCompile(pattern), with}
}

// respellings run after NFKC. A separator of thousands becomes a space.
var respellings = strings.NewReplacer(
	"−", "-", "–", "-", "⁄", "/", "’", "'", "。", ". ", "、", ", ", "`", "", `"`, " ", "“", " ", "”", " ",
	"{,}", " ", `,\!`, " ", `\!`, "", `\,`, " ", `\;`, " ", `\:`, " ", `\ `, " ", "~", " ", `\%`, "%",
	"->", "→", "=>", "→", "<=", "≤", ">=", "≥", "+/-", "±", "**", "^",
	"答案是", " answer is ", "答案为", " answer is ", "答案", " answer ", "或者", " or ", "还是", " or ", "或", " or ", "または", " or ", "또는", " or ", "不是", " not ",
	"万", " 万 ", "亿", " 亿 ",
)

// plainWord is a word that is not the name of a command or the start of its argument.
var plainWord = regexp.MustCompile(`(?:^|[^\\{A-Za-z])[A-Za-z]{3}`)

// respell gives one spelling to what LaTeX, Markdown and Unicode spell in many ways.
func respell(text string) string {
	text = strings.ReplaceAll(text, "，", ", ") // the full-width comma parts clauses, not thousands
	for _, r := range rewrites {
		if slices.ContainsFunc(r.needs, func(part string) bool { return strings.Contains(text, part) }) {
			text = r.pattern.ReplaceAllString(text, r.with)
		}
	}
	return respellings.Replace(norm.NFKC.String(pairDollars(text)))
}

// pairDollars marks the formulas between dollar signs, and leaves the signs of prices.
func pairDollars(text string) string {
	var b strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		if b.WriteString(before); !found {
			return b.String()
		}
		inside, after, closed := strings.Cut(rest, "$")
		prose := strings.Contains(inside, "\n") || plainWord.MatchString(inside) && strings.Contains(inside, " ") && !strings.Contains(inside, `\`)
		if closed && !prose && !startsWithDigit(after) {
			b.WriteString(mathOn + inside + mathOff)
			text = after
		} else {
			b.WriteString("$")
			text = rest
		}
	}
}

func startsWithDigit(text string) bool { return text != "" && isDigit(text[0]) }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
