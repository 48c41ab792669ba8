package maths

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	commandAt   = regexp.MustCompile(`^(?:\\[A-Za-z]+|\\[{}]|####)`)
	lettersAt   = regexp.MustCompile(`^\p{Latin}+(?:'[a-z]+)?`)
	scriptAt    = regexp.MustCompile(`^[^\PL\p{Latin}](?:[^\PL\p{Latin}]|\pM)*`)
	decimalAt   = regexp.MustCompile(`^(?:\d*\.\d+|\d+)(?:[eE][-+]?\d{1,3}\b)?`)
	thousandsAt = regexp.MustCompile(`^[1-9]\d{0,2}(?:(?:,\d{3})+|(?:'\d{3})+|(?: {1,2}\d{3})+)(?:\.\d+)?`)
	argumentAt  = regexp.MustCompile(`^(?: ?[(\d{^_\\]| [a-z]\b)`)
	nextWordAt  = regexp.MustCompile(`^ (?:[A-Za-z]{2,}|[$\d])`)

	unseparated = strings.NewReplacer(",", "", "'", "", " ", "")

	// synonyms give each operator one name.
	synonyms = map[string]string{
		`\dfrac`: `\frac`, `\tfrac`: `\frac`, `\cfrac`: `\frac`, `\dbinom`: `\binom`, `\tbinom`: `\binom`, `\fbox`: `\boxed`, `\framebox`: `\boxed`,
		`\cdot`: "*", `\times`: "*", "×": "*", "·": "*", "⋅": "*", `\div`: "/", "÷": "/", `\pm`: "±", "√": `\sqrt`, `\bar`: `\overline`,
		`\le`: "≤", `\leq`: "≤", `\leqslant`: "≤", `\ge`: "≥", `\geq`: "≥", `\geqslant`: "≥", `\lt`: "<", `\gt`: ">", `\ne`: "≠", `\neq`: "≠",
		`\approx`: "≈", `\in`: "∈", `\cup`: "∪", `\infty`: "∞", `\emptyset`: "∅", `\varnothing`: "∅", `\colon`: ":",
		`\lbrace`: `\{`, `\rbrace`: `\}`, `\lbrack`: "[", `\rbrack`: "]", `\langle`: "(", `\rangle`: ")", "⟨": "(", "⟩": ")",
		`\lvert`: "|", `\rvert`: "|", `\vert`: "|", `\mid`: "|", "⌊": `\lfloor`, "⌋": `\rfloor`, "⌈": `\lceil`, "⌉": `\rceil`,
		`\asin`: `\arcsin`, `\acos`: `\arccos`, `\atan`: `\arctan`, `\pounds`: "£", `\euro`: "€",
	}
	// constants may be written as plain words.
	constants = map[string]string{"pi": "π", "inf": "∞", "infinity": "∞", "oo": "∞"}
	greek     = map[string]string{
		`\alpha`: "α", `\beta`: "β", `\gamma`: "γ", `\delta`: "δ", `\epsilon`: "ε", `\varepsilon`: "ε", `\eta`: "η", `\theta`: "θ",
		`\kappa`: "κ", `\lambda`: "λ", `\mu`: "μ", `\nu`: "ν", `\xi`: "ξ", `\pi`: "π", `\rho`: "ρ", `\sigma`: "σ", `\tau`: "τ",
		`\phi`: "φ", `\varphi`: "φ", `\chi`: "χ", `\psi`: "ψ", `\omega`: "ω", `\Delta`: "Δ", `\Omega`: "Ω", `\ell`: "l", `\hbar`: "ħ",
	}

	textCommands  = setOf(`\text \textrm \textnormal \textup \textit \texttt \textbf \mbox \hbox \mathrm \operatorname`)
	styleCommands = setOf(`\mathbf \mathit \mathsf \boldsymbol \bm \underline`)
	// shortWords are those of English, and a few that often follow a number in other languages.
	shortWords = setOf("am an as at be by do go he if in is it me my no of on or so to up us vs we da de di du el en et im la zu")
)

const alphabet = "abcdefghijklmnopqrstuvwxyz"

