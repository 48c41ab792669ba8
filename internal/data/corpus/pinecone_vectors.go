package corpus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"hone/internal/lib/usage"
	"hone/internal/lib/web"
)

const (
	pineconeControl = "https://api.pinecone.io"
	pineconeVersion = "2026-04"
	// maxFetchQuery keeps the address of a fetch, which lists its ids, within what proxies take.
	maxFetchQuery = 6000
)

type pinecone struct {
	config    Config
	client    web.Client
	host      string // of the index
	namespace string
}

type pineconeVector struct {
	ID       string    `json:"id"`
	Values   []float32 `json:"values"`
	Metadata fields    `json:"metadata"`
}

func newPinecone(c Config, key string) *pinecone {
	header := map[string]string{"X-Pinecone-Api-Version": pineconeVersion}
	if key != "" {
		header["Api-Key"] = key
	}
	return &pinecone{c, web.Client{Header: header}, strings.TrimRight(c.URL, "/"), cmp.Or(c.Namespace, "__default__")}
}

func (s *pinecone) connect(ctx context.Context) error {
	if s.config.Index != "" {
		control := cmp.Or(s.host, pineconeControl)
		var index struct{ Host string }
		err := s.client.Get(ctx, control+"/indexes/"+url.PathEscape(s.config.Index), &index)
		if web.Status(err) == http.StatusNotFound {
			return usage.Errorf("the index %q does not exist; create it in Pinecone first: %w", s.config.Index, err)
		} else if err != nil {
			return err
		}
		if s.host = index.Host; !strings.Contains(s.host, "://") {
			scheme, _, _ := strings.Cut(control, "://")
			s.host = scheme + "://" + s.host
		}
	}
	// A search in a namespace that does not exist finds nothing, and says nothing.
	var stats struct{ Namespaces fields }
	if err := s.client.Post(ctx, s.host+"/describe_index_stats", struct{}{}, &stats); err != nil {
		return err
	}
	if stats.Namespaces[s.namespace] == nil && stats.Namespaces[s.config.Namespace] == nil {
		return fmt.Errorf("the namespace %q %w; the index has %q; name one in corpus.namespace", s.namespace, errAbsent, stats.Namespaces.names())
	}
	return nil
}

func (s *pinecone) scan(ctx context.Context, visit func([]record) bool) error {
	query := url.Values{"namespace": {s.namespace}}
	for {
		var page struct {
			Vectors    []pineconeVector
			Pagination struct{ Next string }
		}
		if err := s.client.Get(ctx, s.host+"/vectors/list?"+query.Encode(), &page); err != nil {
			return err
		}
		for listed := page.Vectors; len(listed) > 0; {
			records, taken, err := s.fetch(ctx, listed)
			if err != nil || !visit(records) {
				return err
			}
			listed = listed[taken:]
		}
		// Only the lack of a token ends the list: a page may be empty.
		switch page.Pagination.Next {
		case "":
			return nil
		case query.Get("paginationToken"):
			return errors.New("the list of ids repeats its page")
		}
		query.Set("paginationToken", page.Pagination.Next)
	}
}

// fetch reads as many of the listed records as fit in one request.
func (s *pinecone) fetch(ctx context.Context, listed []pineconeVector) (records []record, taken int, err error) {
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

func (s *pinecone) byVector(ctx context.Context, vector []float32, limit int) (records []record, err error) {
	var found struct{ Matches []pineconeVector }
	err = s.client.Post(ctx, s.host+"/query", map[string]any{"namespace": s.namespace, "vector": vector, "topK": limit, "includeMetadata": true}, &found)
	for _, match := range found.Matches {
		records = append(records, record{match.ID, match.Metadata})
	}
	return records, err
}

// byText needs an index with integrated embedding.
func (s *pinecone) byText(ctx context.Context, query string, limit int) (records []record, err error) {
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
	return records, needsEmbeddings(err)
}

func (s *pinecone) textAddress(verb string) string {
	return s.host + "/records/namespaces/" + url.PathEscape(s.namespace) + "/" + verb
}

func needsEmbeddings(err error) error {
	if web.Status(err) == http.StatusBadRequest {
		return fmt.Errorf("%w; an index without integrated embedding needs corpus.embedding_model", err)
	}
	return err
}

// create has nothing to do: a namespace begins with its first record.
func (s *pinecone) create(context.Context, int) error { return nil }

func (s *pinecone) put(ctx context.Context, chunks []Chunk, vectors [][]float32) error {
	if vectors == nil {
		return s.putText(ctx, chunks)
	}
	batch := make([]pineconeVector, len(chunks))
	for i, chunk := range chunks {
		batch[i] = pineconeVector{chunk.ID, vectors[i], s.config.fieldsOf(chunk)}
	}
	return s.client.Post(ctx, s.host+"/vectors/upsert", map[string]any{"namespace": s.namespace, "vectors": batch}, new(json.RawMessage))
}

func (s *pinecone) putText(ctx context.Context, chunks []Chunk) error {
	var lines []byte
	for _, chunk := range chunks {
		f := s.config.fieldsOf(chunk)
		f.set("_id", chunk.ID)
		line, _ := json.Marshal(f) // its fields are strings
		lines = append(append(lines, line...), '\n')
	}
	client := web.Client{Header: maps.Clone(s.client.Header)}
	client.Header["Content-Type"] = "application/x-ndjson"
	_, err := client.Do(ctx, http.MethodPost, s.textAddress("upsert"), lines)
	return needsEmbeddings(err)
}

func (s *pinecone) close() error { return nil }
