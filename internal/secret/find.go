package secret

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// PrivateKeyStart and PrivateKeyEnd match the lines around a private key.
const (
	PrivateKeyStart = `-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----`
	PrivateKeyEnd   = `-----END [A-Z ]*-----`
)

// These patterns match a secret, or have it as their group.
var (
	// privateKey takes in one whose lines are quoted or numbered, and one that is cut short.
	privateKey = regexp.MustCompile(PrivateKeyStart + `(?:[^-]*[A-Za-z\d+/]{40}[^-]*` + PrivateKeyEnd +
		`|(?:(?:\s|\\+[nr])*(?:[A-Za-z\d+/=]{16,}|[A-Za-z-]+: [\w,-]+))+(?:(?:[A-Za-z\d+/=\s]|\\+[nr]){0,64}` + PrivateKeyEnd + `)?)`)
	// Key matches the keys whose issuers give them a prefix, and JSON Web Tokens.
	Key = regexp.MustCompile(`\b(?:(?:[sp]k-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|lsv2_|npm_|whsec_|gsk_|AIza|` +
		`xai-|pplx-|nvapi-|tvly-|pcsk_|tpuf_|r8_|GOCSPX-|pypi-|ya29\.)[\w-]{16,}|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`)
	// Authorization matches the value of that header.
	Authorization = regexp.MustCompile(`B(?:earer|asic) ([\w.~+/-]{12,}=*)`)
	// Password matches the one in a URL.
	Password = regexp.MustCompile(`://[^\s:/@"']*:([^\s/"']+)@`)

	user = regexp.MustCompile(`://([\w.~%-]{16,}):?@`) // a token in the user's place

	// scheme goes before the secret in a header.
	scheme = regexp.MustCompile(`^(?i:bearer|basic|token|api-?key) `)
	// escape ends in a letter or a digit that is no part of the word after it: \n, %20 or a terminal's colour.
	escape = regexp.MustCompile(`^(?:\\[nrt]|%[[:xdigit:]]{2}|[\[;]\d+m)`)

	// These tell a key from a name such as hf_hub_download_with_retries, and from a manual's example.
	unbroken = regexp.MustCompile(`[A-Za-z\d]{16}`)
	example  = regexp.MustCompile(`EXAMPLE|(?i:x{8})`)
)

// A span is where a text has a secret.
type span struct {
	start, end int
	label      string
}

// byShape finds what is a key wherever it stands.
func byShape(text string) (found []span) {
	for _, at := range privateKey.FindAllStringIndex(text, -1) {
		found = append(found, span{at[0], at[1], Mark})
	}
	// Key has no first letter to search for, so it is tried only on long words.
	for start, end := 0, 0; start < len(text); start = end + 1 {
		for end = start; end < len(text) && (inName(text[end]) || text[end] == '.'); {
			end++
		}
		if end-start < 20 {
			continue
		}
		if start > 0 {
			start += max(len(escape.FindString(text[start-1:end]))-1, 0)
		}
		for _, at := range Key.FindAllStringIndex(text[start:end], -1) {
			if key := text[start+at[0] : start+at[1]]; (isRandom(key) || unbroken.MatchString(key)) && !example.MatchString(key) {
				found = append(found, span{start + at[0], start + at[1], Mark})
			}
		}
	}
	return found
}

// byContext finds what the text around it calls a secret.
func (k known) byContext(text string) (found []span) {
	group := func(pattern *regexp.Regexp, valid func(lead, value string) bool) {
		for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
			if value := text[at[2]:at[3]]; valid(text[at[0]:at[2]], value) && !isStandIn(value) {
				found = append(found, span{at[2], at[3], Mark})
			}
		}
	}
	if strings.Contains(text, "@") {
		group(Password, func(_, _ string) bool { return true })
		group(user, func(_, value string) bool { return isRandom(value) })
	}
	group(Authorization, func(lead, value string) bool {
		if lead == "Basic " { // which also starts many a title
			pair, err := base64.StdEncoding.DecodeString(value)
			return err == nil && bytes.Contains(pair, []byte(":"))
		}
		return isMixed(value) || len(value) >= 24
	})
	hasFlags := strings.Contains(text, "--")
	for at := range len(text) {
		if c := text[at]; c == '=' || c == ':' || c == ' ' && hasFlags {
			if s, ok := k.assigned(text, at); ok {
				found = append(found, s)
			}
		}
	}
	return found
}

