package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"hone/internal/jsonfile"
	"hone/internal/usage"
)

const (
	onlyByteLevel = "hone reads the byte-level BPE of Qwen, Llama 3 and SmolLM2"

	// Limits far above any real tokenizer's, so that a stranger's file cannot take all memory.
	maxID         = 1 << 22
	maxAddedBytes = 1024 // of one token
	maxTrieNodes  = 1 << 20
)

// tokenizerFile is what matters of tokenizer.json. The post-processor does not:
// it adds a BOS, which is the chat template's job.
type tokenizerFile struct {
	AddedTokens  []addedToken `json:"added_tokens"`
	Normalizer   *normalizer  `json:"normalizer"`
	PreTokenizer preTokenizer `json:"pre_tokenizer"`
	Model        struct {
		Type         string          `json:"type"`
		Vocab        json.RawMessage `json:"vocab"` // its shape depends on Type
		Merges       []mergeRule     `json:"merges"`
		IgnoreMerges bool            `json:"ignore_merges"`
		ByteFallback bool            `json:"byte_fallback"`
		Dropout      float64         `json:"dropout"`
		Prefix       string          `json:"continuing_subword_prefix"`
		Suffix       string          `json:"end_of_word_suffix"`
	} `json:"model"`
}

type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	SingleWord bool   `json:"single_word"`
	LStrip     bool   `json:"lstrip"`
	RStrip     bool   `json:"rstrip"`
}

type normalizer struct {
	Type  string       `json:"type"`
	Steps []normalizer `json:"normalizers"`
}

// mergeRule is a pair of tokens, saved as "a b" or as ["a", "b"].
type mergeRule [2]string

func (m *mergeRule) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[2]string)(m))
	}
	var joined string
	err := json.Unmarshal(data, &joined)
	m[0], m[1], _ = strings.Cut(joined, " ")
	return err
}

// Load reads dir/tokenizer.json, and any further added tokens from dir/tokenizer_config.json.
func Load(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	var file tokenizerFile
	if err := jsonfile.Read(path, &file); errors.Is(err, fs.ErrNotExist) {
		return nil, usage.Errorf("%s is missing; save the model's tokenizer there with save_pretrained", path)
	} else if err != nil {
		return nil, err
	}
	var config struct {
		AddedTokens map[int32]addedToken `json:"added_tokens_decoder"`
	}
	if err := jsonfile.Read(filepath.Join(dir, "tokenizer_config.json"), &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, id := range slices.Sorted(maps.Keys(config.AddedTokens)) {
		token := config.AddedTokens[id]
		token.ID = id
		file.AddedTokens = append(file.AddedTokens, token)
	}
	t, err := build(&file)
	if err != nil {
		return nil, usage.Errorf("%s: %w", path, err)
	}
	t.path = path
	return t, nil
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is not supported; %s", fmt.Sprintf(format, args...), onlyByteLevel)
}

func build(file *tokenizerFile) (t *Tokenizer, err error) {
	model := &file.Model
	switch {
	case model.Type != "BPE" && (model.Type != "" || model.Merges == nil): // early files name no type
		return nil, unsupported("tokenizer model %q", model.Type)
	case model.ByteFallback:
		return nil, unsupported("BPE with byte_fallback (SentencePiece)")
	case model.Dropout != 0:
		return nil, unsupported("BPE with dropout")
	case model.Prefix != "" || model.Suffix != "":
		return nil, unsupported("BPE with continuing_subword_prefix or end_of_word_suffix")
	}
	t = &Tokenizer{special: map[string]int32{}}
	if t.nfc, err = file.Normalizer.isNFC(); err != nil {
		return nil, err
	}
	if t.splitters, err = file.PreTokenizer.splitters(); err != nil {
		return nil, err
	}
	var vocab map[string]int32
	if err := json.Unmarshal(model.Vocab, &vocab); err != nil {
		return nil, fmt.Errorf("the vocabulary: %w", err)
	}
	if len(vocab) == 0 {
		return nil, errors.New("the vocabulary is empty")
	}
	for token, id := range vocab {
		text, _ := tokenBytes(token)
		if err := t.setText(id, text); err != nil {
			return nil, err
		}
	}
	if t.bpe, err = newBPE(vocab, model.Merges, model.IgnoreMerges); err != nil {
		return nil, err
	}
	return t, t.addTokens(file.AddedTokens)
}

// isNFC reports whether n composes text. Its only other choice is to do nothing.
func (n *normalizer) isNFC() (bool, error) {
	if n == nil {
		return false, nil
	}
	if n.Type != "NFC" && n.Type != "Sequence" {
		return false, unsupported("normalizer %q", n.Type)
	}
	nfc := n.Type == "NFC"
	for _, step := range n.Steps {
		composes, err := step.isNFC()
		if err != nil {
			return false, err
		}
		nfc = nfc || composes
	}
	return nfc, nil
}

// addTokens skips a token whose text or id an earlier one has.
func (t *Tokenizer) addTokens(tokens []addedToken) error {
	seenText, seenID := map[string]bool{"": true}, map[int32]bool{}
	for _, token := range tokens {
		if seenText[token.Content] || seenID[token.ID] {
			continue
		}
		seenText[token.Content], seenID[token.ID] = true, true
		if token.SingleWord || token.LStrip || token.RStrip {
			return unsupported("added token %q with single_word, lstrip or rstrip", token.Content)
		}
		if len(token.Content) > maxAddedBytes || t.added.nodes > maxTrieNodes {
			return fmt.Errorf("an added token is longer than %d bytes, or there are too many of them", maxAddedBytes)
		}
		t.added.add(token.Content, token.ID)
		text := ""
		if token.Special {
			t.special[token.Content] = token.ID
		} else {
			t.ordinary.add(token.Content, token.ID)
			text = token.Content
		}
		if err := t.setText(token.ID, text); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tokenizer) setText(id int32, text string) error {
	if id < 0 || id >= maxID {
		return fmt.Errorf("token id %d is out of range", id)
	}
	if missing := int(id) + 1 - len(t.texts); missing > 0 {
		t.texts = append(t.texts, make([]string, missing)...)
	}
	t.texts[id] = text
	return nil
}
