package traces

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"hone/internal/datagen/pipeline"
	"hone/internal/secret"
	"hone/model/chat"
)

// A detector finds one kind of value: the pattern's last group that matched, or all of it.
type detector struct {
	kind    string
	pattern *regexp.Regexp
	valid   func(string) bool
}

var (
	// A conversation becomes training data, so these take more for a secret than a log's reader would want.
	secrets = []detector{
		{"SECRET", regexp.MustCompile(secret.PrivateKeyStart + `(?s:.*?)(?:` + secret.PrivateKeyEnd + `|$)`), nil},
		{"SECRET", secret.Key, nil},
		{"SECRET", secret.Authorization, isNoWord},
		{"SECRET", secret.Password, nil},
		// As Python prints a dict, or a file of settings has it: here even a plain word is the value.
		{"SECRET", regexp.MustCompile(`(?i)` + secret.Names + `["']?\s*[:=]\s*(?:"([^"\s][^"\n]{2,200})"|'([^'\s][^'\n]{2,200})')`), nil},
		{"SECRET", regexp.MustCompile(`\b[A-Z_]*(?:PASSWORD|PASSWD|SECRET|(?:API|ACCESS|SECRET)_KEY)=([^\s"'$&;][^\s"'&;]{3,})`), nil},
		{"SECRET", regexp.MustCompile(`(?i)(?:` + secret.Names + `|token)["']?(?:\s*[:=]\s*| is:? )["'` + "`" + `]?([^\s"'` + "`" + `&,;]{5,}[^\s"'` + "`" + `&,;.)])`), isNoWord},
	}
	personal = []detector{
		{"EMAIL", regexp.MustCompile(`[\pL\d][\pL\d._%+-]*@[\pL\d-]+(?:\.[\pL\d-]+)*\.\pL{2,}`), nil},
		{"IBAN", regexp.MustCompile(`\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b`), isIBAN},
		{"CARD", regexp.MustCompile(`\b(?:[3-6]\d{3}(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})\b`), isCard},
		{"SSN", regexp.MustCompile(`\b\d{3}-\d\d-\d{4}\b`), nil},
		{"PHONE", regexp.MustCompile(`(?:^|[^\w+])(\+[1-9]\d{0,2}[ .-]?(?:\(\d{1,4}\)[ .-]?)?\d{1,12}(?:[ .-]\d{2,8}){0,4})`), isPhone},
		{"PHONE", regexp.MustCompile(`(?:\(\d{3}\) ?|\b\d{3}[.-])\d{3}[.-]\d{4}\b`), nil},
		{"IP", regexp.MustCompile(`\b\d{1,3}(?:\.\d{1,3}){3}\b`), isAddress},
	}
	// fields are the JSON keys whose values are replaced whatever they look like.
	secretFields = []detector{
		{"SECRET", regexp.MustCompile(`(?i)(?:` + secret.Names + `|^authorization|^(?:set-)?cookie)$`), nil},
		{"SECRET", regexp.MustCompile(`(?i)token$`), func(s string) bool { return len(s) >= 8 && isNoWord(s) }},
	}
	personalFields = []detector{
		{"PHONE", regexp.MustCompile(`(?i)(?:phone|^mobile)(?:[_ -]?number)?$`), nil},
		{"SSN", regexp.MustCompile(`(?i)^ssn$`), nil},
		{"NAME", regexp.MustCompile(`(?i)^(?:first|last|full|given|family|sur|customer)[_ -]?name$`), nil},
		{"ADDRESS", regexp.MustCompile(`(?i)^(?:street|home|shipping|billing)[_ -]?address$`), nil},
	}
)

// isNoWord tells "the password is hunter2" from "the password is incorrect".
func isNoWord(s string) bool {
	return strings.ContainsAny(s, "0123456789") && strings.ContainsFunc(s, unicode.IsLetter) || len(digits(s)) == len(s) || len(s) >= 24
}

