package sandbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Output is a writer that keeps the start and the end of a text, Limit bytes in all. Errors are at the end.
type Output struct {
	Limit      int
	head, tail []byte
	total      int64
}

func (o *Output) Write(p []byte) (int, error) {
	o.total += int64(len(p))
	n := min(len(p), o.Limit/2-len(o.head))
	o.head = append(o.head, p[:n]...)
	o.tail = append(o.tail, p[n:]...)
	o.tail = o.tail[max(0, len(o.tail)-(o.Limit-o.Limit/2)):]
	return len(p), nil
}

// String returns what was kept as valid UTF-8, and says how much was not.
func (o *Output) String() string {
	gap := ""
	if cut := o.total - int64(len(o.head)+len(o.tail)); cut > 0 {
		gap = fmt.Sprintf("\n[%d bytes cut]\n", cut)
	}
	return strings.ToValidUTF8(string(o.head)+gap+string(o.tail), "\uFFFD")
}

// Text is the result as a model reads it: the output, and how the command ended if not well.
func (r Result) Text() string {
	parts := []string{strings.TrimRight(r.Stdout, "\n"), strings.TrimRight(r.Stderr, "\n")}
	if r.Exceeded != "" {
		parts = append(parts, fmt.Sprintf("(stopped at the %s limit)", r.Exceeded))
	} else if r.ExitCode != 0 {
		parts = append(parts, fmt.Sprintf("(exit code %d)", r.ExitCode))
	}
	return cmp.Or(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n"), "(no output)")
}