// scope is what holds inside a pair of braces.
type scope struct {
	text, math bool
	// hidden braces only set a style, and give no tokens.
	hidden bool
}

type lexer struct {
	text   string
	at     int
	tokens tokens
	scopes []scope
	// next has the flags of the next token.
	next token
	// brackets counts those that are open. Inside them a comma parts items, and not thousands.
	brackets int
}

// lex splits prose and the formulas in it into tokens. With math, all of the text is a formula.
func lex(text string, math bool) tokens {
	if math {
		text = `\relax ` + text // so that a sign at the start is not a bullet
	}
	l := lexer{text: respell(text), scopes: []scope{{math: math}}}
	for l.at < len(l.text) {
		l.at += l.step(l.text[l.at:])
	}
	return l.tokens
}

// step reads what rest starts with, and returns its length.
func (l *lexer) step(rest string) int {
	r, size := utf8.DecodeRuneInString(rest)
	switch char := rest[:size]; {
	case char == mathOn || char == mathOff:
		l.next.math = char == mathOn
	case char == boldOn || char == boldOff:
		l.next.bold = char == boldOn
	case unicode.IsSpace(r) && (r != '\n' || l.inMath() || l.scope().text):
		l.next.spaced = true
	case isDigit(rest[0]) || r == '.' && startsWithDigit(rest[1:]) && !l.endsSentence():
		return l.numeral(rest)
	case unicode.Is(unicode.Latin, r) && lettersAt.MatchString(rest):
		return l.letters(rest)
	case unicode.Is(unicode.Greek, r):
		l.emit(letter, char)
	case unicode.IsLetter(r):
		script := cmp.Or(scriptAt.FindString(rest), char)
		l.emit(word, script)
		return len(script)
	case r == '\\' || r == '#':
		return l.command(rest)
	default:
		l.symbol(char)
	}
	return size
}

func (l *lexer) scope() scope      { return l.scopes[len(l.scopes)-1] }
func (l *lexer) inMath() bool      { return l.next.math || l.scope().math }
func (l *lexer) last() token       { return l.tokens.at(len(l.tokens) - 1) }
func (l *lexer) beforeLast() token { return l.tokens.at(len(l.tokens) - 2) }

// endsSentence tells the point of "done.18" from that of ".18".
func (l *lexer) endsSentence() bool {
	last := l.last()
	return !l.next.spaced && (last.is(".", ")") || last.isLatin())
}

func (l *lexer) emit(k kind, text string) {
	t := newToken(k, text)
	t.spaced, t.math, t.bold = l.next.spaced, l.inMath(), l.next.bold
	switch {
	case t.is("(", "[", `\{`):
		l.brackets++
	case t.is(")", "]", `\}`):
		l.brackets = max(0, l.brackets-1)
	case k == word || t.is("\n", `\boxed`):
		l.brackets = 0
	}
	l.tokens, l.next.spaced = append(l.tokens, t), false
}

func (l *lexer) symbol(text string) {
	switch inner := l.scope(); {
	case text == "{" && l.last().is(`\boxed`):
		l.scopes = append(l.scopes, scope{math: true})
	case text == "{":
		l.scopes = append(l.scopes, scope{text: inner.text, math: inner.math})
	case text == "}" && len(l.scopes) > 1:
		if !inner.hidden {
			l.emit(symbol, text)
		}
		l.scopes = l.scopes[:len(l.scopes)-1]
		return
	}
	l.emit(symbol, cmp.Or(synonyms[text], text))
}

func (l *lexer) command(rest string) int {
	name := cmp.Or(commandAt.FindString(rest), rest[:1])
	switch after := strings.TrimLeft(rest[len(name):], " "); {
	case (textCommands[name] || styleCommands[name]) && strings.HasPrefix(after, "{"):
		l.scopes = append(l.scopes, scope{text: textCommands[name], math: l.scope().math, hidden: true})
		l.next.spaced = l.next.spaced || textCommands[name]
		return len(rest) - len(after) + 1
	case greek[name] != "":
		l.emit(letter, greek[name])
	case styleCommands[name] || name == `\quad` || name == `\qquad` || name == `\relax`:
		l.next.spaced = true
	default:
		l.symbol(name)
	}
	return len(name)
}

