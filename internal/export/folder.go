package export

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"hone/internal/atomicfile"
	"hone/internal/bigfile"
	"hone/internal/jsonfile"
	"hone/internal/usage"
)

// An export lists its files with their hashes, so that a later one can replace those and nothing else.

// convertedFile is what the card has the user make from the base or the merged model.
const convertedFile = "model.gguf"

// checkTarget returns the absolute folder to write.
func (s *Source) checkTarget(ctx context.Context, o Options) (string, error) {
	if o.Dir == "" {
		return "", usage.Errorf("the output folder is missing; name it with -o DIR")
	}
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return "", err
	}
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		dir = target
	}
	if model, _ := filepath.EvalSymlinks(s.modelDir); within(dir, model) || within(model, dir) {
		return "", usage.Errorf("%s overlaps the base model's folder; name another", o.Dir)
	}
	_, err = s.replaceable(ctx, dir, o)
	return dir, err
}

func within(path, dir string) bool {
	rest, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rest)
}

// replaceable returns the files of the earlier export in dir, with its manifest last. It refuses a folder that o may not write to.
func (s *Source) replaceable(ctx context.Context, dir string, o Options) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !isStage(e.Name()) }) {
		return nil, nil
	} else if err != nil {
		return nil, usage.Wrap(err)
	}
	earlier, manifestName := readManifest(dir)
	switch {
	case manifestName == "":
		return nil, usage.Errorf("%s holds files that are no export; name a new or empty folder", o.Dir)
	case earlier.Files == nil:
		return nil, usage.Errorf("%s holds an export that does not list its files, so they cannot be told from yours; delete it, or name another folder", o.Dir)
	case !o.Force:
		return nil, usage.Errorf("%s holds an export; name another folder, or replace its files with --force", o.Dir)
	case exists(filepath.Join(dir, convertedFile)) && (o.Merged || earlier.Merged || earlier.BaseHash.SHA256 != s.inventory.Model.SHA256):
		return nil, usage.Errorf("%s was made for the earlier export, and the new one's commands would serve it; move or delete it, or name another folder",
			filepath.Join(o.Dir, convertedFile))
	}
	for _, name := range slices.Sorted(maps.Keys(earlier.Files)) {
		path := filepath.Join(dir, name)
		if !filepath.IsLocal(name) || !exists(path) {
			continue
		}
		if hash, err := bigfile.SHA256(ctx, path); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil || hash != earlier.Files[name] {
			return nil, usage.Errorf("%s has changed since it was exported, and --force would lose that; move or delete it, or name another folder", filepath.Join(o.Dir, name))
		}
		names = append(names, name)
	}
	return append(names, manifestName), nil
}

// readManifest returns the manifest of the export in dir and its name there, which is "" if there is none.
func readManifest(dir string) (manifest, string) {
	for _, name := range []string{manifestFile, filepath.Join(notesDir, manifestFile)} {
		var m manifest
		if jsonfile.Read(filepath.Join(dir, name), &m) == nil && m.Version > 0 && m.Run != "" {
			return m, name
		}
	}
	return manifest{}, ""
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// hashFiles returns the SHA-256 of each file under dir.
func hashFiles(ctx context.Context, dir string) (map[string]string, error) {
	hashes := map[string]string{}
	return hashes, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			hashes[name], err = bigfile.SHA256(ctx, filepath.Join(dir, name))
		}
		return err
	})
}

// stagePattern names the hidden folder in which an export is written. Only a killed process leaves it behind.
const stagePattern = ".tmp-export-*"

func isStage(name string) bool {
	matched, _ := filepath.Match(stagePattern, name)
	return matched
}

// writeFolder has fill write a whole export aside, and only then changes dir.
func (s *Source) writeFolder(ctx context.Context, dir string, o Options, fill func(tmp string) error) error {
	isNew := !exists(dir)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return usage.Wrap(err)
	}
	stage, err := os.MkdirTemp(dir, stagePattern)
	if err != nil {
		return usage.Wrap(err)
	}
	whole := filepath.Join(stage, "whole")
	if err = atomicfile.WriteDir(whole, fill); err == nil {
		err = s.install(ctx, whole, dir, o)
	}
	if err = cmp.Or(err, os.RemoveAll(stage)); err != nil && isNew {
		_ = os.Remove(dir) // unless it has gained files
	}
	return err
}

// install moves the export in from into dir. The earlier export goes before any of the new one comes, and a
// manifest is the last to go and the first to come, so a crash never leaves a mixture, or files that none lists.
func (s *Source) install(ctx context.Context, from, dir string, o Options) error {
	old, err := s.replaceable(ctx, dir, o) // again, since a merge takes minutes
	if err != nil {
		return err
	}
	m, manifestName := readManifest(from)
	names := append([]string{manifestName}, slices.Sorted(maps.Keys(m.Files))...)
	for _, name := range names {
		if exists(filepath.Join(dir, name)) && !slices.Contains(old, name) {
			return usage.Errorf("%s is no part of the earlier export, and the new one has a file of that name; move it, or name another folder", filepath.Join(o.Dir, name))
		}
	}
	for _, name := range old {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return err
		}
		for parent := filepath.Dir(name); parent != "." && isEmptyFolder(filepath.Join(dir, parent)); parent = filepath.Dir(parent) {
			_ = os.Remove(filepath.Join(dir, parent)) // one that stays does no harm
		}
	}
	for _, name := range names {
		to := filepath.Join(dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(to), 0o777), os.Rename(filepath.Join(from, name), to)); err != nil {
			return err
		}
	}
	return nil
}

func isEmptyFolder(path string) bool {
	entries, err := os.ReadDir(path)
	info, statErr := os.Lstat(path)
	return err == nil && statErr == nil && info.IsDir() && len(entries) == 0
}
