package lora

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hone/internal/atomicfile"
	"hone/internal/safetensors"
)

// ChatFiles are the files of a tokenizer and its templates, which trainers save beside an adapter.
var ChatFiles = []string{
	"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
	"chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
}

// Carried is what a loaded adapter has beside the decoder's matrices. Training leaves it as it is, and Save writes it again.
type Carried struct {
	// Files holds those of ChatFiles that its folder had.
	Files map[string][]byte
	// Vision holds its part on the vision tower, by names such as "visual.merger.linear_fc1".
	Vision map[string]Pair
}

// Pair is a module's A, [rank, in...], and B, [out, rank...].
type Pair struct{ A, B safetensors.Floats }

func readChatFiles(dir string) (files map[string][]byte, err error) {
	for _, name := range ChatFiles {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if files == nil {
			files = map[string][]byte{}
		}
		files[name] = content
	}
	return files, nil
}

// HasChatFiles reports whether dir, which may be "", holds any of ChatFiles.
func HasChatFiles(dir string) bool {
	return dir != "" && slices.ContainsFunc(ChatFiles, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// CopyChatFiles copies those of ChatFiles that the folder from has.
func CopyChatFiles(from, to string) error {
	files, err := readChatFiles(from)
	if err != nil {
		return err
	}
	return Carried{Files: files}.WriteFiles(to)
}

// WriteFiles writes Files into dir.
func (c Carried) WriteFiles(dir string) error {
	for name, content := range c.Files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := atomicfile.WriteFile(path, content); err != nil {
			return err
		}
	}
	return nil
}

// splitVision reads the tensors on the vision tower, and returns the others. It leaves out
// a module whose B is zero, as training on text alone leaves it, since that changes nothing.
func splitVision(tensors []safetensors.Tensor, rank int) (vision map[string]Pair, others []safetensors.Tensor, err error) {
	pairs := map[string]Pair{}
	for _, t := range tensors {
		name := tensorName.FindStringSubmatch(t.Name)[2]
		module, isA := strings.CutSuffix(name, suffixA)
		module, isB := strings.CutSuffix(module, suffixB)
		if !strings.HasPrefix(name, "visual.") || isA == isB {
			others = append(others, t)
			continue
		}
		values, err := t.Floats()
		if err != nil {
			return nil, nil, err
		} else if !finite(values) {
			return nil, nil, fmt.Errorf("tensor %q holds NaN or infinity; use an earlier checkpoint", t.Name)
		}
		pair, matrix := pairs[module], safetensors.Floats{Shape: t.Shape, Data: values}
		if isA {
			pair.A = matrix
		} else {
			pair.B = matrix
		}
		pairs[module] = pair
	}
	for module, p := range pairs {
		if len(p.A.Shape) < 2 || len(p.B.Shape) < 2 || p.A.Shape[0] != rank || p.B.Shape[1] != rank {
			return nil, nil, fmt.Errorf("%s lacks a lora_A or a lora_B of rank %d; save the adapter again", module, rank)
		}
		if slices.ContainsFunc(p.B.Data, func(x float32) bool { return x != 0 }) {
			if vision == nil {
				vision = map[string]Pair{}
			}
			vision[module] = p
		}
	}
	return vision, others, nil
}
