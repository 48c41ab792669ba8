package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"hone/internal/secret"
)

// print writes a result to stdout: value as one line of JSON, or else what describe writes.
func (a *app) print(value any, describe func(*text)) error {
	t := text{verbatim: a.verbatim}
	if a.json {
		var line strings.Builder
		encoder := json.NewEncoder(&line)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return err
		}
		t.done.WriteString(t.clean(secret.HideJSON, line.String()))
	} else {
		describe(&t)
		t.align()
	}
	_, err := t.done.WriteTo(a.stdout)
	return err
}

// printPath is print for a result that is only what was written. The JSON has its absolute path.
func (a *app) printPath(path string, describe func(*text)) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	return a.print(map[string]string{"path": path}, describe)
}

// text builds output for people. All that enters it is escaped, and unless it is verbatim loses its secrets.
type text struct {
	verbatim bool
	done     bytes.Buffer
	table    strings.Builder // rows that are not yet aligned
}

func (t *text) clean(hide func(string) string, s string) string {
	if t.verbatim {
		return s
	}
	return hide(s)
}

// linef adds a line, which may hold newlines and tabs.
func (t *text) linef(format string, args ...any) {
	t.align()
	t.done.WriteString(escape(t.clean(secret.Hide, fmt.Sprintf(format, args...)), "\n\t") + "\n")
}

// row adds a line whose cells line up with those of the rows next to it.
func (t *text) row(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = escape(t.clean(secret.Hide, cell), "")
	}
	t.table.WriteString(strings.Join(escaped, "\t") + "\n")
}

func (t *text) align() {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(t.table.String())) // writes to memory do not fail
	_ = w.Flush()
	t.table.Reset()
	for line := range strings.Lines(aligned.String()) {
		t.done.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

// escape spells out what a terminal would obey instead of show, except the characters in keep.
func escape(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		obeyed := unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == utf8.RuneError && size == 1
		if obeyed && !strings.ContainsRune(keep, r) {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(s[:size]), `"`))
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// number gives four significant digits, and no exponent for large values.
func number(x float64) string {
	if x >= 1000 && x < 1e12 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	return strconv.FormatFloat(x, 'g', 4, 64)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
