package corpus

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/failure"
)

// hosted is the state of a mock of Pinecone or Turbopuffer, written from their specs.
type hosted struct {
	http.ServeMux
	t           *testing.T
	header, key string
	mu          sync.Mutex
	faults      []int // the statuses of the next answers
	rows        map[string]hostedRow
}

type hostedRow struct {
	vector []float32
	fields object
}

func newHosted(t *testing.T, header, key string) *hosted {
	t.Setenv("STORE_KEY", "secret-key")
	return &hosted{t: t, header: header, key: key, rows: map[string]hostedRow{}}
}

func (h *hosted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch key := r.Header.Get(h.header); {
	case key != h.key:
		http.Error(w, "bad key "+key, http.StatusUnauthorized)
	case len(h.faults) > 0:
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(h.faults[0])
		h.faults = h.faults[1:]
	default:
		h.ServeMux.ServeHTTP(w, r)
	}
}

// decode refuses fields that the spec does not have.
func (h *hosted) decode(r *http.Request, into any) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	assert.NoError(h.t, decoder.Decode(into))
}

func (h *hosted) ids() []string { return slices.Sorted(maps.Keys(h.rows)) }

// best returns the ids with the highest scores above zero.
func (h *hosted) best(limit int, score func(hostedRow) float32) []string {
	scores := map[string]float32{}
	for id, row := range h.rows {
		scores[id] = score(row)
	}
	ids := slices.DeleteFunc(h.ids(), func(id string) bool { return scores[id] <= 0 })
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(scores[b], scores[a]) })
	return ids[:min(limit, len(ids))]
}

func nearness(v []float32) func(hostedRow) float32 {
	return func(row hostedRow) float32 { return 2 + v[0]*row.vector[0] + v[1]*row.vector[1] }
}

// troubles checks that a scan outlasts 429 and 503, and that a refused key is known and not quoted.
func (h *hosted) troubles(config Config) {
	t, c := h.t, open(h.t, config)
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		h.faults = []int{status}
		assert.Len(t, all(t, c), len(h.rows))
		assert.Empty(t, h.faults)
	}
	t.Setenv("STORE_KEY", "wrong-key")
	_, err := Open(t.Context(), config)
	require.True(t, failure.IsRejected(err), err)
	assert.NotContains(t, err.Error(), "wrong-key")
}

func (h *hosted) describePinecone(schema object) {
	h.HandleFunc("GET /indexes/shop", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(h.t, "2026-10", r.Header.Get("X-Pinecone-Api-Version"))
		reply(w, object{"name": "shop", "host": r.Host, "schema": object{"fields": schema}})
	})
	h.HandleFunc("POST /describe_index_stats", func(w http.ResponseWriter, _ *http.Request) {
		namespaces := object{"other": object{"vectorCount": 1}}
		if len(h.rows) > 0 {
			namespaces["help"] = object{"vectorCount": len(h.rows)}
		}
		reply(w, object{"namespaces": namespaces})
	})
}

func mockPinecone(t *testing.T) (*hosted, Config) {
	h := newHosted(t, "Api-Key", "secret-key")
	h.describePinecone(object{"_values": object{"type": "dense_vector", "dimension": 2, "metric": "cosine"}})
	h.HandleFunc("GET /vectors/list", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "2026-04", r.Header.Get("X-Pinecone-Api-Version"))
		assert.Equal(t, "help", r.FormValue("namespace"))
		token, _ := strconv.Atoi(r.FormValue("paginationToken"))
		pages := slices.Insert(slices.Collect(slices.Chunk(h.ids(), 100)), 1, nil) // the second is empty
		page, vectors := object{}, []object{}
		for _, id := range pages[token] {
			vectors = append(vectors, object{"id": id})
		}
		if page["vectors"] = vectors; token+1 < len(pages) {
			page["pagination"] = object{"next": strconv.Itoa(token + 1)}
		}
		reply(w, page)
	})
	h.HandleFunc("GET /vectors/fetch", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "help", r.FormValue("namespace"))
		assert.NotEmpty(t, r.Form["ids"])
		vectors := object{}
		for _, id := range r.Form["ids"] {
			vectors[id] = object{"id": id, "values": h.rows[id].vector, "metadata": h.rows[id].fields}
		}
		reply(w, object{"vectors": vectors})
	})
	h.HandleFunc("POST /vectors/upsert", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Namespace string
			Vectors   []struct {
				ID       string
				Values   []float32
				Metadata object
			}
		}
		h.decode(r, &request)
		assert.Equal(t, "help", request.Namespace)
		for _, v := range request.Vectors {
			h.rows[v.ID] = hostedRow{v.Values, v.Metadata}
		}
		reply(w, object{"upsertedCount": len(request.Vectors)})
	})
	h.HandleFunc("POST /query", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Namespace       string
			Vector          []float32
			TopK            int
			IncludeMetadata bool
		}
		h.decode(r, &request)
		assert.True(t, request.Namespace == "help" && request.IncludeMetadata)
		matches := []object{}
		for _, id := range h.best(request.TopK, nearness(request.Vector)) {
			matches = append(matches, object{"id": id, "metadata": h.rows[id].fields})
		}
		reply(w, object{"matches": matches})
	})
	h.HandleFunc("POST /records/namespaces/help/upsert", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "application/x-ndjson", r.Header.Get("Content-Type"))
		for decoder := json.NewDecoder(r.Body); decoder.More(); {
			var row object
			assert.NoError(t, decoder.Decode(&row))
			h.rows[row["_id"].(string)] = hostedRow{meaning(row["chunk_text"].(string)), row}
		}
		w.WriteHeader(http.StatusCreated)
	})
	h.HandleFunc("POST /records/namespaces/help/search", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Query struct {
				Inputs struct{ Text string }
				TopK   int `json:"top_k"`
			}
		}
		h.decode(r, &request)
		hits := []object{}
		for _, id := range h.best(request.Query.TopK, nearness(meaning(request.Query.Inputs.Text))) {
			hits = append(hits, object{"_id": id, "fields": h.rows[id].fields})
		}
		reply(w, object{"result": object{"hits": hits}})
	})
	return h, Config{Kind: "pinecone", URL: serve(t, h), Index: "shop", Namespace: "help", APIKeyEnv: "STORE_KEY"}
}

