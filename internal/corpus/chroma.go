package corpus

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"hone/internal/web"
)

const chromaPage = 250 // Chroma Cloud gives at most 300

// chroma speaks version 2 of Chroma's HTTP API.
type chroma struct {
	config      Config
	client      web.Client
	collections string // the address of the database's collections
	collection  struct {
		ID string `json:"id"`
	}
}

func newChroma(c Config, key string) *chroma {
	s := &chroma{config: c, collections: fmt.Sprintf("%s/api/v2/tenants/%s/databases/%s/collections", strings.TrimRight(c.URL, "/"),
		url.PathEscape(cmp.Or(c.Tenant, "default_tenant")), url.PathEscape(cmp.Or(c.Database, "default_database")))}
	if key != "" {
		s.client.Header = map[string]string{"X-Chroma-Token": key}
	}
	return s
}

func (s *chroma) connect(ctx context.Context) error {
	err := s.client.Get(ctx, s.collections+"/"+url.PathEscape(s.config.Collection), &s.collection)
	if web.Status(err) == http.StatusNotFound {
		return fmt.Errorf("the collection %q %w: %w", s.config.Collection, errAbsent, err)
	}
	return err
}

func (s *chroma) call(ctx context.Context, verb string, in map[string]any, out any) error {
	return s.client.Post(ctx, s.collections+"/"+url.PathEscape(s.collection.ID)+"/"+verb, in, out)
}

var chromaInclude = []string{"documents", "metadatas"}

// records joins parallel lists. The text is the document, unless the config names a field.
func (s *chroma) records(ids, documents []string, metadatas []fields) ([]record, error) {
	if len(documents) != len(ids) || len(metadatas) != len(ids) {
		return nil, fmt.Errorf("the answer has %d ids, %d documents and %d metadatas", len(ids), len(documents), len(metadatas))
	}
	records := make([]record, len(ids))
	for i, f := range metadatas {
		if f == nil {
			f = fields{}
		}
		if s.config.TextColumn == "" && documents[i] != "" {
			f.set(s.config.textColumn(), documents[i])
		}
		records[i] = record{ids[i], f}
	}
	return records, nil
}

func (s *chroma) scan(ctx context.Context, visit func([]record) bool) error {
	for offset := 0; ; {
		var page struct {
			IDs, Documents []string
			Metadatas      []fields
		}
		if err := s.call(ctx, "get", map[string]any{"limit": chromaPage, "offset": offset, "include": chromaInclude}, &page); err != nil {
			return err
		}
		records, err := s.records(page.IDs, page.Documents, page.Metadatas)
		if len(records) == 0 || !visit(records) {
			return err
		}
		offset += len(records)
	}
}

func (s *chroma) byVector(ctx context.Context, vector []float32, limit int) ([]record, error) {
	var found struct { // one list for each query, and we send one
		IDs, Documents [1][]string
		Metadatas      [1][]fields
	}
	request := map[string]any{"query_embeddings": [][]float32{vector}, "n_results": limit, "include": chromaInclude}
	if err := s.call(ctx, "query", request, &found); err != nil {
		return nil, err
	}
	return s.records(found.IDs[0], found.Documents[0], found.Metadatas[0])
}

func (s *chroma) create(ctx context.Context, _ int) error {
	request := map[string]any{"name": s.config.Collection, "get_or_create": true, "metadata": map[string]string{"hnsw:space": "cosine"}}
	return s.client.Post(ctx, s.collections, request, &s.collection)
}

func (s *chroma) put(ctx context.Context, chunks []Chunk, vectors [][]float32) error {
	var ids, documents []string
	var metadatas []fields
	for _, chunk := range chunks {
		f := s.config.fieldsOf(chunk)
		if s.config.TextColumn == "" {
			delete(f, s.config.textColumn())
		}
		ids, documents, metadatas = append(ids, chunk.ID), append(documents, chunk.Text), append(metadatas, f)
	}
	return s.call(ctx, "upsert", map[string]any{"ids": ids, "documents": documents, "metadatas": metadatas, "embeddings": vectors}, new(json.RawMessage))
}

func (s *chroma) close() error { return nil }
