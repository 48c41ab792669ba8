package runs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"hone/internal/atomicfile"
	"hone/internal/bundle"
	"hone/internal/config"
	"hone/internal/usage"
	"hone/lora"
)

// packedAdapter is where Pack puts a starting adapter.
const packedAdapter = "hone-start-adapter"

// Pack copies the inputs of a config to the folder to, and returns the config to post beside them.
func Pack(path string, sets []string, to string, forEval bool) (map[string]any, error) {
	o, err := config.LoadOutgoing(path, sets, forEval)
	if err != nil {
		return nil, err
	}
	if o.Adapter != "" {
		if err := copyAdapter(o.Adapter, filepath.Join(to, packedAdapter)); err != nil {
			return nil, usage.Errorf("adapter: %w", err)
		}
	}
	sent, err := bundle.Copy(o.Local, to)
	if err != nil {
		return nil, fmt.Errorf("cannot gather the config's inputs: %w", err)
	}
	return o.Tables(sent.Config, packedAdapter), nil
}

func copyAdapter(from, to string) error {
	errs := []error{os.MkdirAll(to, 0o700), lora.CopyChatFiles(from, to)}
	for _, path := range adapterFiles(from) {
		content, err := os.ReadFile(path)
		if err == nil {
			err = atomicfile.WriteFile(filepath.Join(to, filepath.Base(path)), content)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
