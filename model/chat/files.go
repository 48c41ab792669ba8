package chat

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"hone/internal/jsonfile"
	"hone/internal/textfile"
)

// tokenizerConfig is what matters of tokenizer_config.json.
type tokenizerConfig struct {
	BOS       tokenText       `json:"bos_token"`
	EOS       tokenText       `json:"eos_token"`
	Pad       tokenText       `json:"pad_token"`
	Unknown   tokenText       `json:"unk_token"`
	Templates templateSources `json:"chat_template"`
}

func (c tokenizerConfig) namedTokens() map[string]tokenText {
	return map[string]tokenText{"bos_token": c.BOS, "eos_token": c.EOS, "pad_token": c.Pad, "unk_token": c.Unknown}
}

// tokenText is saved as a string, or as an object with that content.
type tokenText string

func (t *tokenText) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	return json.Unmarshal(data, &struct{ Content *string }{(*string)(t)})
}

// templateSources holds templates by name. It is saved as one string, the default, or as a list.
type templateSources map[string]string

func (s *templateSources) UnmarshalJSON(data []byte) error {
	var list []struct{ Name, Template string }
	var single string
	if json.Unmarshal(data, &single) != nil {
		if err := json.Unmarshal(data, &list); err != nil {
			return err
		}
	}
	*s = templateSources{"default": single}
	for _, named := range list {
		(*s)[named.Name] = named.Template
	}
	return nil
}

// idList is saved as one id or as a list.
type idList []int32

func (l *idList) UnmarshalJSON(data []byte) error {
	if data[0] == '[' || data[0] == 'n' {
		return json.Unmarshal(data, (*[]int32)(l))
	}
	*l = idList{0}
	return json.Unmarshal(data, &(*l)[0])
}

func readTokenizerConfig(dir string) (config tokenizerConfig, err error) {
	// Older models name their tokens in the first file; the second overrides it.
	for _, name := range []string{"special_tokens_map.json", "tokenizer_config.json"} {
		if err := readJSON(filepath.Join(dir, name), &config); err != nil {
			return config, err
		}
	}
	return config, nil
}

// readTemplates returns the templates of the first file that has any, and its path.
func readTemplates(dir string, inConfig templateSources) (sources templateSources, origin string, err error) {
	origin = filepath.Join(dir, "chat_template.jinja")
	plain, err := readText(origin)
	if err != nil {
		return nil, "", err
	}
	if len(plain) > 0 {
		withTools, err := readText(filepath.Join(dir, "additional_chat_templates", "tool_use.jinja"))
		return templateSources{"default": string(plain), "tool_use": string(withTools)}, origin, err
	}
	origin = filepath.Join(dir, "chat_template.json")
	var file tokenizerConfig
	if err := readJSON(origin, &file); err != nil || file.Templates["default"] != "" {
		return file.Templates, origin, err
	}
	return inConfig, filepath.Join(dir, "tokenizer_config.json"), nil
}

// readEOSIDs returns the eos ids of the model's configs, less those that it cannot sample.
func readEOSIDs(dir string, tokenizerSize int) ([]int32, error) {
	type config struct {
		EOS       idList  `json:"eos_token_id"`
		VocabSize int     `json:"vocab_size"`
		Text      *config `json:"text_config"`
	}
	var ids []int32
	size := tokenizerSize
	for _, name := range []string{"config.json", "generation_config.json"} {
		c := new(config)
		if err := readJSON(filepath.Join(dir, name), c); err != nil {
			return nil, err
		}
		for ; c != nil; c = c.Text {
			ids, size = append(ids, c.EOS...), max(size, c.VocabSize)
		}
	}
	return slices.DeleteFunc(ids, func(id int32) bool { return id < 0 || int(id) >= size }), nil
}

// readJSON does nothing if there is no such file.
func readJSON(path string, into any) error {
	if err := jsonfile.Read(path, into); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// readText returns nil if there is no such file.
func readText(path string) ([]byte, error) {
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}
