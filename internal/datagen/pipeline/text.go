package pipeline

import (
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"hone/internal/data"
	"hone/internal/usage"
	"hone/model/chat"
)

// Rows is data.Rows for a file whose columns are not known. A table's header is the row that
// holds the first of the likely columns which any does, so that a title is not taken for it.
func Rows(path string, likely ...string) iter.Seq2[data.Row, error] {
	return func(yield func(data.Row, error) bool) {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			yield(data.Row{}, usage.Errorf("%s is not a regular file; name one that can be read more than once", path))
			return
		}
		for _, column := range likely {
			started := false
			for row, err := range data.Rows(path, column) {
				if err != nil && !started && !data.HeaderOverLimit(err) {
					break
				}
				if started = true; !yield(row, err) {
					return
				}
			}
			if started {
				return
			}
		}
		data.Rows(path)(yield)
	}
}

// Text returns what the given roles say and call.
func Text(messages []chat.Message, roles ...string) string {
	var lines []string
	for _, m := range messages {
		if !slices.Contains(roles, m.Role) {
			continue
		}
		if m.Content != "" {
			lines = append(lines, m.Content)
		}
		for _, call := range m.ToolCalls {
			lines = append(lines, call.Function.Name+" "+gjson.ParseBytes(call.Function.Arguments).String())
		}
	}
	return strings.Join(lines, "\n")
}

// Field returns a row's column, in any letter case, or else the nested field that a name with dots leads to.
func Field(row []byte, name string) (found gjson.Result) {
	gjson.ParseBytes(row).ForEach(func(key, value gjson.Result) bool {
		if strings.EqualFold(key.Str, name) {
			found = value
		}
		return key.Str != name
	})
	if outer, inner, nested := strings.Cut(name, "."); nested && !found.Exists() {
		return Field([]byte(Field(row, outer).String()), inner)
	}
	return found
}
