package tokenizer

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/jsonfile"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

func load(t *testing.T, family string) *Tokenizer {
	t.Helper()
	tok, err := Load(fixture.Path(family, "model"))
	require.NoError(t, err)
	return tok
}

func TestMatchesTheTokenizersLibrary(t *testing.T) {
	for _, family := range fixture.Families {
		t.Run(family, func(t *testing.T) {
			tok := load(t, family)
			var cases []struct {
				Text    string
				IDs     []int32
				Pieces  []string
				Decoded string `json:"decoded_skip_special"`
			}
			require.NoError(t, jsonfile.Read(fixture.Path(family, "expected", "tokenizer.json"), &cases))
			require.Len(t, cases, 61)
			var wg sync.WaitGroup
			for range 3 { // at once, and from the caches
				wg.Go(func() {
					for _, c := range cases {
						assert.Equal(t, c.IDs, tok.Encode(c.Text), "%q", c.Text)
						assert.Equal(t, c.Decoded, tok.Decode(c.IDs))
						if len(c.Pieces) > 0 {
							assert.Equal(t, c.Pieces, tok.split(c.Text))
						}
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestMergesAgreeWithTheNaiveAlgorithm(t *testing.T) {
	tok := load(t, "qwen3")
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var piece string
		for range 1 + random.IntN(12) {
			piece += strings.Repeat(tok.texts[random.IntN(840)], 1+random.IntN(3))
		}
		var want []int32
		for _, value := range []byte(piece) {
			want = append(want, tok.bpe.byteIDs[value])
		}
		for {
			at, best := none, merge{}
			for i := range len(want) - 1 {
				if m, ok := tok.bpe.merges[[2]int32(want[i:])]; ok && (at == none || m.rank < best.rank) {
					at, best = i, m
				}
			}
			if at == none {
				break
			}
			want = slices.Replace(want, at, at+2, best.id)
		}
		require.Equal(t, want, tok.bpe.append(nil, piece), "%q", piece)
	}
}

func TestLongRunsComeBackWhole(t *testing.T) {
	tok := load(t, "qwen3_5")
	for _, unit := range []string{"the", " ", "\n", "<", "\u0316"} {
		text := strings.Repeat(unit, 100_000)
		assert.True(t, tok.Decode(tok.Encode(text)) == text, "%q", unit)
		assert.Len(t, tok.split(text+"1x"), map[bool]int{true: 4, false: 3}[unit == " "], "%q", unit)
	}
}

func TestEncodePlainKeepsSpecialTokensAsText(t *testing.T) {
	tok := load(t, "qwen3_5")
	ids := tok.EncodePlain("<think>a<|im_end|>")
	assert.Equal(t, tok.Encode("<think>")[0], ids[0])
	assert.NotContains(t, ids, tok.Special()["<|im_end|>"])
	assert.Equal(t, "<think>a<|im_end|>", tok.Decode(ids))
}

func TestTokensOfTheConfigAreAdded(t *testing.T) {
	tok := load(t, "qwen3_5")
	assert.Equal(t, []int32{872}, tok.Encode("<|audio_pad|>"))
	assert.Equal(t, 873, tok.Size())
}

func TestDecodeGivesValidText(t *testing.T) {
	tok := load(t, "qwen3_5")
	for raw, want := range map[string]string{
		"a\xe6\x9d":         "a\uFFFD",
		"\xf0\x9f\x8cb":     "\uFFFDb",
		"\x80\x80é\xe6":     "\uFFFD\uFFFDé\uFFFD",
		"\xed\xa0\x80\xff.": "\uFFFD\uFFFD\uFFFD\uFFFD.",
	} {
		ids := []int32{-1, 895}
		for _, value := range []byte(raw) {
			ids = append(ids, tok.bpe.byteIDs[value])
		}
		assert.Equal(t, want, tok.Decode(ids))
	}
}

func TestLongestAddedTokenWins(t *testing.T) {
	var m matcher
	m.add("ab", 1)
	m.add("abcd", 2)
	m.add("bcde", 3)
	for text, want := range map[string][]any{
		"xabcde": {"x", int32(2), "e", true},
		"aabc":   {"a", int32(1), "c", true},
		"bcd":    {"bcd", int32(0), "", false},
	} {
		before, id, after, found := m.cut(text)
		assert.Equal(t, want, []any{before, id, after, found})
	}
}

func TestRefusesByName(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"normalizer", `{"type": "Sequence", "normalizers": [{"type": "NFKC"}]}`, `normalizer "NFKC"`},
		{"pre_tokenizer", `{"type": "Metaspace"}`, `pre-tokenizer "Metaspace"`},
		{"pre_tokenizer", `null`, "no ByteLevel"},
		{"pre_tokenizer", `{"type": "ByteLevel", "add_prefix_space": true}`, "add_prefix_space"},
		{"pre_tokenizer", `{"type": "Split", "pattern": {"Regex": "("}, "behavior": "Isolated"}`, "pattern"},
		{"model", `{"type": "Unigram", "vocab": [["a", 0.5]]}`, `model "Unigram"`},
		{"model", `{"type": "BPE", "byte_fallback": true}`, "byte_fallback"},
		{"model", `{"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}`, `merge 1 needs the token "aa"`},
		{"model", `{"type": "BPE", "vocab": {"a": 2000000000}}`, "out of range"},
		{"model", `7`, `"model" cannot be this number`},
		{"added_tokens", `[{"id": 900, "content": "<m>", "lstrip": true}]`, "lstrip"},
	} {
		var file map[string]json.RawMessage
		require.NoError(t, jsonfile.Read(fixture.Path("qwen3", "model", "tokenizer.json"), &file))
		file[c.key] = json.RawMessage(c.value)
		data, err := json.Marshal(file)
		require.NoError(t, err)
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), data, 0o600))
		_, err = Load(dir)
		assert.ErrorContains(t, err, c.want)
		assert.ErrorContains(t, err, "tokenizer.json")
		assert.True(t, usage.Is(err))
	}
	_, err := Load(t.TempDir())
	assert.ErrorContains(t, err, "tokenizer.json is missing")
}
