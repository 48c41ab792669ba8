// Package tokenizer converts between text and token ids with a model's byte-level BPE.
package tokenizer

import (
	"maps"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"hone/internal/usage"
)

// Tokenizer is a loaded tokenizer.json. It is safe for concurrent use.
type Tokenizer struct {
	path    string
	failure atomic.Pointer[error]

	nfc       bool
	splitters []splitter
	bpe       *bpe

	added    matcher          // every added token
	ordinary matcher          // the added tokens that are not special
	special  map[string]int32 // the added tokens that are
	texts    []string         // the bytes that each id decodes to

	// Pieces repeat within any text. Whole spans between added tokens repeat
	// too, as system prompts and as the history of each later turn.
	pieces, spans cache
}

// Size returns the highest id plus one. A model's embedding may have more rows.
func (t *Tokenizer) Size() int { return len(t.texts) }

// Special returns the id of each special token, by its text.
func (t *Tokenizer) Special() map[string]int32 { return maps.Clone(t.special) }

// Err returns an error once the tokenizer's pattern has run beyond its limits. The ids
// of that text and of all later ones are wrong, so check it before they are used.
func (t *Tokenizer) Err() error {
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Encode returns the ids of text. It recognises added tokens and adds no BOS. See Err.
func (t *Tokenizer) Encode(text string) []int32 { return t.encode(text, &t.added) }

// EncodePlain is like Encode, but the text of a special token stays ordinary text.
func (t *Tokenizer) EncodePlain(text string) []int32 { return t.encode(text, &t.ordinary) }

// Decode returns the text of ids, without special tokens and ids that have no text.
// Bytes that form no character become U+FFFD.
func (t *Tokenizer) Decode(ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		if id >= 0 && int(id) < len(t.texts) {
			text.WriteString(t.texts[id])
		}
	}
	return replaceInvalid(text.String())
}

func (t *Tokenizer) encode(text string, added *matcher) []int32 {
	text = replaceInvalid(text)
	ids := make([]int32, 0, len(text)/3)
	for {
		before, id, after, found := added.cut(text)
		ids = t.spans.append(ids, before, t.appendSpan)
		if !found {
			return ids
		}
		ids, text = append(ids, id), after
	}
}

// appendSpan encodes text that has no added token.
func (t *Tokenizer) appendSpan(ids []int32, span string) []int32 {
	for _, piece := range t.split(span) {
		ids = t.pieces.append(ids, piece, t.bpe.append)
	}
	return ids
}

// split normalizes a span and cuts it into the pieces within which tokens merge.
func (t *Tokenizer) split(span string) []string {
	if t.nfc {
		span = composed(span)
	}
	if t.Err() != nil {
		return nil
	}
	pieces, err := t.splitInTime(span)
	if err != nil { // the process may only have been suspended
		pieces, err = t.splitInTime(span)
	}
	if err != nil {
		t.failure.Store(new(usage.Errorf("%s: the pre-tokenizer's pattern takes too long or too much memory on the text %.40q (%v); use the tokenizer of the model's family", t.path, span, err)))
	}
	return pieces
}

func (t *Tokenizer) splitInTime(span string) (pieces []string, err error) {
	deadline := time.Now().Add(matchTimeout + time.Duration(len(span))*20*time.Microsecond)
	pieces = []string{span}
	for _, split := range t.splitters {
		finer := make([]string, 0, len(span)/4)
		for _, piece := range pieces {
			if finer, err = split(finer, piece, deadline); err != nil {
				return nil, err
			}
		}
		pieces = finer
	}
	return pieces, nil
}

// composed returns text in NFC, less the joiner that package norm inserts after 30 combining marks.
func composed(text string) string {
	normal := norm.NFC.String(text)
	if strings.Contains(text, norm.GraphemeJoiner) {
		return normal
	}
	return strings.ReplaceAll(normal, norm.GraphemeJoiner, "")
}

// replaceInvalid writes one U+FFFD for each cut-off character or stray byte, as Rust and Python do.
func replaceInvalid(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var valid strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		for size < len(text) && !utf8.FullRuneInString(text[:size+1]) {
			size++
		}
		valid.WriteRune(r)
		text = text[size:]
	}
	return valid.String()
}
