package corpus

import (
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"slices"

	"hone/internal/usage"
)

// pineconeSchema says how each declared field of an index can be searched.
type pineconeSchema map[string]struct {
	Type        string
	Embed       *struct{}
	SparseEmbed *struct{} `json:"sparse_embed"`
	FullText    *struct{} `json:"full_text_search"`
}

// holdsDocuments is true of an index that searches a field of the user's own. One of vectors has reserved names, or a semantic text.
func (s pineconeSchema) holdsDocuments() bool {
	searched := false
	for name, f := range s {
		if name == "_values" || name == "_sparse_values" || f.Type == "semantic_text" {
			return false
		}
		searched = searched || f.Type == "dense_vector" || f.Type == "sparse_vector" || f.Embed != nil || f.SparseEmbed != nil || f.FullText != nil
	}
	return searched
}

type pineconeDocuments struct {
	pineconeIndex
	schema pineconeSchema
}

func (s pineconeDocuments) call(ctx context.Context, verb string, request map[string]any, reply any) error {
	return s.client.Post(ctx, s.host+"/namespaces/"+url.PathEscape(s.namespace)+"/documents/"+verb, request, reply)
}

func (s pineconeDocuments) scan(ctx context.Context, visit func([]record) bool) error {
	return pineconePages(func(token string) (string, error) {
		request := map[string]any{}
		if token != "" {
			request["pagination_token"] = token
		}
		var page struct {
			Documents  []fields
			Pagination struct{ Next string }
		}
		if err := s.call(ctx, "list", request, &page); err != nil || len(page.Documents) == 0 {
			return page.Pagination.Next, err
		}
		records, err := s.fetch(ctx, page.Documents)
		if err != nil || !visit(records) {
			return "", err
		}
		return page.Pagination.Next, nil
	})
}

func (s pineconeDocuments) fetch(ctx context.Context, listed []fields) (records []record, err error) {
	var ids []string
	for _, document := range listed {
		ids = append(ids, document.text("_id"))
	}
	var fetched struct{ Documents map[string]fields }
	err = s.call(ctx, "fetch", map[string]any{"ids": ids}, &fetched)
	for _, id := range ids {
		if document, ok := fetched.Documents[id]; ok { // or else deleted since it was listed
			records = append(records, record{id, document})
		}
	}
	return records, err
}

func (s pineconeDocuments) search(ctx context.Context, scoring map[string]any, limit int) (records []record, err error) {
	var found struct{ Matches []fields }
	err = s.call(ctx, "search", map[string]any{"score_by": []any{scoring}, "top_k": limit, "include_fields": []string{"*"}}, &found)
	for _, match := range found.Matches {
		records = append(records, record{match.text("_id"), match})
	}
	return records, err
}

// byText ranks by the index's own embedding of the text where it has one, and otherwise by keywords.
func (s pineconeDocuments) byText(ctx context.Context, query string, limit int) ([]record, error) {
	switch name := s.config.textColumn(); {
	case s.schema[name].Embed != nil:
		return s.search(ctx, map[string]any{"type": "embed", "field": name, "query": query}, limit)
	case s.schema[name].SparseEmbed != nil:
		return s.search(ctx, map[string]any{"type": "sparse_embed", "field": name, "query": query}, limit)
	case s.schema[name].FullText != nil && s.config.Mode != modeVector:
		return s.search(ctx, map[string]any{"type": "text", "fields": []string{name}, "query": query}, limit)
	default:
		return nil, usage.Errorf("this document index cannot rank the field %q as asked; its schema has %q; name a text field of those in corpus.text_column, "+
			"or set corpus.embedding_model to search its vectors", name, slices.Sorted(maps.Keys(s.schema)))
	}
}

func (s pineconeDocuments) byVector(ctx context.Context, vector []float32, limit int) ([]record, error) {
	name, err := s.vectorField()
	if err != nil {
		return nil, err
	}
	return s.search(ctx, map[string]any{"type": "dense_vector", "field": name, "values": vector}, limit)
}

func (s pineconeDocuments) vectorField() (string, error) {
	dense := slices.DeleteFunc(slices.Sorted(maps.Keys(s.schema)), func(name string) bool { return s.schema[name].Type != "dense_vector" })
	switch named := s.config.VectorColumn; {
	case len(dense) == 0:
		return "", usage.Errorf("this document index has no field of dense vectors; leave corpus.embedding_model out")
	case slices.Contains(dense, named):
		return named, nil
	case named == "" && len(dense) == 1:
		return dense[0], nil
	}
	return "", usage.Errorf("this document index has its vectors in %q; name one of those in corpus.vector_column", dense)
}

func (s pineconeDocuments) put(ctx context.Context, chunks []Chunk, vectors [][]float32) error {
	name, err := s.vectorField()
	if err != nil && vectors != nil {
		return err
	}
	documents := make([]fields, len(chunks))
	for i, chunk := range chunks {
		documents[i] = s.config.fieldsOf(chunk)
		if documents[i].set("_id", chunk.ID); vectors != nil {
			documents[i][name], _ = json.Marshal(vectors[i]) // they were read from JSON
		}
	}
	return s.call(ctx, "upsert", map[string]any{"documents": documents}, new(json.RawMessage))
}
