package corpus

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mockDocuments is a document index, as Pinecone's Python SDK 11.1 calls it. It has none of the routes for vectors.
func mockDocuments(t *testing.T, schema object) (*hosted, Config) {
	h := newHosted(t, "Api-Key", "secret-key")
	h.describePinecone(schema)
	handle := func(verb string, answer func(r *http.Request) object) {
		h.HandleFunc("POST /namespaces/help/documents/"+verb, func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "2026-10", r.Header.Get("X-Pinecone-Api-Version"))
			reply(w, answer(r))
		})
	}
	handle("upsert", func(r *http.Request) object {
		var request struct {
			Documents []struct {
				ID           string `json:"_id"`
				Text, Source string
				Sense        []float32
			}
		}
		h.decode(r, &request)
		for _, d := range request.Documents {
			assert.Equal(t, schema["sense"] != nil, d.Sense != nil)
			h.rows[d.ID] = hostedRow{d.Sense, object{"_id": d.ID, "text": d.Text, "source": d.Source}}
		}
		return object{"upserted_count": len(request.Documents)}
	})
	handle("list", func(r *http.Request) object {
		var request struct {
			Token string `json:"pagination_token"`
		}
		h.decode(r, &request)
		at, _ := strconv.Atoi(request.Token)
		pages := slices.Insert(slices.Collect(slices.Chunk(h.ids(), 100)), 1, nil) // the second is empty
		page, documents := object{}, []object{}
		for _, id := range pages[at] {
			documents = append(documents, object{"_id": id})
		}
		if page["documents"] = documents; at+1 < len(pages) {
			page["pagination"] = object{"next": strconv.Itoa(at + 1)}
		}
		return page
	})
	handle("fetch", func(r *http.Request) object {
		var request struct{ IDs []string }
		h.decode(r, &request)
		assert.NotEmpty(t, request.IDs)
		documents := object{}
		for _, id := range request.IDs {
			documents[id] = h.rows[id].fields
		}
		return object{"documents": documents}
	})
	handle("search", func(r *http.Request) object {
		var request struct {
			ScoreBy [1]struct {
				Type, Field, Query string
				Fields             []string
				Values             []float32
			} `json:"score_by"`
			TopK    int      `json:"top_k"`
			Include []string `json:"include_fields"`
		}
		h.decode(r, &request)
		assert.Equal(t, []string{"*"}, request.Include, "or a match has only its id")
		by, matches := request.ScoreBy[0], []object{}
		score := map[string]func(hostedRow) float32{
			"dense_vector sense": nearness(by.Values),
			"embed text": func(row hostedRow) float32 {
				return nearness(meaning(by.Query))(hostedRow{vector: meaning(row.fields["text"].(string))})
			},
			"text text": func(row hostedRow) float32 { return float32(strings.Count(row.fields["text"].(string), by.Query)) },
		}[by.Type+" "+by.Field+strings.Join(by.Fields, ",")]
		for _, id := range h.best(request.TopK, score) {
			matches = append(matches, h.rows[id].fields)
		}
		return object{"matches": matches}
	})
	return h, Config{Kind: "pinecone", URL: serve(t, h), Index: "shop", Namespace: "help", APIKeyEnv: "STORE_KEY"}
}

func TestMockPineconeDocumentsWithVectors(t *testing.T) {
	h, config := mockDocuments(t, object{"sense": object{"type": "dense_vector", "dimension": 2, "metric": "cosine"}})
	exercise(t, config)
	h.troubles(config)

	t.Setenv("STORE_KEY", "secret-key")
	_, err := open(t, config).Search(t.Context(), "bell", 1)
	assert.ErrorContains(t, err, "set corpus.embedding_model")
	config.Index = ""
	_, err = open(t, config).Search(t.Context(), "bell", 1)
	assert.ErrorContains(t, err, "a document index must be named in corpus.index")
}

func TestMockPineconeDocumentsWithText(t *testing.T) {
	for query, field := range map[string]object{
		"headgear": {"type": "string", "full_text_search": object{}, "embed": object{"model": "m"}},
		"Helmets":  {"type": "string", "full_text_search": object{}, "embed": nil},
	} {
		_, config := mockDocuments(t, object{"text": field})
		_, err := Load(t.Context(), config, shop()[:5], false, func(int) {})
		require.NoError(t, err)
		assert.Equal(t, []string{"gear#1"}, search(t, open(t, config), query, 1))
	}
}
