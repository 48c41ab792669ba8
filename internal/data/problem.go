// Package data reads and checks data sets: conversations for SFT, prompts for
// RL, and the rows that are scored or continued. A file loads whole or not at all.
package data

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"hone/internal/suggest"
	"hone/internal/usage"
)

// Problem is one fault in a file. Line counts physical lines from 1, and is 0
// for a fault of the whole file.
type Problem struct {
	Line    int    `json:"line"`
	Message string `json:"message"`
}

// In places the problem in the file at path, as compilers do.
func (p Problem) In(path string) string {
	if p.Line == 0 {
		return fmt.Sprintf("%s: %s", path, p.Message)
	}
	return fmt.Sprintf("%s:%d: %s", path, p.Line, p.Message)
}

// Error lists the problems of a file, in order, up to 10,000. The readers return it marked
// as a usage error; find it with errors.As.
type Error struct {
	Path     string
	Problems []Problem
}

const maxPrinted = 50

// Error prints the first 50 problems, one a line, and counts the rest.
func (e *Error) Error() string {
	var lines []string
	for _, p := range e.Problems[:min(len(e.Problems), maxPrinted)] {
		lines = append(lines, p.In(e.Path))
	}
	if more := len(e.Problems) - maxPrinted; more > 0 {
		lines = append(lines, fmt.Sprintf("%s: and %d more", e.Path, more))
	}
	return strings.Join(lines, "\n")
}

// report gathers the problems of one file.
type report struct {
	path     string
	line     int // of the row in hand
	problems []Problem
	stopped  bool // no more rows are wanted, or can be read
	legacy   bool // see SFTOptions.Legacy
}

func (r *report) addf(format string, args ...any) { r.addAt(r.line, format, args...) }

func (r *report) addAt(line int, format string, args ...any) {
	problem := Problem{Line: line}
	if len(r.problems) < maxProblems {
		problem.Message = fmt.Sprintf(format, args...)
	} else {
		r.stopped = true
	}
	r.problems = append(r.problems, problem) // even so, since the row in hand must count as bad
}

func (r *report) err() error {
	if len(r.problems) == 0 {
		return nil
	}
	if len(r.problems) > maxProblems {
		r.problems = r.problems[:maxProblems+1]
		r.problems[maxProblems].Message = fmt.Sprintf("reading stopped here, after %d problems", maxProblems)
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return usage.Wrap(&Error{r.path, r.problems})
}

// quote makes a file's text short and safe to print.
func quote(text string) string {
	if runes := []rune(text[:min(len(text), 1000)]); len(runes) > 60 {
		text = string(runes[:60]) + "…"
	}
	return strconv.Quote(text)
}

func quoteAll(names []string) string {
	const most = 30
	if len(names) == 0 {
		return "none"
	}
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, quote(name))
	}
	if len(names) > most {
		quoted = append(quoted, "…")
	}
	return strings.Join(quoted, ", ")
}

// hint suggests the option nearest to word, as the tail of a message.
func hint(word string, options []string) string {
	if near := suggest.Nearest(word, options); near != "" {
		return fmt.Sprintf(" (did you mean %s?)", quote(near))
	}
	return ""
}
