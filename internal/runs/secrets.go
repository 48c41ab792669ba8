package runs

import (
	"os"
	"sync"

	"hone/internal/atomicfile"
	"hone/internal/bundle"
	"hone/internal/paths"
	"hone/internal/secret"
)

// What this process has read of configs and their files, it hides in all that it shows.

// learnedRuns holds the folders of the runs whose files have been read for their secrets.
var learnedRuns sync.Map

// learnSecrets learns those of the run's config, and of the code and settings in its bundle.
func (r *Run) learnSecrets() {
	r.manifest.Config.LearnSecrets()
	if _, done := learnedRuns.Load(r.dir); !done {
		bundle.LearnSecrets(r.path(bundleDir), r.manifest.Config)
		learnedRuns.Store(r.dir, true)
	}
}

// CleanLogs takes the secrets out of what earlier workers printed to files, which an older hone kept as it came.
// The caller must have reserved the run.
func (r *Run) CleanLogs() {
	for _, name := range paths.Glob(r.dir, "*.log") {
		text, _ := os.ReadFile(r.path(name)) // a log that cannot be cleaned must not hold up the run
		if clean := secret.Hide(string(text)); clean != string(text) {
			_ = atomicfile.WriteFile(r.path(name), []byte(clean))
		}
	}
}
