package runs

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"hone/internal/atomicfile"
	"hone/internal/corpus"
	"hone/internal/secret"
	"hone/internal/usage"
)

// What this process has read of configs and their files, it hides in all that it shows.

// learnedRuns holds the folders of the runs whose files have been read for their secrets.
var learnedRuns sync.Map

// learnSecrets learns those of the run's config, and of the code and settings in its bundle.
func (r *Run) learnSecrets() {
	secret.LearnSettings(asSettings(r.manifest.Config))
	if _, done := learnedRuns.Load(r.dir); !done {
		learnBundle(r.path(bundleDir), r.manifest.Config)
		learnedRuns.Store(r.dir, true)
	}
}

// learnBundle reads all in a bundle that is not data. The paths of c are relative to it.
func learnBundle(dir string, c Config) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // whatever needs the file reports it
		case !c.isData(name):
			secret.LearnFile(filepath.Join(dir, name))
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

// isData reports whether a name in the bundle of a stored config is a part of its data, corpus or tasks.
func (c Config) isData(name string) bool {
	return slices.ContainsFunc(c.inputs(), func(input *string) bool {
		_, inside := within(*input, name)
		return *input != "" && inside && (*input != "." || name != "." && corpus.IsDocument(name))
	})
}

// learnKeyFiles reads those beside a config, such as .env, which its code may load by itself.
func learnKeyFiles(dir string) {
	entries, _ := os.ReadDir(dir) // the config's own files report it
	for _, entry := range entries {
		if secret.HasCredentialName(entry.Name()) {
			secret.LearnFile(filepath.Join(dir, entry.Name()))
		}
	}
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

// asSettings returns a config as JSON decodes it, with its numbers exact.
func asSettings(config any) (settings map[string]any) {
	text, _ := json.Marshal(config) // a config holds nothing that JSON cannot
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&settings)
	return settings
}

func fromSettings(settings any) (c Config, err error) {
	text, err := json.Marshal(settings)
	if err == nil {
		err = json.Unmarshal(text, &c)
	}
	return c, err
}

// Public returns the config without its secrets, to be shown and not to be run.
func (c Config) Public() Config {
	public, _ := fromSettings(secret.HideSetting("", asSettings(c))) // no field changes its type
	public.Dir, public.CacheDir = c.Dir, c.CacheDir
	return public
}

// shortestSecret keeps a placeholder such as "none" from being taken for a key.
const shortestSecret = 16

// namedSecrets returns the long values of the variables that the config names, which no file of a run may hold.
func namedSecrets(c Config) map[string]string {
	secrets := map[string]string{}
	for _, variable := range secret.Variables(asSettings(c)) {
		if value := os.Getenv(variable); len(value) >= shortestSecret {
			secrets[variable] = value
		}
	}
	return secrets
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
