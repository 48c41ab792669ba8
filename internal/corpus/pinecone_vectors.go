package corpus

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"hone/internal/web"
)

const (
	// pineconeVectorsVersion is that of the spec which these calls follow.
	pineconeVectorsVersion = "2026-04"
	// maxFetchQuery keeps the address of a fetch, which lists its ids, within what proxies take.
	maxFetchQuery = 6000
)

type pineconeVectors struct{ pineconeIndex }

type pineconeVector struct {
	ID       string    `json:"id"`
	Values   []float32 `json:"values"`
	Metadata fields    `json:"metadata"`
}

func newPineconeVectors(index pineconeIndex) pineconeVectors {
	index.client = index.with(pineconeVersionHeader, pineconeVectorsVersion)
	return pineconeVectors{index}
}

// hint adds what else a refusal may mean: a host alone does not tell what its index holds.
func (s pineconeVectors) hint(err error) error {
	if status := web.Status(err); s.config.Index == "" && (status == http.StatusBadRequest || status == http.StatusNotFound) {
		return fmt.Errorf("%w; a document index must be named in corpus.index, in place of its host", err)
	}
	return err
}

func (s pineconeVectors) scan(ctx context.Context, visit func([]record) bool) error {
	return pineconePages(func(token string) (string, error) {
		query := url.Values{"namespace": {s.namespace}}
		if token != "" {
			query.Set("paginationToken", token)
		}
		var page struct {
			Vectors    []pineconeVector
			Pagination struct{ Next string }
		}
		if err := s.client.Get(ctx, s.host+"/vectors/list?"+query.Encode(), &page); err != nil {
			return "", s.hint(err)
		}
		for listed := page.Vectors; len(listed) > 0; {
			records, taken, err := s.fetch(ctx, listed)
			if err != nil || !visit(records) {
				return "", err
			}
			listed = listed[taken:]
		}
		return page.Pagination.Next, nil
	})
}

// fetch reads as many of the listed records as fit in one request.
func (s pineconeVectors) fetch(ctx context.Context, listed []pineconeVector) (records []record, taken int, err error) {
	query := "namespace=" + url.QueryEscape(s.namespace)
	for ; taken < len(listed) && len(query) < maxFetchQuery; taken++ {
		query += "&ids=" + url.QueryEscape(listed[taken].ID)
	}
	var fetched struct {
		Vectors map[string]struct{ Metadata fields }
	}
	err = s.client.Get(ctx, s.host+"/vectors/fetch?"+query, &fetched)
	for _, v := range listed[:taken] {
		if found, ok := fetched.Vectors[v.ID]; ok { // or else deleted since it was listed
			records = append(records, record{v.ID, found.Metadata})
		}
	}
	return records, taken, err
}

func (s pineconeVectors) byVector(ctx context.Context, vector []float32, limit int) (records []record, err error) {
	var found struct{ Matches []pineconeVector }
	err = s.client.Post(ctx, s.host+"/query", map[string]any{"namespace": s.namespace, "vector": vector, "topK": limit, "includeMetadata": true}, &found)
	for _, match := range found.Matches {
		records = append(records, record{match.ID, match.Metadata})
	}
	return records, s.hint(err)
}

// byText needs an index with integrated embedding.
func (s pineconeVectors) byText(ctx context.Context, query string, limit int) (records []record, err error) {
	var found struct {
		Result struct {
			Hits []struct {
				ID     string `json:"_id"`
				Fields fields
			}
		}
	}
	request := map[string]any{"query": map[string]any{"inputs": map[string]string{"text": query}, "top_k": limit}}
	err = s.client.Post(ctx, s.textAddress("search"), request, &found)
	for _, hit := range found.Result.Hits {
		records = append(records, record{hit.ID, hit.Fields})
	}
	return records, s.hint(needsEmbeddings(err))
}

func (s pineconeVectors) textAddress(verb string) string {
	return s.host + "/records/namespaces/" + url.PathEscape(s.namespace) + "/" + verb
}

func needsEmbeddings(err error) error {
	if web.Status(err) == http.StatusBadRequest {
		return fmt.Errorf("%w; an index without integrated embedding needs corpus.embedding_model", err)
	}
	return err
}

func (s pineconeVectors) put(ctx context.Context, chunks []Chunk, vectors [][]float32) error {
	if vectors == nil {
		return s.putText(ctx, chunks)
	}
	batch := make([]pineconeVector, len(chunks))
	for i, chunk := range chunks {
		batch[i] = pineconeVector{chunk.ID, vectors[i], s.config.fieldsOf(chunk)}
	}
	return s.hint(s.client.Post(ctx, s.host+"/vectors/upsert", map[string]any{"namespace": s.namespace, "vectors": batch}, new(json.RawMessage)))
}

func (s pineconeVectors) putText(ctx context.Context, chunks []Chunk) error {
	var lines []byte
	for _, chunk := range chunks {
		f := s.config.fieldsOf(chunk)
		f.set("_id", chunk.ID)
		line, _ := json.Marshal(f) // its fields are strings
		lines = append(append(lines, line...), '\n')
	}
	_, err := s.with("Content-Type", "application/x-ndjson").Do(ctx, http.MethodPost, s.textAddress("upsert"), lines)
	return s.hint(needsEmbeddings(err))
}
