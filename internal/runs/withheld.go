package runs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"hone/internal/bigfile"
	"hone/internal/config"
	"hone/internal/slurm"
	"hone/internal/usage"
)

const (
	withheldFile    = "withheld.json"
	withheldVersion = 1
)

// withheld is what a backup has kept from a run. Each part is lacking for as long as it is as the backup left it.
type withheld struct {
	Version int `json:"version"`
	// Keys holds the JSON that stands in each key of the config that had a secret.
	Keys map[string]string `json:"keys"`
	// Files holds the SHA-256 of each file of the bundle that lost a secret, or "" for one that was left out.
	Files map[string]string `json:"files"`
}

func (r *Run) withheld() (w withheld, err error) {
	w = withheld{withheldVersion, map[string]string{}, map[string]string{}}
	return w, ignoreAbsence(readJSON(r.path(withheldFile), withheldVersion, &w))
}

// lacking returns the withheld keys of c as the assignments that they need, and the withheld files.
func (r *Run) lacking(c config.Config) (sets, files []string, err error) {
	w, err := r.withheld()
	for _, name := range slices.Sorted(maps.Keys(w.Files)) {
		hash, err := bigfile.SHA256(context.Background(), r.path(bundleDir, name))
		if errors.Is(err, fs.ErrNotExist) || err == nil && hash == w.Files[name] {
			files = append(files, name)
		}
	}
	return c.Lacking(w.Keys), files, err
}

// CheckWithheld refuses a run from a backup that still lacks a secret, where c is the config that it is to be used with.
func (r *Run) CheckWithheld(c config.Config) error {
	sets, files, err := r.lacking(c)
	if err != nil || len(sets)+len(files) == 0 {
		return err
	}
	var steps []string
	for _, assignment := range sets {
		steps = append(steps, fmt.Sprintf("give --set %s with the secret in its place, or write that into %s", slurm.Quote(assignment), r.path(manifestFile)))
	}
	for _, name := range files {
		steps = append(steps, "copy the original to "+r.path(bundleDir, name))
	}
	return usage.Errorf("run %s is from a backup, which left its secrets out:\n  %s", r.ID(), strings.Join(steps, "\n  "))
}
