package runs

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"hone/internal/atomicfile"
	"hone/internal/config"
	"hone/internal/corpus"
	"hone/internal/secret"
	"hone/internal/usage"
)

// What this process has read of configs and their files, it hides in all that it shows.

// learnedRuns holds the folders of the runs whose files have been read for their secrets.
var learnedRuns sync.Map

// learnSecrets learns those of the run's config, and of the code and settings in its bundle.
func (r *Run) learnSecrets() {
	r.manifest.Config.LearnSecrets()
	if _, done := learnedRuns.Load(r.dir); !done {
		learnBundle(r.path(bundleDir), r.manifest.Config)
		learnedRuns.Store(r.dir, true)
	}
}

// learnBundle reads all in a bundle that is not data. The paths of c are relative to it.
func learnBundle(dir string, c config.Config) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // whatever needs the file reports it
		case !isData(c, name):
			secret.LearnFile(filepath.Join(dir, name))
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

// isData reports whether a name in the bundle of a stored config is a part of its data, corpus or tasks.
func isData(c config.Config, name string) bool {
	return slices.ContainsFunc(c.Inputs(), func(input *string) bool {
		_, inside := within(*input, name)
		return *input != "" && inside && (*input != "." || name != "." && corpus.IsDocument(name))
	})
}

// CleanLogs takes the secrets out of what earlier workers printed to files, which an older hone kept as it came.
// The caller must have reserved the run.
func (r *Run) CleanLogs() {
	for _, name := range glob(r.dir, "*.log") {
		text, _ := os.ReadFile(r.path(name)) // a log that cannot be cleaned must not hold up the run
		if clean := secret.Hide(string(text)); clean != string(text) {
			_ = atomicfile.WriteFile(r.path(name), []byte(clean))
		}
	}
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
