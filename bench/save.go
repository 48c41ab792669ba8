package bench

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"hone/internal/usage"
	"hone/model/randmodel"
	"hone/model/weights"
)

// Save writes the random model of a shape, with a tokenizer, as a new folder that transformers also loads.
func Save(ctx context.Context, shape, dir string) error {
	_, config, err := findShape(shape)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o777); err != nil {
		return usage.Wrap(err)
	}
	if err := os.Mkdir(dir, 0o777); errors.Is(err, fs.ErrExist) {
		return usage.Errorf("%s exists; give --save a new folder", dir)
	} else if err != nil {
		return usage.Wrap(err)
	}
	if err := writeModel(ctx, dir, config); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return nil
}

func writeModel(ctx context.Context, dir, config string) error {
	if err := randmodel.WriteContext(ctx, dir, []byte(config), weightSeed); err != nil {
		return err
	}
	c, err := weights.ReadConfig(dir)
	if err != nil {
		return err
	}
	return randmodel.WriteTokenizer(dir, c.Vocab)
}
