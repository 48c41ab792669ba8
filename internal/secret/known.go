package secret

import (
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// known holds what stands in each secret's place, by the secret. A map that has been handed out never changes.
type known map[string]string

// learned belongs to the process, as its environment does, so that no writer has to be told of a config.
var learned struct {
	sync.Mutex
	known       known
	environment []string // as it was last read
}

// current returns the secrets that were learned, and those of the environment.
func current() known {
	learned.Lock()
	defer learned.Unlock()
	if now := os.Environ(); !slices.Equal(now, learned.environment) {
		found := known{}
		for _, variable := range now {
			name, value, _ := strings.Cut(variable, "=")
			found.addVariable(name, value, hintOf(name))
		}
		learned.environment = now
		remember(found)
	}
	return learned.known
}

func learn(found known) {
	learned.Lock()
	defer learned.Unlock()
	remember(found)
}

// remember prefers a variable's name to Mark.
func remember(found known) {
	maps.DeleteFunc(found, func(value, label string) bool {
		old := learned.known[value]
		return old == label || old != "" && label == Mark
	})
	if len(found) > 0 {
		all := known{}
		maps.Copy(all, learned.known)
		maps.Copy(all, found)
		learned.known = all
	}
}

// Learn has a value hidden from now on, as that of the variable.
func Learn(variable, value string) {
	found := known{}
	found.addVariable(variable, value, sure)
	learn(found)
}

// add notes a value in each form that a program is likely to print it in.
func (k known) add(value, label string) {
	quoted, _ := json.Marshal(value) // a string cannot fail
	decoded, _ := url.PathUnescape(value)
	forms := []string{value, string(quoted[1 : len(quoted)-1]), url.QueryEscape(value), decoded, withoutScheme(value)}
	if lines := strings.Fields(strings.ReplaceAll(value, `\n`, "\n")); privateKey.MatchString(value) {
		forms = append(forms, slices.DeleteFunc(lines, func(line string) bool { return len(line) < 32 })...)
	}
	for _, form := range forms {
		if form != "" && (k[form] == "" || k[form] == Mark) {
			k[form] = label
		}
	}
}

// addText notes the secrets that a text shows by itself.
func (k known) addText(text string) {
	for _, s := range append(byShape(text), known(nil).byContext(text)...) {
		k.add(text[s.start:s.end], Mark)
	}
}

func (k known) addVariable(name, value string, h hint) {
	value = strings.TrimSpace(value)
	if h != none && isPath(value) { // as GOOGLE_APPLICATION_CREDENTIALS is
		k.addFile(value)
		return
	}
	if h.fits(value) && (h == sure || !reference.MatchString(value)) {
		k.add(value, "$"+name)
	}
	k.addText(value)
}

func isPath(value string) bool {
	_, err := os.Stat(value)
	return err == nil && strings.Contains(value, "/")
}

// find returns where text has a known secret that is too unusual to be there by chance.
func (k known) find(text string) []span {
	return k.search(text, func(s span) bool { return isDistinctive(text[s.start:s.end]) })
}

// plain matches a word or a number that is short enough to be common.
var plain = regexp.MustCompile(`^(?:\pL\p{Ll}{0,10}|\p{Lu}{1,11}|\d{1,11})$`)

// findAll adds the short ones, such as "hunter2", where they stand alone.
func (k known) findAll(text string) []span {
	return k.search(text, func(s span) bool {
		value, alone := text[s.start:s.end], (s.start == 0 || !inName(text[s.start-1])) && (s.end == len(text) || !inName(text[s.end]))
		return isDistinctive(value) || alone && len(value) >= shortest && !plain.MatchString(value)
	})
}

func (k known) search(text string, counts func(span) bool) (found []span) {
	for value, label := range k {
		for from := 0; ; {
			at := strings.Index(text[from:], value)
			if at < 0 {
				break
			}
			from += at + len(value)
			if s := (span{from - len(value), from, label}); counts(s) {
				found = append(found, s)
			}
		}
	}
	return found
}
