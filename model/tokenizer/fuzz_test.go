package tokenizer

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

// FuzzEncode checks that text comes back whole, and that plain text yields no special token.
func FuzzEncode(f *testing.F) {
	var all []*Tokenizer
	for _, family := range []string{"qwen3_5", "llama3"} {
		tok, err := Load(fixture.Path(family, "model"))
		require.NoError(f, err)
		all = append(all, tok)
	}
	f.Add("It's 12345 e\u0301 \r\n\n  自行车<think><|im_end|>\xff")
	f.Fuzz(func(t *testing.T, text string) {
		for _, tok := range all {
			ids, want := tok.EncodePlain(text), replaceInvalid(text)
			require.NoError(t, tok.Err())
			for _, special := range tok.special {
				require.NotContains(t, ids, special)
			}
			if got := tok.Decode(ids); tok.nfc {
				require.Equal(t, composed(want), composed(got))
			} else {
				require.Equal(t, want, got)
			}
		}
	})
}

func fileWith(pattern, added string) string {
	quoted, _ := json.Marshal(pattern)
	return fmt.Sprintf(`{"added_tokens":[{"id":4,"content":%q,"special":true}],"normalizer":{"type":"NFC"},`+
		`"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":%s},"behavior":"Isolated"},{"type":"ByteLevel"}]},`+
		`"model":{"type":"BPE","vocab":{"a":0,"b":1,"ab":2,"Ġ":3},"merges":["a b"]}}`, added, quoted)
}

func loadText(t *testing.T, text string) (*Tokenizer, error) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(text), 0o600))
	return Load(dir)
}

// FuzzLoad checks that any tokenizer which loads splits text without loss, and gives only ids that it has.
func FuzzLoad(f *testing.F) {
	f.Add(fileWith(`(?<=a)b*|\s+(?!\S)|`, "<s>"), "ab<s> abba é")
	f.Fuzz(func(t *testing.T, file, text string) {
		tok, err := loadText(t, file)
		if err != nil {
			require.True(t, usage.Is(err), err)
			return
		}
		for _, id := range tok.Encode(text) {
			require.True(t, id >= 0 && int(id) < tok.Size(), id)
		}
		if text = composed(text); utf8.ValidString(text) && tok.Err() == nil {
			require.Equal(t, text, strings.Join(tok.split(text), ""))
		}
	})
}

func TestAPatternCannotRunForEver(t *testing.T) {
	defer func(saved time.Duration) { matchTimeout = saved }(matchTimeout)
	matchTimeout = 50 * time.Millisecond
	for pattern, text := range map[string]string{
		`(a|aa)+\1(?=b)`:         strings.Repeat("a", 200) + " b",                  // one match never ends
		`(?:a|aa){1,16}(?=b)c|.`: strings.Repeat(strings.Repeat("a", 99)+" ", 200), // each ends, but there are many
	} {
		tok, err := loadText(t, fileWith(pattern, "<s>"))
		require.NoError(t, err)
		tok.Encode(text)
		assert.ErrorContains(t, tok.Err(), "tokenizer.json: the pre-tokenizer's pattern takes too long", pattern)
		assert.True(t, usage.Is(tok.Err()))
	}
}

func TestLargePartsAreRefused(t *testing.T) {
	_, err := loadText(t, fileWith(strings.Repeat("(", maxPatternBytes+1), "<s>"))
	assert.ErrorContains(t, err, "pattern of more than 4096 bytes")
	_, err = loadText(t, fileWith("a", strings.Repeat("a", maxAddedBytes+1)))
	assert.ErrorContains(t, err, "longer than 1024 bytes")
}

func TestAFileSavedAsUTF16Loads(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(fileWith("a", "<s>"))
	require.NoError(t, err)
	tok, err := loadText(t, wide)
	require.NoError(t, err)
	assert.Equal(t, []int32{1, 3, 4}, tok.Encode("b <s>"))
}