func digits(s string) string {
	return strings.Join(strings.FieldsFunc(s, func(r rune) bool { return r < '0' || r > '9' }), "")
}

// isPhone refuses a signed amount, such as +1234567.89.
func isPhone(s string) bool {
	return len(digits(s)) >= 9 && len(digits(s)) <= 15 && (strings.Count(s, ".") != 1 || strings.ContainsAny(s, " -"))
}

func isAddress(s string) bool {
	address, err := netip.ParseAddr(s)
	return err == nil && !address.IsLoopback() && !address.IsUnspecified()
}

// isCard is Luhn's check.
func isCard(s string) bool {
	sum, number := 0, digits(s)
	for i := range len(number) {
		d := int(number[len(number)-1-i]-'0') << (i % 2)
		sum += d/10 + d%10
	}
	return sum%10 == 0
}

func isIBAN(s string) bool {
	s = strings.ReplaceAll(s, " ", "")
	var text strings.Builder
	for _, c := range s[4:] + s[:4] {
		fmt.Fprint(&text, strings.IndexRune("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", c))
	}
	n, _ := new(big.Int).SetString(text.String(), 10)
	return n.Mod(n, big.NewInt(97)).Int64() == 1
}

// A redactor gives each value of one conversation one placeholder, such as [EMAIL_1].
type redactor struct {
	detectors, fields []detector
	placeholders      map[string]string // by kind and plain form
	values            []value
	kinds             []string // of each placeholder
}

type value struct {
	text, placeholder string
	exact             bool // too short to be sought inside other text
}

// redact replaces secrets and personal details in place, and returns the kind of each. A value that
// is found anywhere is replaced everywhere, so that a call still passes on what the user said.
func (r *run) redact(c *conversation) []string {
	x := &redactor{detectors: secrets, fields: secretFields, placeholders: map[string]string{}}
	if !r.options.keeps("personal") {
		x.detectors, x.fields = slices.Concat(secrets, personal), slices.Concat(secretFields, personalFields)
	}
	for _, pattern := range r.patterns {
		x.detectors = append(slices.Clip(x.detectors), detector{kind: "REDACTED", pattern: pattern})
	}
	rewrite := func(change func(key, text string) string) {
		for _, messages := range [][]chat.Message{c.Messages, c.Rejected} {
			for i, m := range messages {
				messages[i].Content = rewriteText("", m.Content, change)
				for j, call := range m.ToolCalls {
					m.ToolCalls[j].Function.Arguments = json.RawMessage(rewriteText("", string(call.Function.Arguments), change))
				}
			}
		}
		for i, tool := range c.Tools {
			c.Tools[i] = json.RawMessage(rewriteText("", string(tool), change))
		}
	}
	rewrite(func(key, text string) string { x.find(key, text); return text })
	if len(x.values) > 0 {
		slices.SortStableFunc(x.values, func(a, b value) int { return cmp.Compare(len(b.text), len(a.text)) })
		rewrite(x.replace)
	}
	return x.kinds
}

var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"(?:\s*:)?|-?\d[\d.eE+-]*|[{}\]]`)

// rewriteText changes a text, or if it is JSON each string and number in it, so that it stays
// JSON and no escape hides a value. change is also given the key that a value is under.
func rewriteText(key, text string, change func(key, text string) string) string {
	if start := strings.TrimSpace(text); start == "" || start[0] != '{' && start[0] != '[' || !json.Valid([]byte(text)) {
		return change(key, text)
	}
	key = ""
	return jsonToken.ReplaceAllStringFunc(text, func(token string) string {
		if strings.Contains("{}]", token) {
			key = ""
			return token
		}
		literal, isKey := strings.CutSuffix(token, ":")
		plain := literal
		if literal[0] == '"' {
			plain = gjson.Parse(literal).Str
		}
		under := key
		if isKey {
			key, under = plain, ""
		}
		if changed := rewriteText(under, plain, change); changed != plain {
			return string(pipeline.Marshal(changed)) + token[len(literal):]
		}
		return token
	})
}