func TestMockPinecone(t *testing.T) {
	h, config := mockPinecone(t)
	exercise(t, config)
	h.troubles(config)
}

func TestMockPineconeWithIntegratedEmbedding(t *testing.T) {
	_, config := mockPinecone(t)
	config.Index, config.TextColumn = "", "chunk_text"
	_, err := Load(t.Context(), config, shop()[:5], false, func(int) {})
	require.NoError(t, err)
	assert.Equal(t, []string{"gear#1"}, search(t, open(t, config), "headgear", 1))
}

// mockTurbopuffer's ids are integers if numbered is set.
func mockTurbopuffer(t *testing.T, numbered bool) (*hosted, Config) {
	h := newHosted(t, "Authorization", "Bearer secret-key")
	schema := object{"id": object{"type": "string"}, "source": object{"type": "string"}}
	if numbered {
		schema = object{"id": object{"type": "uint"}, "text": object{"type": "string", "full_text_search": nil}}
	}
	h.HandleFunc("GET /v1/namespaces/help/schema", func(w http.ResponseWriter, _ *http.Request) {
		if len(h.rows) == 0 {
			w.WriteHeader(http.StatusNotFound)
		}
		reply(w, schema)
	})
	h.HandleFunc("POST /v2/namespaces/help", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Rows []struct {
				ID, Text, Source string
				Vector           []float32
			} `json:"upsert_rows"`
			Metric string `json:"distance_metric"`
			Schema object
		}
		h.decode(r, &request)
		assert.Equal(t, "cosine_distance", request.Metric)
		maps.Copy(schema, request.Schema)
		for _, row := range request.Rows {
			h.rows[row.ID] = hostedRow{row.Vector, object{"text": row.Text, "source": row.Source}}
		}
		reply(w, object{"status": "OK"})
	})
	h.HandleFunc("POST /v2/namespaces/help/query", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			RankBy     [3]json.RawMessage `json:"rank_by"`
			Filters    []json.RawMessage
			Limit      int
			Attributes []string `json:"include_attributes"`
		}
		h.decode(r, &request)
		var ids []string
		switch order := string(request.RankBy[0]) + string(request.RankBy[1]); order {
		case `"id""asc"`:
			if ids = h.ids(); request.Filters != nil {
				last := string(request.Filters[2])
				assert.Equal(t, `"id""Gt"`, string(request.Filters[0])+string(request.Filters[1]))
				assert.Equal(t, numbered, last[0] != '"')
				ids = slices.DeleteFunc(ids, func(id string) bool { return id <= strings.Trim(last, `"`) })
			}
			ids = ids[:min(len(ids), request.Limit)]
		case `"vector""ANN"`:
			var vector []float32
			assert.NoError(t, json.Unmarshal(request.RankBy[2], &vector))
			ids = h.best(request.Limit, nearness(vector))
		case `"text""BM25"`:
			asked := queryWords(string(request.RankBy[2]))
			ids = h.best(request.Limit, func(row hostedRow) float32 {
				return float32(len(slices.DeleteFunc(words(row.fields["text"].(string)), func(word string) bool { return !slices.Contains(asked, word) })))
			})
		default:
			t.Errorf("rank_by starts with %s", order)
		}
		rows := []object{}
		for _, id := range ids {
			row := object{"id": id}
			if numbered {
				row["id"] = json.Number(id)
			}
			for _, name := range request.Attributes {
				assert.Contains(t, schema, name)
				row[name] = h.rows[id].fields[name]
			}
			rows = append(rows, row)
		}
		reply(w, object{"rows": rows})
	})
	return h, Config{Kind: "turbopuffer", URL: serve(t, h), Namespace: "help", APIKeyEnv: "STORE_KEY"}
}

func TestMockTurbopuffer(t *testing.T) {
	h, config := mockTurbopuffer(t, false)
	exercise(t, config)
	h.troubles(config)
}

func TestMockTurbopufferWithLargeIntegerIDs(t *testing.T) {
	h, config := mockTurbopuffer(t, true)
	for i := range uint64(turbopufferPage) { // so the second page is empty
		h.rows[strconv.FormatUint(1<<63+i, 10)] = hostedRow{fields: object{"text": "Text."}}
	}
	c := open(t, config)
	chunks := all(t, c)
	require.Len(t, chunks, turbopufferPage)
	assert.Equal(t, "9223372036854775809", chunks[1].ID)
	_, err := c.Search(t.Context(), "text", 1)
	assert.ErrorContains(t, err, "has no full_text_search")
}
