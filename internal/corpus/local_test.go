package corpus

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func file(t *testing.T, name, text string) string {
	return filepath.Join(folder(t, map[string]string{name: text}), name)
}

func TestLocalSearch(t *testing.T) {
	c := open(t, Config{Path: file(t, "chunks.jsonl", `{"id":"a","text":"Helmets come in five sizes."}
{"id":"b","text":"自行车有两个轮子"}
{"id":9007199254740993,"text":"The café sells helmets, NOT bells.","source":"café.md"}
{"id":"d","text":"साइकिल की घंटी"}`)})
	for query, want := range map[string][]string{
		"Which helmet sizes?": {"a", "9007199254740993"},
		"几个轮子?":               {"b"},
		"CAFE":                {"9007199254740993"},
		"घंटी":                {"d"},
		"five NOT sizes":      {"a", "9007199254740993"},
		"siz*":                nil,
		`"`:                   nil,
	} {
		assert.Equal(t, want, search(t, c, query, 5), query)
	}
	queriesAreText(t, c)
	assert.Equal(t, Chunk{"a", "a", "Helmets come in five sizes."}, all(t, c)[0])
}

func TestFolderIDsSurviveEditsElsewhere(t *testing.T) {
	files := map[string]string{
		"shop/Our Bikes.md": "# Road\nFast.\n# Road\nFast.\n", "日本.txt": "Café.", "logo.png": "\x89PNG", ".git/x.md": "Hidden.", "empty.md": "",
	}
	before, skipped, err := Read(t.Context(), Config{Path: folder(t, files)})
	require.NoError(t, err)
	assert.Equal(t, []string{"logo.png"}, skipped)
	require.Len(t, before, 3)
	assert.Equal(t, Chunk{"our-bikes#289b9fa6", "shop/Our Bikes.md", "Road\n\nFast."}, before[0])
	assert.NotEqual(t, before[0].ID, before[1].ID)
	assert.Regexp(t, `^doc#[0-9a-f]{8}$`, before[2].ID)

	files["a.md"], files["shop/Our Bikes.md"] = "New.", "# Gravel\r\nNew.\r\n"+files["shop/Our Bikes.md"]
	assert.Equal(t, before, all(t, open(t, Config{Path: folder(t, files)}))[2:])
	assert.Equal(t, before[2].ID, newID("日本.txt", "Cafe\u0301.", map[string]bool{}))
}

func TestChunksUnderOtherNames(t *testing.T) {
	c := open(t, Config{Path: file(t, "c.csv", "Key;Body;meta\n007;Hello;\"{\"\"file\"\": \"\"a.md\"\"}\"\n"), IDColumn: "key", TextColumn: "body", SourceColumn: "meta.file"})
	assert.Equal(t, []Chunk{{"007", "a.md", "Hello"}}, all(t, c))
}

func TestRefusals(t *testing.T) {
	const server = "http://store.invalid"
	for want, config := range map[string]Config{
		`c.jsonl:2: the id "a" is also on line 1`: {Path: file(t, "c.jsonl", "{\"id\":\"a\",\"text\":\"x\"}\n{\"id\":\"a\",\"text\":\"y\"}")},
		`c.jsonl:1: the row has no text`:          {Path: file(t, "c.jsonl", `{"id":"a","body":"x"}`)},
		`c.jsonl:1: the row has no id`:            {Path: file(t, "c.jsonl", `{"text":"x"}`)},
		`there is no column "from"`:               {Path: file(t, "c.jsonl", `{"id":"a","text":"x"}`), SourceColumn: "from"},
		"b.txt:2: the text is not valid UTF-8":    {Path: folder(t, map[string]string{"a.md": "\xe9", "b.txt": "Fine.\n\xe9"})},
		"has no text in Markdown":                 {Path: folder(t, map[string]string{"a.docx": "PK"})},
		"corpus.kind is \"pg\"; it must be":       {Kind: "pg"},
		"corpus.table is for the kind postgres":   {Table: "t"},
		"it must be keyword for the kind local":   {Path: "x", Mode: "vector"},
		"corpus.chunk_chars must be at least":     {Path: "x", ChunkChars: -1},
		"corpus.url must not hold a password":     {Kind: "postgres", URL: "postgres://u:p@store.invalid/d", Table: "t"},
		"corpus.embedding_model is missing":       {Kind: "turbopuffer", URL: server, Namespace: "n", Mode: "hybrid"},
		"HONE_TEST_UNSET is not set":              {Kind: "chroma", URL: server, Collection: "c", APIKeyEnv: "HONE_TEST_UNSET"},
	} {
		_, err := newCorpus(config)
		if err == nil && config.kind() == kindLocal {
			_, err = Open(t.Context(), config)
		}
		assert.ErrorContains(t, err, want)
		assert.True(t, usage.Is(err), want)
	}
}

func TestLoadConfig(t *testing.T) {
	path := file(t, "c.toml", "method = \"grpo\"\n[corpus]\npath = \"docs\"\n")
	c, err := LoadConfig(path)
	require.NoError(t, err)
	assert.Equal(t, Config{Path: filepath.Join(filepath.Dir(path), "docs")}, c)
	_, err = LoadConfig(file(t, "c.toml", "[corpus]\npth = \"docs\"\n"))
	assert.ErrorContains(t, err, `unknown key "corpus.pth" (did you mean "path"?)`)
}

func TestFusionPrefersWhatBothRankingsHold(t *testing.T) {
	assert.Equal(t, []record{{id: "b"}, {id: "a"}, {id: "c"}}, fuse([]record{{id: "a"}, {id: "b"}}, []record{{id: "c"}, {id: "b"}}))
}
