package randmodel

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"hone/internal/atomicfile"
	"hone/internal/usage"
)

const (
	assistant, end = "<|assistant|>", "<|end|>"
	firstWord      = 256 + 2
	words          = 26 * 26 * 26 * 26

	template = `{% for m in messages %}{% if m.role == 'assistant' %}` + assistant + `{{ m.content }}` + end +
		`{% else %}{{ m.content }}{% endif %}{% endfor %}{% if add_generation_prompt %}` + assistant + `{% endif %}`
)

type object = map[string]any

// WriteTokenizer puts a tokenizer of that size and a chat template into dir. Its
// tokens are the bytes, two that mark a reply, and the words "-aaaa", "-aaab" and
// so on. Words never merge, so a text of them spells exactly the ids that it is made from.
func WriteTokenizer(dir string, size int) error {
	if size < firstWord || size > firstWord+words {
		return usage.Errorf("vocab_size is %d; a random model's tokenizer needs from %d to %d", size, firstWord, firstWord+words)
	}
	vocab := map[string]int{assistant: 256, end: 257}
	standIn := rune(256) // byte-level BPE spells the bytes that do not print with these
	for b := range rune(256) {
		letter := b
		if b <= ' ' || (b >= 0x7f && b <= 0xa0) || b == 0xad {
			letter, standIn = standIn, standIn+1
		}
		vocab[string(letter)] = int(b)
	}
	for n := range size - firstWord {
		vocab[fmt.Sprintf("-%c%c%c%c", 'a'+n/26/26/26, 'a'+n/26/26%26, 'a'+n/26%26, 'a'+n%26)] = firstWord + n
	}
	special := func(text string) object {
		return object{"id": vocab[text], "content": text, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
	split := object{"type": "Split", "pattern": object{"Regex": "-[a-z]{4}"}, "behavior": "Isolated", "invert": false}
	for name, content := range map[string]object{
		"tokenizer.json": {
			"version":       "1.0",
			"added_tokens":  []object{special(assistant), special(end)},
			"pre_tokenizer": object{"type": "Sequence", "pretokenizers": []object{split, byteLevel}},
			"decoder":       byteLevel,
			"model":         object{"type": "BPE", "vocab": vocab, "merges": []string{}, "ignore_merges": true},
		},
		"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": end, "pad_token": end, "chat_template": template},
	} {
		text, err := json.Marshal(content)
		if err == nil {
			err = atomicfile.WriteFile(filepath.Join(dir, name), text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
