package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

// companions are the usual files of a model that hone does not read, but other programs or people do.
var companions = []string{
	"preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json", "vocab.json", "merges.txt", "added_tokens.json",
	"README.md", "LICENSE", "LICENSE.txt", "NOTICE", "USE_POLICY.md",
}

// FetchCompanions adds a model's processor configs, vocabulary files, card and licence to
// dir, which Resolve returned for its hub name.
func FetchCompanions(ctx context.Context, name, dir string) error {
	s, err := readSettings()
	if err != nil {
		return err
	}
	name, _, _ = strings.Cut(name, "@")
	r, commit := repo{name: name, cache: cache{root: s.cacheRoot, name: name}, client: newClient(s), progress: io.Discard, impatient: true}, filepath.Base(dir)
	for _, file := range companions {
		if r.cache.knowsAll(commit, []string{file}) {
			continue
		}
		if s.offline {
			return errors.New("HF_HUB_OFFLINE is set")
		}
		if err := r.fetchIfAny(ctx, commit, file); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}
