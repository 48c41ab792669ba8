package bundle

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"hone/internal/config"
	"hone/internal/corpus"
	"hone/internal/paths"
	"hone/internal/secret"
	"hone/internal/usage"
)

// LearnSecrets reads, for its secrets, all in a bundle that is not data. The paths of c are relative to it.
func LearnSecrets(dir string, c config.Config) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // whatever needs the file reports it
		case !IsData(c, name):
			secret.LearnFile(filepath.Join(dir, name))
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

// IsData reports whether a name in the bundle of a stored config is a part of its data, corpus or tasks.
func IsData(c config.Config, name string) bool {
	return slices.ContainsFunc(c.Inputs(), func(input *string) bool {
		_, inside := paths.Within(*input, name)
		return *input != "" && inside && (*input != "." || name != "." && corpus.IsDocument(name))
	})
}

// A secretGuard refuses a stream that holds a secret.
type secretGuard struct {
	path    string
	secrets map[string]string
	window  []byte // the end of the last write, where a secret may have begun
}

func (g *secretGuard) Write(p []byte) (int, error) {
	g.window = append(g.window, p...)
	keep := 0
	for variable, value := range g.secrets {
		if bytes.Contains(g.window, []byte(value)) {
			return 0, usage.Errorf("%s holds the value of $%s, and a run never stores a secret; take it out of the file", g.path, variable)
		}
		keep = max(keep, len(value))
	}
	g.window = slices.Delete(g.window, 0, max(len(g.window)-keep, 0))
	return len(p), nil
}
