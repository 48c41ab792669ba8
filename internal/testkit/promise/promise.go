// Package promise lets tests hold hone's interfaces to the baselines in testdata/promises.
// An interface is a list of facts, worded so that an addition keeps each of them and a break does not.
package promise

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hone/internal/testkit/fixture"
)

const header = "# Format 1. tools/release/promise writes this file, and each line must stay true.\n"

// Path returns a baseline's path.
func Path(name string) string { return filepath.Join(fixture.Root(), "testdata", "promises", name) }

// Check fails a test with the breaks between a baseline and today's form of it. Under tools/release/promise, it records that form instead.
func Check(t testing.TB, name string, today func() []byte, breaks func(promised, today []byte) []string) {
	t.Helper()
	if err := check(Path(name), os.Getenv("HONE_RECORD_PROMISES") == "1", today, breaks); err != nil {
		t.Fatal(err)
	}
}

func check(path string, record bool, today func() []byte, breaks func(promised, today []byte) []string) error {
	if record {
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, today(), 0o666))
	}
	promised, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("there is no baseline, which tools/release/promise writes: %w", err)
	}
	if broken := breaks(promised, today()); len(broken) > 0 {
		return fmt.Errorf("this change breaks what testdata/promises/%s promises:\n  %s\n"+
			"Keep the old form beside the new. If the break is meant, run tools/release/promise and say so in the release's notes",
			filepath.Base(path), strings.Join(broken, "\n  "))
	}
	return nil
}

// Facts holds lines of the form "subject: what is true of it".
type Facts []string

// Addf adds a fact.
func (f *Facts) Addf(subject, format string, args ...any) {
	*f = append(*f, subject+": "+fmt.Sprintf(format, args...))
}

// Text returns the facts as a baseline.
func (f Facts) Text() []byte {
	return []byte(header + strings.Join(slices.Compact(slices.Sorted(slices.Values(f))), "\n") + "\n")
}

// Lost lists the promised facts that no longer hold, each with any new ones about its subject.
func Lost(promised, today []byte) (lost []string) {
	lines := func(text []byte) []string {
		return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	}
	before, after := lines(promised), lines(today)
	for _, fact := range before {
		if slices.Contains(after, fact) {
			continue
		}
		subject, _, _ := strings.Cut(fact, ": ")
		var now []string
		for _, other := range after {
			if rest, ok := strings.CutPrefix(other, subject+": "); ok && !slices.Contains(before, other) {
				now = append(now, rest)
			}
		}
		if now == nil {
			lost = append(lost, "removed: "+fact)
		} else {
			lost = append(lost, "changed: "+fact+"; now "+strings.Join(now, "; "))
		}
	}
	return lost
}
