package corpus

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/random"
	"hone/internal/usage"
)

// This file is what every store must do. The others start the stores.

func open(t *testing.T, config Config) *Corpus {
	t.Helper()
	c, err := Open(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func all(t *testing.T, c *Corpus) (chunks []Chunk) {
	t.Helper()
	for chunk, err := range c.Chunks(t.Context()) {
		require.NoError(t, err)
		chunks = append(chunks, chunk)
	}
	return chunks
}

func search(t *testing.T, c *Corpus, query string, limit int) (ids []string) {
	t.Helper()
	found, err := c.Search(t.Context(), query, limit)
	require.NoError(t, err, query)
	for _, chunk := range found {
		ids = append(ids, chunk.ID)
	}
	return ids
}

func queriesAreText(t *testing.T, c *Corpus) {
	for _, query := range []string{
		`"unclosed`, "a' OR 1=1; --", "NEAR(a b", "text: a AND", "a & !b <-> c:*", `a\`, "a\x00b", "a\xff", "$1 %s", "\u0301", "the", "http://a.b/c?d='e'&f",
		strings.Repeat("long ", 1e5),
	} {
		search(t, c, query, 3)
	}
}

// meaning is a toy embedding: texts about heads and about noise each have a place, and all others are spread over the rest
// of the circle. In one clump they would be equal in float32, and an HNSW index would lose its links to the first two.
func meaning(text string) []float32 {
	text = strings.ToLower(text)
	share := float64(random.Hash(uint64(crc32.ChecksumIEEE([]byte(text))))) / math.MaxUint64
	angle := 2.2 + 4.8*share
	switch {
	case strings.Contains(text, "helmet"), strings.Contains(text, "headgear"):
		angle = 1 + share/20
	case strings.Contains(text, "bell"):
		angle = 2 - share/20
	}
	return []float32{float32(math.Cos(angle)), float32(math.Sin(angle))}
}

// embeddings is a mock of an embeddings endpoint. It refuses texts beyond its budget.
type embeddings struct{ budget atomic.Int64 }

func (e *embeddings) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct{ Input []string }
	if json.NewDecoder(r.Body).Decode(&request) != nil || e.budget.Add(-int64(len(request.Input))) < 0 {
		w.WriteHeader(http.StatusPaymentRequired)
		return
	}
	var data []object
	for i, text := range request.Input {
		data = append(data, object{"index": i, "embedding": meaning(text)})
	}
	reply(w, object{"data": data})
}

type object = map[string]any

func reply(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func withEmbeddings(t *testing.T, config Config) (Config, *embeddings) {
	e := &embeddings{}
	e.budget.Store(1e6)
	config.EmbeddingBaseURL, config.EmbeddingModel = serve(t, e), "toy"
	return config, e
}

// shop has more chunks than any store's page.
func shop() []Chunk {
	chunks := []Chunk{{"gear#1", "gear.md", "Helmets come in five sizes."}, {"gear#2 &'", "gear.md", `A brass bell costs 6 € ("each").`}}
	for i := range turbopufferPage {
		chunks = append(chunks, Chunk{fmt.Sprint("log#", i), "log.txt", fmt.Sprintf("Order n%d was shipped.", i)})
	}
	return chunks
}

// exercise loads a store that does not exist yet, and reads and searches it.
func exercise(t *testing.T, config Config) {
	config, endpoint := withEmbeddings(t, config)
	chunks := shop()
	_, err := Open(t.Context(), config)
	require.ErrorContains(t, err, "does not exist")
	assert.True(t, usage.Is(err))

	endpoint.budget.Store(2 * loadBatch)
	_, err = Load(t.Context(), config, chunks, false, func(int) {})
	require.ErrorContains(t, err, "embeddings")
	endpoint.budget.Store(int64(len(chunks) - 2*loadBatch)) // so nothing can be embedded twice
	loaded, err := Load(t.Context(), config, chunks, false, func(int) {})
	require.NoError(t, err)
	assert.Equal(t, Loaded{Written: len(chunks) - 2*loadBatch, Unchanged: 2 * loadBatch}, loaded)

	endpoint.budget.Store(1e6)
	chunks[1].Text += " New."
	_, err = Load(t.Context(), config, chunks[:2], false, func(int) {})
	require.ErrorContains(t, err, "--force")
	loaded, err = Load(t.Context(), config, chunks[:2], true, func(int) {})
	require.NoError(t, err)
	assert.Equal(t, Loaded{Written: 1, Unchanged: 1, Others: len(chunks) - 2}, loaded)

	c := open(t, config)
	assert.ElementsMatch(t, chunks, all(t, c))
	for _, err := range c.Chunks(t.Context()) {
		require.NoError(t, err)
		break // the runtime panics if the scan goes on
	}
	for _, config.Mode = range modes[config.Kind] {
		c := open(t, config)
		found, err := c.Search(t.Context(), "What does a brass bell weigh?", 1)
		require.NoError(t, err)
		assert.Equal(t, chunks[1:2], found, config.Mode)
		assert.Len(t, search(t, c, "order", 100), 100, config.Mode)
		// Only vectors know what headgear is, and only keywords can tell one order from another.
		both := search(t, c, "headgear n77", 4)
		assert.Equal(t, config.Mode != modeKeyword, slices.Contains(both, "gear#1"), config.Mode)
		assert.Equal(t, config.Mode != modeVector, slices.Contains(both, "log#77"), config.Mode)
		queriesAreText(t, c)
	}

	config.TextColumn = "body"
	if c, err = Open(t.Context(), config); err == nil {
		_, err = c.Search(t.Context(), "bell", 1)
	}
	assert.ErrorContains(t, err, "name the right one in corpus.text_column")
}
