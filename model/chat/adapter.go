package chat

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"hone/lora"
)

// LoadAdapted is Load for a model with the PEFT folder adapter, which may be "". Trainers save the tokenizer
// and the template that an adapter was trained with beside it, and each of those takes the place of the model's.
func LoadAdapted(dir, adapter string) (*Format, error) {
	base, err := Load(dir)
	if err != nil || !slices.ContainsFunc(lora.ChatFiles, func(name string) bool { return holds(adapter, name) }) {
		return base, err
	}
	f, err := loadOver(dir, adapter)
	if err != nil {
		return nil, err
	}
	f.base = base
	return f, nil
}

// Base returns the format of the model without its adapter.
func (f *Format) Base() *Format { return cmp.Or(f.base, f) }

// Source is the text that a Format's conversations are written by.
type Source struct {
	Template, ToolTemplate, BOS, EOS string
	// Amended says that the model's own template lacks the generation prompt that Template has.
	Amended bool
}

// Source returns the templates, and the tokens that they may name.
func (f *Format) Source() Source { return f.source }

// EndOfTurn returns the special token that the template writes after a reply, if it has one.
func (f *Format) EndOfTurn() (id int32, ok bool) {
	if f.turnEnd == nil {
		return 0, false
	}
	return f.turnEnd[0], true
}

// tokenizerFolder returns the one of the two folders whose tokenizer counts.
func tokenizerFolder(dir, adapter string) string {
	if holds(adapter, "tokenizer.json") {
		return adapter
	}
	return dir
}

// readChatFiles lays an adapter's named tokens and templates over the model's.
func readChatFiles(dir, adapter string) (config tokenizerConfig, sources templateSources, origin string, err error) {
	if config, err = readTokenizerConfig(dir); err == nil {
		sources, origin, err = readTemplates(dir, config.Templates)
	}
	if err != nil || adapter == "" {
		return config, sources, origin, err
	}
	own, err := readTokenizerConfig(adapter)
	if err != nil {
		return config, nil, "", err
	}
	config.BOS, config.EOS = cmp.Or(own.BOS, config.BOS), cmp.Or(own.EOS, config.EOS)
	config.Pad, config.Unknown = cmp.Or(own.Pad, config.Pad), cmp.Or(own.Unknown, config.Unknown)
	ownSources, ownOrigin, err := readTemplates(adapter, own.Templates)
	if ownSources["default"] != "" {
		sources, origin = ownSources, ownOrigin
	}
	return config, sources, origin, err
}

func holds(adapter, name string) bool {
	_, err := os.Stat(filepath.Join(adapter, name))
	return adapter != "" && !errors.Is(err, fs.ErrNotExist)
}
