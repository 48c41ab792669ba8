// Package release tests what a release ships and promises.
package release

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/promise"
)

func TestPromisesAreKept(t *testing.T) {
	promise.Check(t, "go.json.gz",
		func() []byte { return exportAPI(t, source(t)) },
		func(promised, today []byte) []string { return apiBreaks(t, promised, today) })
}

// source returns the repository's root. It lists every folder, so that go test keeps no result from before an edit.
func source(t *testing.T) string {
	require.NoError(t, fs.WalkDir(os.DirFS(fixture.Root()), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && path != ".ci" && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	}))
	return fixture.Root()
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// storedAPI holds each public package's export data, which is what apidiff compares.
type storedAPI struct {
	Version  int               `json:"version"`
	Packages map[string][]byte `json:"packages"`
}

func exportAPI(t *testing.T, dir string) []byte {
	config := &packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes, Env: append(os.Environ(), "CGO_ENABLED=0")}
	loaded, err := packages.Load(config, "./...")
	require.NoError(t, err)
	api := storedAPI{1, map[string][]byte{}}
	for _, p := range loaded {
		require.Empty(t, p.Errors)
		if p.Name != "main" && !isInternal(p.PkgPath) && slices.ContainsFunc(p.Types.Scope().Names(), token.IsExported) {
			var data bytes.Buffer
			require.NoError(t, gcexportdata.Write(&data, token.NewFileSet(), p.Types)) // an empty set leaves out file names
			api.Packages[p.PkgPath] = data.Bytes()
		}
	}
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	require.NoError(t, errors.Join(json.NewEncoder(zipper).Encode(api), zipper.Close()))
	return out.Bytes()
}

// importAPI returns the public packages, and by path those and all that they refer to.
func importAPI(t *testing.T, stored []byte) (public []*types.Package, all map[string]*types.Package) {
	var api storedAPI
	text, err := gzip.NewReader(bytes.NewReader(stored))
	require.NoError(t, err)
	require.NoError(t, json.NewDecoder(text).Decode(&api))
	require.Equal(t, 1, api.Version)
	all = map[string]*types.Package{}
	for _, path := range slices.Sorted(maps.Keys(api.Packages)) {
		p, err := gcexportdata.Read(bytes.NewReader(api.Packages[path]), token.NewFileSet(), all, path)
		require.NoError(t, err)
		public = append(public, p)
	}
	return public, all
}

func apiBreaks(t *testing.T, promised, today []byte) (breaks []string) {
	before, _ := importAPI(t, promised)
	_, after := importAPI(t, today)
	compare := func(old *types.Package, about *regexp.Regexp) {
		if after[old.Path()] == nil {
			breaks = append(breaks, old.Path()+": removed")
			return
		}
		for _, change := range apidiff.Changes(old, after[old.Path()]).Changes {
			if !change.Compatible && about.MatchString(change.Message) {
				breaks = append(breaks, old.Path()+": "+change.Message)
			}
		}
	}
	for _, old := range before {
		compare(old, regexp.MustCompile(``))
		// apidiff does not look into another package's type, which an alias makes public.
		for _, name := range old.Scope().Names() {
			alias, isType := old.Scope().Lookup(name).(*types.TypeName)
			if !isType || !alias.Exported() {
				continue
			}
			if named, ok := types.Unalias(alias.Type()).(*types.Named); ok && named.Obj().Pkg() != nil && isInternal(named.Obj().Pkg().Path()) {
				compare(named.Obj().Pkg(), regexp.MustCompile(`^(\(\*)?`+named.Obj().Name()+`\b`))
			}
		}
	}
	return breaks
}

func writeFiles(t *testing.T, dir string, files map[string]string) string {
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestABreakOfTheGoAPIIsCaught(t *testing.T) {
	export := func(files map[string]string) []byte {
		files["go.mod"] = "module m\ngo 1.26"
		dir := writeFiles(t, t.TempDir(), files)
		return exportAPI(t, dir)
	}
	const head = "package a\nimport \"m/internal/ops\"\ntype Buffer = ops.Buffer\n"
	promised := export(map[string]string{
		"a/a.go":              head + "type Options struct{ Rank int }\ntype Driver interface{ Run() }\nfunc Open(string) {}\nfunc Close() {}",
		"b/b.go":              "package b\nconst One = 1",
		"internal/ops/ops.go": "package ops\ntype Buffer struct{ Len int }\nfunc Helper() {}",
	})
	assert.Empty(t, apiBreaks(t, promised, export(map[string]string{
		"a/a.go":              head + "type Options struct{ Rank, New int }\ntype Driver interface{ Run() }\nfunc Open(name string) {}\nfunc Close() {}\nfunc New() {}",
		"b/b.go":              "package b\nconst One = 1",
		"c/c.go":              "package c\nconst New = 1",
		"internal/ops/ops.go": "package ops\ntype Buffer struct{ Len, New int }",
	})))
	assert.ElementsMatch(t, []string{
		"m/a: Close: removed",
		"m/a: Driver.Stop: added",
		"m/a: Open: changed from func(string) to func(string, int)",
		"m/a: Options.Rank: changed from int to string",
		"m/internal/ops: Buffer.Len: removed",
		"m/b: removed",
	}, apiBreaks(t, promised, export(map[string]string{
		"a/a.go":              head + "type Options struct{ Rank string }\ntype Driver interface{ Run(); Stop() }\nfunc Open(string, int) {}",
		"internal/ops/ops.go": "package ops\ntype Buffer struct{ Size int }",
	})))
}