func (x *redactor) find(key, text string) {
	for _, field := range x.fields {
		if key != "" && strings.TrimSpace(text) != "" && field.pattern.MatchString(key) && (field.valid == nil || field.valid(text)) {
			x.note(field.kind, text)
			return
		}
	}
	// What one detector has found is blanked, so that the next does not find a part of it.
	for _, d := range x.detectors {
		for _, match := range d.pattern.FindAllStringSubmatchIndex(text, -1) {
			start, end := match[0], match[1]
			for group := range slices.Chunk(match, 2) {
				if group[0] >= 0 {
					start, end = group[0], group[1]
				}
			}
			if found := text[start:end]; strings.TrimSpace(found) != "" && !strings.Contains(found, "\x00") && (d.valid == nil || d.valid(found)) {
				x.note(d.kind, found)
				text = text[:start] + strings.Repeat("\x00", end-start) + text[end:]
			}
		}
	}
}

// standIn matches what examples and schemas have in a secret's place. Replaced everywhere, it would garble keys and tool definitions.
var standIn = regexp.MustCompile(`(?i)^(?:` + secret.Names + `|string|str|text|none|null|true|false|required)$`)

func (x *redactor) note(kind, text string) {
	if kind == "SECRET" && standIn.MatchString(text) || slices.ContainsFunc(x.values, func(v value) bool { return v.text == text }) {
		return
	}
	plain := text
	switch number := digits(text); {
	case kind == "EMAIL":
		plain = strings.ToLower(text)
	case number != "" && (kind == "CARD" || kind == "SSN" || kind == "IBAN"):
		plain = number
	case number != "" && kind == "PHONE":
		plain = number[max(len(number)-9, 0):] // with or without its country
	}
	placeholder, known := x.placeholders[kind+plain]
	if !known {
		n := 1
		for _, k := range x.kinds {
			if k == kind {
				n++
			}
		}
		placeholder = fmt.Sprintf("[%s_%d]", kind, n)
		x.placeholders[kind+plain], x.kinds = placeholder, append(x.kinds, kind)
	}
	x.values = append(x.values, value{text, placeholder, len(text) < 3 && kind != "REDACTED"})
	if number := digits(text); kind != "EMAIL" && plain != text && len(number) >= 9 && number != text {
		x.values = append(x.values, value{text: number, placeholder: placeholder}) // as a tool would be given it
	}
}

// replace puts placeholders in, longest value first. A short value is replaced only as a whole word.
func (x *redactor) replace(key, text string) string {
	var done strings.Builder
	present := slices.DeleteFunc(slices.Clone(x.values), func(v value) bool {
		return !strings.Contains(text, v.text) || v.exact && (text != v.text || !slices.ContainsFunc(x.fields, func(f detector) bool { return f.pattern.MatchString(key) }))
	})
	if len(present) == 0 {
		return text
	}
	for i := 0; i < len(text); {
		at := slices.IndexFunc(present, func(v value) bool {
			end := i + len(v.text)
			return strings.HasPrefix(text[i:], v.text) &&
				(len(v.text) >= 16 || strings.HasPrefix(v.placeholder, "[REDACTED") || !splitsWord(text, i) && !splitsWord(text, end))
		})
		if at < 0 {
			done.WriteByte(text[i])
			i++
		} else {
			done.WriteString(present[at].placeholder)
			i += len(present[at].text)
		}
	}
	return done.String()
}

// splitsWord reports whether a place lies between two ASCII letters or digits.
func splitsWord(text string, at int) bool {
	inWord := func(c byte) bool { return c < utf8.RuneSelf && (unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c))) }
	return at > 0 && at < len(text) && inWord(text[at-1]) && inWord(text[at])
}
