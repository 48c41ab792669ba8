// Package goapi holds the Go names that docs/library.md shows to their baselines, and lets all others change.
// go test does not see a change in the code that it reads, so run it with -count=1.
package goapi

import (
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
	"hone/internal/testkit/promise"
)

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func readNames(t *testing.T, baseline string) []string {
	return strings.Fields(string(read(t, promise.Path(baseline))))
}

// The baseline is go.txt, which has the page's names, and go.json.gz, which has their types.
func TestPromisesAreKept(t *testing.T) {
	today := publicPackages(t, fixture.Root())
	names, err := documented(string(read(t, filepath.Join(fixture.Root(), "docs", "library.md"))), today)
	require.NoError(t, err, "docs/library.md")
	promise.Check(t, "go.txt",
		func() []byte { return []byte(strings.Join(names, "\n") + "\n") },
		promise.Lost)
	recorded := readNames(t, "go.txt")
	promise.Check(t, "go.json.gz",
		func() []byte { return exportAPI(t, today, names) },
		func(promised, _ []byte) []string { return breaks(t, recorded, importAPI(t, promised, nil), today) })

	unrecorded := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(recorded, name) })
	assert.Empty(t, unrecorded, "docs/library.md shows names that nothing holds yet; run tools/release/promise")
}

// tools/release/promise leaves this baseline alone, so that recording new names cannot hide a break of released ones.
func TestTheLastReleasesPromisesAreKept(t *testing.T) {
	released := importAPI(t, read(t, promise.Path("go-22e1f15.json.gz")), map[string]string{"hone/internal/model/chat": "hone/model/chat"})
	assert.Empty(t, breaks(t, readNames(t, "go-22e1f15.txt"), released, publicPackages(t, fixture.Root())))
}

const (
	samplePage = "Call `a.Open`, and see `a.Driver`, `a.Device` and `b.One`. `Close` ends it, and `PATH` is no name.\n" +
		"```go\nf := a.Open(a.Options{Rank: 1})\nf.Read(os.Stdin)\n```\n" +
		"```sh\necho a.Hidden\n```\n" +
		"| `a.File` | `Name`, `Flush` | It has no `Len`. |\n" +
		"| `a.Buffer` | `Len`, `ID` | |\n" +
		"| `a.Driver` | `Run` | |\n"
	sampleA = `package a
import "m/internal/ops"
type Buffer = ops.Buffer
type Options struct{ Rank Level; Name string; Hidden int }
type Level int
type File struct{ Name string; Base }
type Base struct{}
func (*Base) Flush() {}
func (*File) Read(any) {}
func (File) Close() {}
func (*File) Seek(int) {}
type Seeker interface{ Seek(int) }
func (Options) Seek(int) {}
type Driver interface{ Run() }
type Device interface{ Add() }
func Open(Options) *File { return nil }
func Hidden() {}`
	sampleB   = "package b\nconst One, Two = 1, 2"
	sampleOps = "package ops\ntype Buffer struct{ Len, ID, Cap int }\nfunc Helper() {}"
)

// sample writes and loads the sample module, with each old text replaced by a new one.
func sample(t *testing.T, oldNew ...string) []*types.Package {
	edit := strings.NewReplacer(oldNew...).Replace
	for pair := range slices.Chunk(oldNew, 2) {
		require.Contains(t, sampleA+sampleB+sampleOps, pair[0])
	}
	return publicPackages(t, honetest.WriteFiles(t, t.TempDir(), map[string]string{
		"go.mod": "module m\ngo 1.26", "a/a.go": edit(sampleA), "b/b.go": edit(sampleB), "internal/ops/ops.go": edit(sampleOps),
	}))
}

func TestAPageGivesItsNames(t *testing.T) {
	public := sample(t)
	names, err := documented(samplePage, public)
	require.NoError(t, err)
	assert.Equal(t, strings.Fields(`m/a.Buffer m/a.Buffer.ID m/a.Buffer.Len m/a.Device m/a.Driver m/a.Driver.Run
		m/a.File m/a.File.Close m/a.File.Flush m/a.File.Name m/a.File.Read m/a.Open m/a.Options m/a.Options.Rank m/b.One`), names)

	for name, text := range map[string]string{
		"a.Gone":      "`a.Gone`",
		"a.File.Gone": "```go\nf := a.File.Gone\n```",
		"File.Gone":   "`File.Gone`",
		"Gone":        "`Gone`",
		"Rank":        "| `a.File` | `Rank` |",
	} {
		_, err := documented(samplePage+text, public)
		assert.ErrorContains(t, err, "the page shows "+name+",")
	}
}

func TestOnlyAChangeToADocumentedNameIsABreak(t *testing.T) {
	public := sample(t)
	names, err := documented(samplePage, public)
	require.NoError(t, err)
	baseline := importAPI(t, exportAPI(t, public, names), nil)

	assert.Empty(t, breaks(t, names, baseline, sample(t,
		"func Hidden() {}", "func New() {}",
		"Name string; Hidden int", "Name int; New int",
		"func (*File) Seek(int)", "func (*File) Seek(string)",
		"func (Options) Seek(int) {}", "",
		"Add()", "Add(int); Mul()",
		"Open(Options)", "Open(named Options)",
		"Two = 1, 2", "Three = 1, 3",
		"Cap int }\nfunc Helper() {}", "New int }",
	)))
	assert.Equal(t, []string{
		"m/a.Buffer.ID: changed from int to string",
		"m/a.Driver: Driver.Stop added",
		"m/a.File.Close: removed",
		"m/a.File.Flush: Base.Flush changed from func() to func(int)",
		"m/a.File.Name: changed from string to int",
		"m/a.File.Read: changed from func(any) to func(string)",
		"m/a.Open: changed from func(Options) *File to func(Options, int) *File",
		"m/a.Options.Rank: Level changed from int to string",
		"m/b.One: value changed from 1 to 3",
	}, breaks(t, names, baseline, sample(t,
		"Len, ID, Cap int", "Len, Cap int; ID string",
		"Run()", "Run(); Stop()",
		"(File) Close", "(*File) Close",
		"Flush()", "Flush(int)",
		"Name string; Base", "Name int; Base",
		"Read(any)", "Read(string)",
		"Open(Options)", "Open(Options, int)",
		"Level int", "Level string",
		"= 1, 2", "= 3, 2",
	)))
	assert.Equal(t, []string{
		"m/a.Buffer.Len: removed", "m/a.File.Read: removed", "m/a.Open: removed", "m/a.Options.Rank: removed", "m/b.One: removed",
	}, breaks(t, names, baseline, sample(t, "Len,", "Size,", "Read(", "Load(", "Open(", "New(", "Rank ", "Size ", "package b", "package main")))
}
