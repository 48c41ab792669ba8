package secret

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Names matches, in any letter case, the end of a name that can only be a secret's.
const Names = `(?:password|passwd|passphrase|passcode|secret|(?:api|access|secret|private)[_ -]?key|(?:access|auth|api|refresh|session|bearer)[_ -]?token)`

// A hint is how strongly a name says that its value is a secret. The weaker it is, the more the value must look like one.
type hint int

const (
	none     hint = iota
	possible      // search_key, API_KEY_BACKUP
	likely        // token, SEARCH_KEY
	sure          // password, api_key
)

var (
	sureName  = regexp.MustCompile(`(?:` + Names + `|authorization|cookie|subscription_key)$`)
	camelHump = regexp.MustCompile(`([a-z\d])([A-Z])`)

	secretWords = []string{"key", "token", "secret", "secrets", "password", "passwords", "pwd", "auth", "credential", "credentials", "pat", "pass", "keys"}
	// weakWords end ordinary names too. In capitals they are a variable's, and there they mean a secret.
	weakWords = []string{"key", "keys", "pat", "pass"}
	// otherKinds go before a word where it is a tokenizer's, a page's or a table's.
	otherKinds = map[string][]string{
		"token": {"bos", "eos", "eot", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end", "special", "think", "image", "next", "page"},
		"key":   {"answer", "foreign", "partition", "sort", "cache", "idempotency", "object"},
	}
)

func hintOf(name string) hint {
	lower := strings.ToLower(name)
	mentions := func(word string) bool { return strings.Contains(lower, word) }
	if !slices.ContainsFunc(secretWords, mentions) && !mentions("cookie") { // most names, and quickly
		return none
	}
	words := strings.FieldsFunc(strings.ToLower(camelHump.ReplaceAllString(name, "${1}_$2")), func(r rune) bool { return !unicode.IsLetter(r) })
	last := words[len(words)-1]
	switch {
	case last == "env", name == "PWD", len(words) > 1 && slices.Contains(otherKinds[last], words[len(words)-2]):
		return none
	case sureName.MatchString(strings.Join(words, "_")) && lower != "secret": // alone, it may be the answer of a game
		return sure
	case slices.Contains(secretWords, last) && (!slices.Contains(weakWords, last) || name == strings.ToUpper(name)):
		return likely
	case slices.ContainsFunc(words, func(word string) bool { return slices.Contains(secretWords, word) }):
		return possible
	}
	return none
}

// fits reports whether a setting's value is a secret, given the hint of its name.
func (h hint) fits(value string) bool {
	if h == none || isStandIn(value) {
		return false
	}
	switch h {
	case sure:
		return len(value) >= 4
	case likely:
		return isDistinctive(value) && !strings.ContainsAny(value, " <>")
	}
	return isRandom(value) && !strings.ContainsAny(value, " <>")
}

var standIn = regexp.MustCompile(`^(?:\$\{?[A-Z_][A-Z\d_]*\}?|\$?\{.*\}|<.*>|\[.*\]|%s|.*(?:\.\.\.|\*\*\*|…).*|` +
	`(?i:` + Names + `|pass|token|string|str|text|none|null|true|false|required|empty|dummy|unused|ollama|lm-studio|not[-_ ]needed|your[-_ ].*|x+))$`)

// isStandIn reports whether a value is what examples, templates and local servers have in a secret's place.
func isStandIn(value string) bool { return value == "" || standIn.MatchString(value) }

// isDistinctive reports whether a value is too unusual to be met by chance, as a word or a number would be.
func isDistinctive(value string) bool {
	return len(value) >= 16 || len(value) >= 8 && strings.ContainsFunc(value, unicode.IsLetter) && strings.ContainsFunc(value, notLetter)
}

// isRandom reports whether a value has a stretch that no one would write as a name: "x7Kq92mf", and not "ground_truth_v2".
func isRandom(value string) bool {
	for run := range strings.FieldsFuncSeq(value, func(r rune) bool { return r > unicode.MaxASCII || !isAlphanumeric(byte(r)) }) {
		numbered := strings.ContainsFunc(run, unicode.IsDigit)
		if len(run) >= 24 || len(run) >= 8 && strings.ContainsFunc(strings.TrimRight(run, "0123456789"), unicode.IsDigit) || len(run) >= 16 && numbered {
			return true
		}
	}
	return false
}

func notLetter(r rune) bool { return !unicode.IsLetter(r) }

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

func inName(c byte) bool { return isAlphanumeric(c) || c == '_' || c == '-' }
