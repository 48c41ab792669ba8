package corpus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"hone/internal/suggest"
	"hone/internal/usage"
)

// A record is a chunk as a store gives it.
type record struct {
	id     string
	fields fields
}

// fields hold raw JSON, so that a large integer keeps its digits.
type fields map[string]json.RawMessage

// text returns a field that is a string or a number, and otherwise "".
// Unless a field has that very name, "a.b" is the key b of the object in a.
func (f fields) text(name string) string {
	raw, ok := f[name]
	if outer, key, dotted := strings.Cut(name, "."); !ok && dotted {
		var inner fields
		// The object may be stored as JSON text. What is no object has no keys.
		_ = json.Unmarshal([]byte(cmp.Or(f.text(outer), string(f[outer]))), &inner)
		return inner.text(key)
	}
	var text string
	if json.Unmarshal(raw, &text) != nil && bytes.IndexAny(raw, "-0123456789") == 0 {
		return string(raw)
	}
	return text
}

func (f fields) names() []string { return slices.Sorted(maps.Keys(f)) }

func (f fields) set(name, text string) { f[name], _ = json.Marshal(text) }

// fieldsOf returns a chunk's text and source under the config's names.
func (c Config) fieldsOf(chunk Chunk) fields {
	f := fields{}
	f.set(c.textColumn(), chunk.Text)
	f.set(c.sourceColumn(), chunk.Source)
	return f
}

// chunks skips the records that have no text. If that is all of them, the text is elsewhere.
func (c Config) chunks(records []record) ([]Chunk, error) {
	var chunks []Chunk
	for _, r := range records {
		if text := r.fields.text(c.textColumn()); strings.TrimSpace(text) != "" {
			chunks = append(chunks, Chunk{r.id, cmp.Or(r.fields.text(c.sourceColumn()), r.id), text})
		}
	}
	if len(records) > 0 && len(chunks) == 0 {
		return nil, usage.Errorf("the record %q has no text in %q; its fields are %q; name the right one in corpus.text_column",
			records[0].id, c.textColumn(), records[0].fields.names())
	}
	return chunks, nil
}

// noColumn is the error for a key that names none of a store's columns.
func noColumn(key, name string, columns []string) error {
	return usage.Errorf("there is no column %q%s; the columns are %q; name the right one in corpus.%s", name, suggest.Hint(name, columns), columns, key)
}

// columnOf returns the column that holds name, which may be "column.key", or "" if there is none.
func columnOf(name string, columns []string) string {
	outer, _, _ := strings.Cut(name, ".")
	for _, column := range []string{name, outer} {
		if slices.Contains(columns, column) {
			return column
		}
	}
	return ""
}