func (l *lexer) numeral(rest string) int {
	digits := cmp.Or(l.thousands(rest), decimalAt.FindString(rest))
	if last := l.last(); last.isLatin() && !l.next.spaced && !l.inMath() && !last.is("usd", "rs") && last.bold == l.next.bold {
		l.emit(word, digits) // part of a name, such as GPT4
	} else {
		l.emit(numeral, unseparated.Replace(digits))
	}
	return len(digits)
}

// thousands returns the number that rest starts with, if it has separators that cannot be those of a list.
func (l *lexer) thousands(rest string) string {
	last, earlier := l.last(), l.beforeLast()
	if last.is("_", "^", `\frac`) || last.kind == numeral || last.is(",", "'") && earlier.kind == numeral && !l.next.spaced {
		return ""
	}
	digits := thousandsAt.FindString(rest)
	listed := l.brackets > 0 && strings.Contains(digits, ",") && !strings.Contains(digits, ",0") && !last.is("$")
	if listed || startsWithDigit(strings.TrimPrefix(rest[len(digits):], ",")) {
		return ""
	}
	return digits
}

// letters reads a run of letters as a constant, a function, a word or a product of variables.
func (l *lexer) letters(rest string) int {
	run := lettersAt.FindString(rest)
	name, after := cmp.Or(synonyms[`\`+run], `\`+run), rest[len(run):]
	switch constant := constants[strings.ToLower(run)]; {
	case constant == "π":
		l.emit(letter, constant)
	case constant != "":
		l.emit(symbol, constant)
	case functions[name] && argumentAt.MatchString(strings.TrimPrefix(after, "}")) && (run != "sec" || !l.scope().text):
		l.emit(symbol, name)
	case l.isWord(run, after):
		l.emit(word, run)
	default:
		for _, r := range run {
			l.emit(letter, string(r))
		}
	}
	return len(run)
}

// isWord tells "2 cm" and "2 cats" from "2 xy".
func (l *lexer) isWord(run, after string) bool {
	lower, last := strings.ToLower(run), l.last()
	glued := !l.next.spaced && last.kind == numeral
	following, _ := utf8.DecodeRuneInString(strings.TrimLeft(after, " "))
	operand := last.is("+", "^", "_") || last.is("{") && !l.beforeLast().is(`\boxed`) ||
		last.is("-", "*", "/") && l.inMath() || strings.ContainsRune("+^_", following)
	switch {
	case len(run) == 1 && (l.scope().text || last.is("/") && l.beforeLast().kind == word):
		return units[run] != "" && last.text != "" && !last.is(",", "(", "or", "and")
	case len(run) == 1:
		next := strings.TrimSpace(nextWordAt.FindString(after))
		article := strings.Contains("aAI", run) && next != "" && next != "is" && next != "or" && next != "and"
		return article && !l.inMath() && !operand && !glued
	case lower == "or" || lower == "and", units[lower] != "" && (!operand || last.kind == numeral || last.is("/")):
		return true
	case glued:
		return ordinals[lower] || len(run) > 3 && pronounceable(lower)
	case l.scope().text:
		return true
	case !l.inMath() && !operand && len(run) == 2 && strings.HasPrefix(after, " ") && startsWithDigit(strings.TrimLeft(after, " $")):
		return true // no product is written as "es 72" is
	case !l.inMath() && (len(run) > 2 || run != lower):
		return !strings.Contains(alphabet, run)
	case len(run) == 2:
		return shortWords[lower] && !operand && (!l.inMath() || strings.Contains(lower, "o"))
	}
	return pronounceable(lower) && (len(run) > 3 || !operand)
}

// pronounceable is false for runs such as "abc" and "rst".
func pronounceable(run string) bool {
	return strings.ContainsFunc(run, func(r rune) bool { return r >= utf8.RuneSelf || strings.ContainsRune("aeiouy", r) }) &&
		!strings.Contains(alphabet, run)
}
