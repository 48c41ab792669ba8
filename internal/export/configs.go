package export

import (
	_ "embed"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"hone/internal/jsonfile"
)

const (
	templateFile     = "chat_template.jinja"
	toolTemplateFile = "additional_chat_templates/tool_use.jinja"
)

// hermesPrelude does for a server what chat.Format does for a template that ignores tools.
//
//go:embed hermes.jinja
var hermesPrelude string

func (s *Source) needsPrelude() bool { return len(s.usage.tools) > 0 && s.format.IgnoresTools() }

// ownTemplate reports whether training used another template than the one that a server finds in the base model.
func (s *Source) ownTemplate() bool {
	return s.needsPrelude() || s.format.Source().Amended || s.format.Source() != s.format.Base().Source()
}

// writeChatFiles lays the adapter's tokenizer and training's templates over those in dir.
// Programs differ in which file's template they prefer, so no other template is left.
func (s *Source) writeChatFiles(dir string) error {
	if len(s.adapter.Files) == 0 && !s.ownTemplate() {
		return nil
	}
	if err := s.adapter.WriteFiles(dir); err != nil {
		return err
	}
	for _, name := range []string{"chat_template.json", filepath.Dir(toolTemplateFile)} {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	source := s.format.Source()
	files := map[string]string{templateFile: source.Template}
	if source.ToolTemplate != "" {
		files[toolTemplateFile] = source.ToolTemplate
	}
	if s.needsPrelude() {
		files[s.servedTemplate()] = strings.TrimSpace(hermesPrelude) + files[s.servedTemplate()]
	}
	config, err := readObject(filepath.Join(dir, "tokenizer_config.json"))
	if err != nil {
		return err
	} else if config["chat_template"] != nil {
		delete(config, "chat_template")
		files["tokenizer_config.json"] = indented(config) + "\n"
	}
	return writeFiles(dir, files)
}

// servedTemplate names the file of the template that training's conversations were written by.
func (s *Source) servedTemplate() string {
	if len(s.usage.tools) > 0 && s.format.Source().ToolTemplate != "" {
		return toolTemplateFile
	}
	return templateFile
}

// writeStopTokens makes a merged model stop where training's replies did. Qwen3.5 has no
// generation_config.json, and its config.json does not name the token that ends a turn.
func (s *Source) writeStopTokens(dir string) error {
	const name, key = "generation_config.json", "eos_token_id"
	config, err := readObject(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	var ids []int32
	if json.Unmarshal(config[key], &ids) != nil && config[key] != nil {
		ids = []int32{0}
		if err := json.Unmarshal(config[key], &ids[0]); err != nil {
			return err
		}
	}
	missing := slices.DeleteFunc(s.format.StopIDs(), func(id int32) bool { return slices.Contains(ids, id) })
	if len(missing) == 0 {
		return nil
	}
	config[key] = json.RawMessage(indented(append(ids, missing...)))
	return writeFiles(dir, map[string]string{name: indented(config) + "\n"})
}

// declareFloat32 keeps transformers, which loads a model in the type that its config names, from rounding it again.
func declareFloat32(dir string) error {
	const name = "config.json"
	config, err := readObject(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	config["dtype"] = json.RawMessage(`"float32"`) // Qwen3.5 names one only in its text_config
	return writeFiles(dir, map[string]string{name: declaredType.ReplaceAllString(indented(config), `${1}"float32"`) + "\n"})
}

var declaredType = regexp.MustCompile(`("(?:torch_)?dtype"\s*:\s*)"b?float16"`)

// readObject returns an empty object if there is no such file.
func readObject(path string) (map[string]json.RawMessage, error) {
	var object map[string]json.RawMessage
	if err := jsonfile.Read(path, &object); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if object == nil {
		object = map[string]json.RawMessage{}
	}
	return object, nil
}

func writeFiles(dir string, files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			return err
		}
	}
	return nil
}