// queryNames hold a secret in a URL's query, and seldom elsewhere.
var queryNames = []string{"key", "sig", "signature", "x-amz-signature", "x-goog-signature", "appid", "jwt"}

// assigned reads NAME=VALUE, "NAME": "VALUE" or --NAME VALUE around the sign at text[at].
func (k known) assigned(text string, at int) (s span, ok bool) {
	before := text[max(at-100, 0):at]
	if text[at] != ' ' {
		before = strings.TrimRight(before, `\"'] `)
	}
	start := len(before)
	for start > 0 && inName(before[start-1]) {
		start--
	}
	name := before[start:]
	if text[at] == ' ' && !strings.HasPrefix(name, "--") {
		return s, false
	}
	h := hintOf(name)
	inQuery := text[at] == '=' && start > 0 && strings.Contains("?&", before[start-1:start])
	if inQuery && (slices.Contains(queryNames, strings.ToLower(name)) || name == "code") {
		h = likely
	}
	if h == none {
		return s, false
	}

	rest := strings.TrimLeft(text[at+1:min(at+4096, len(text))], ` \`)
	ends, quoted := " \t\r\n\"'`\\&,;<>(){}[]", rest != "" && strings.Contains(`"'`, rest[:1])
	if quoted {
		ends, rest = "\r\n\\"+rest[:1], rest[1:]
	}
	rest = withoutScheme(rest)
	value, after := rest, ""
	if end := strings.IndexAny(rest, ends); end >= 0 {
		value, after = rest[:end], rest[end:end+1]
	}
	if !quoted {
		value = strings.TrimRight(value, ".:")
	}
	s.start = min(at+4096, len(text)) - len(rest)
	s.end, s.label = s.start+len(value), Mark
	switch {
	case inQuery && name == "code":
		return s, isRandom(value)
	case inQuery && h >= likely:
		return s, s.start == at+1 && (h.fits(value) || len(value) >= shortest && !isStandIn(value))
	case !quoted && (after == "(" || after == "[" || isCode(value) && k[value] == ""):
		return s, false
	}
	return s, k.fitsInText(name, value)
}

func withoutScheme(value string) string { return value[len(scheme.FindString(value)):] }

var (
	// everyday matches the names of headers that are also words for other things.
	everyday = regexp.MustCompile(`(?i)(?:cookie|authorization)$`)
	uuid     = regexp.MustCompile(`^[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){4}[[:xdigit:]]{8}$`)

	attribute = regexp.MustCompile(`^[A-Za-z_]\w*[._][\w.]*$`)
	class     = regexp.MustCompile(`^(?:[A-Z]+[a-z]{2}[a-z\d_]*){3,}$`)
	// reference matches what names a secret's place: a variable, a file or an address.
	reference = regexp.MustCompile(`^(?:[A-Z]+(?:_[A-Z]+\d*)+|[~.]*/[\w.-]+/[\w./-]*[a-z]{3}|[\w./-]+\.(?:json|txt|pem|key|ya?ml|toml|env)|\w+://.*)$`)
)

// isCode reports whether a value without quotes is a name, as in api_key=settings.openai_key or token: AzureTokenProvider.
func isCode(value string) bool {
	return attribute.MatchString(value) && !isRandom(value) || class.MatchString(value)
}

// fitsInText is stricter than fits, since code, prose and data have names too.
func (k known) fitsInText(name, value string) bool {
	h := hintOf(name)
	switch {
	case h == sure && k[value] != "":
		return true
	case name == "key" || h == possible && (strings.Contains(name, ".") || uuid.MatchString(value)): // the hash of a request or of auth.py, or a row's id
		return false
	case !h.fits(value) || strings.Contains(value, " ") || reference.MatchString(value):
		return false
	case everyday.MatchString(name):
		return isDistinctive(value) && (isMixed(value) || isRandom(value))
	case h == sure:
		return isDistinctive(value) && !isWord(value) || len(value) >= shortest && isMixed(value)
	}
	return isRandom(value) || h == likely && name == strings.ToUpper(name) && len(value) >= 16 && isMixed(value)
}

func isMixed(value string) bool {
	return strings.ContainsFunc(value, unicode.IsLetter) && strings.ContainsFunc(value, unicode.IsDigit)
}

func isWord(value string) bool { return len(value) < 24 && !strings.ContainsFunc(value, notLetter) }
