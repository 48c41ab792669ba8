package chat

import (
	"strings"

	"hone/model/token"
)

// Span is a stretch of text whose tokens are all trained, or all context.
type Span struct {
	Text    string `json:"text"`
	Trained bool   `json:"trained"`
	// Spelled says that Text is the name of a special token, but in ordinary tokens. In any other span such a name is the token itself.
	Spelled bool `json:"spelled,omitempty"`
}

// Spans returns the text of a sequence, special tokens included, cut where
// the loss starts and ends, and around each spelling of a special token.
func (f *Format) Spans(s token.Sequence) (spans []Span) {
	for start, end := 0, 0; start < len(s.IDs); start = end {
		for end < len(s.IDs) && s.Trained[end] == s.Trained[start] {
			end++
		}
		spans = append(spans, f.cutSpellings(s.IDs[start:end], s.Trained[start])...)
	}
	return spans
}

// cutSpellings returns the text of ids, with a span of its own for each spelling of a special token.
func (f *Format) cutSpellings(ids []int32, trained bool) (spans []Span) {
	var text strings.Builder
	flush := func() {
		if text.Len() > 0 {
			spans = append(spans, Span{Text: text.String(), Trained: trained})
			text.Reset()
		}
	}
	for start, end := 0, 0; start < len(ids); start = end + 1 {
		for end = start; end < len(ids) && f.specials.texts[ids[end]] == ""; {
			end++
		}
		for plain := f.tokenizer.Decode(ids[start:end]); plain != ""; {
			_, size := f.specials.leading(plain)
			if size > 0 {
				flush()
				spans = append(spans, Span{Text: plain[:size], Trained: trained, Spelled: true})
			} else {
				text.WriteByte(plain[0])
			}
			plain = plain[max(size, 1):]
		}
		if end < len(ids) {
			text.WriteString(f.specials.texts[ids[end]])
		}
	}
	flush()
	return spans
}

// spell returns the text of ids, special tokens included.
func (f *Format) spell(ids []int32) string { return f.decodeWith(f.specials.texts, ids) }
