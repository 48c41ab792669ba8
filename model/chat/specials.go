package chat

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// Rendered text must tell the template's special tokens from the same spelling in a
// message. So a marker goes before each one in the template's source, and only a marked
// token gets its id. Content cannot forge a marker, nor borrow the template's, however
// its strings are joined: where it holds that character, it is escaped.
const (
	marker        = "\uFDD0" // a Unicode noncharacter
	escapedMarker = marker + "\uFDD1"
)

var unmarker = strings.NewReplacer(escapedMarker, marker, marker, "")

// escape makes content safe to give to a template.
func escape(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), marker, escapedMarker)
}

// unmark turns marked text back into plain text.
func unmark(text string) string {
	if !strings.Contains(text, marker) {
		return text
	}
	return unmarker.Replace(text)
}

// specials are a tokenizer's special tokens.
type specials struct {
	ids     map[string]int32
	texts   map[int32]string
	sorted  []string
	longest int
}

func newSpecials(ids map[string]int32) specials {
	s := specials{ids: ids, texts: map[int32]string{}, sorted: slices.Sorted(maps.Keys(ids))}
	for text, id := range ids {
		s.texts[id], s.longest = text, max(s.longest, len(text))
	}
	return s
}

// mark puts a marker before each special token in a template's source,
// also where the template assembles one, as in '<|' + role + '|>'.
func (s specials) mark(source string) string {
	source = escape(source)
	var marked strings.Builder
	for source != "" {
		_, size := s.leading(source)
		if size > 0 || s.leadingPart(source) {
			marked.WriteString(marker)
		}
		if size == 0 {
			_, size = utf8.DecodeRuneInString(source)
		}
		marked.WriteString(source[:size])
		source = source[size:]
	}
	return marked.String()
}

// leading returns the longest special token that text starts with. Its size is 0 if there is none.
func (s specials) leading(text string) (id int32, size int) {
	for size = min(len(text), s.longest); size > 0; size-- {
		if id, ok := s.ids[text[:size]]; ok {
			return id, size
		}
	}
	return 0, 0
}

// leadingPart reports whether source starts with the first part of a special token, up
// to the end of a string or the start of a tag. One character is too common to count.
func (s specials) leadingPart(source string) bool {
	end := strings.IndexAny(source[:min(len(source), s.longest)], `'"{`)
	if end < 2 {
		return false
	}
	at, _ := slices.BinarySearch(s.sorted, source[:end])
	return at < len(s.sorted) && strings.HasPrefix(s.sorted[at], source[:end])
}

// cut slices marked text around its first special token.
func (s specials) cut(marked string) (before string, id int32, after string, found bool) {
	for rest := marked; ; {
		if _, rest, found = strings.Cut(rest, marker); !found {
			return marked, 0, "", false
		}
		if id, size := s.leading(rest); size > 0 {
			return marked[:len(marked)-len(rest)-len(marker)], id, rest[size:], true
		}
	}
}
