package corpus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"hone/internal/usage"
	"hone/internal/web"
)

const turbopufferPage = 1000

type turbopuffer struct {
	config     Config
	client     web.Client
	vector     string   // the attribute
	attributes []string // those that a query returns
	fullText   bool     // the text has a BM25 index
}

func newTurbopuffer(c Config, key string) *turbopuffer {
	return &turbopuffer{config: c, client: web.Client{Key: key}, vector: cmp.Or(c.VectorColumn, "vector")}
}

func (s *turbopuffer) address(version, tail string) string {
	return strings.TrimRight(s.config.URL, "/") + "/" + version + "/namespaces/" + url.PathEscape(s.config.Namespace) + tail
}

// connect reads the schema, since a query may name only attributes that exist.
func (s *turbopuffer) connect(ctx context.Context) error {
	c := s.config
	var schema fields
	if err := s.client.Get(ctx, s.address("v1", "/schema"), &schema); web.Status(err) == http.StatusNotFound {
		return fmt.Errorf("the namespace %q %w: %w", c.Namespace, errAbsent, err)
	} else if err != nil {
		return err
	}
	columns := schema.names()
	text, source := columnOf(c.textColumn(), columns), columnOf(c.sourceColumn(), columns)
	switch {
	case text == "":
		return noColumn("text_column", c.textColumn(), columns)
	case source == "" && c.SourceColumn != "":
		return noColumn("source_column", c.SourceColumn, columns)
	case c.mode() != modeKeyword && schema[s.vector] == nil:
		return noColumn("vector_column", s.vector, columns)
	}
	s.attributes = slices.Compact([]string{text, cmp.Or(source, text)})
	var attribute struct {
		FullText any `json:"full_text_search"`
	}
	err := json.Unmarshal(schema[text], &attribute)
	s.fullText = attribute.FullText != nil && attribute.FullText != false
	return err
}

func (s *turbopuffer) query(ctx context.Context, request map[string]any) (records []record, err error) {
	request["include_attributes"] = s.attributes
	var found struct {
		Rows  []fields
		Error string // with 202, while an index is being built
	}
	if err = s.client.Post(ctx, s.address("v2", "/query"), request, &found); found.Error != "" {
		return nil, errors.New(found.Error)
	}
	for _, row := range found.Rows {
		records = append(records, record{row.text("id"), row})
	}
	return records, err
}

func (s *turbopuffer) scan(ctx context.Context, visit func([]record) bool) error {
	request := map[string]any{"rank_by": []string{"id", "asc"}, "limit": turbopufferPage}
	for {
		page, err := s.query(ctx, request)
		if err != nil || !visit(page) || len(page) < turbopufferPage {
			return err
		}
		request["filters"] = []any{"id", "Gt", page[len(page)-1].fields["id"]} // a number or a string, as it came
	}
}

func (s *turbopuffer) byText(ctx context.Context, query string, limit int) ([]record, error) {
	if !s.fullText {
		return nil, usage.Errorf(`the attribute %q has no full_text_search; turn that on, or set corpus.mode = "vector"`, s.attributes[0])
	}
	return s.query(ctx, map[string]any{"rank_by": []string{s.attributes[0], "BM25", query}, "limit": limit})
}

func (s *turbopuffer) byVector(ctx context.Context, vector []float32, limit int) ([]record, error) {
	return s.query(ctx, map[string]any{"rank_by": []any{s.vector, "ANN", vector}, "limit": limit})
}

// create has nothing to do: a namespace begins with its first write.
func (s *turbopuffer) create(context.Context, int) error { return nil }

func (s *turbopuffer) put(ctx context.Context, chunks []Chunk, vectors [][]float32) error {
	rows := make([]fields, len(chunks))
	for i, chunk := range chunks {
		rows[i] = s.config.fieldsOf(chunk)
		if rows[i].set("id", chunk.ID); vectors != nil {
			rows[i][s.vector] = json.RawMessage(vectorText(vectors[i]))
		}
	}
	request, schema := map[string]any{"upsert_rows": rows}, map[string]any{}
	schema[s.config.textColumn()] = map[string]any{"type": "string", "full_text_search": true}
	if vectors != nil {
		request["distance_metric"] = "cosine_distance"
		schema[s.vector] = map[string]any{"type": fmt.Sprintf("[%d]f32", len(vectors[0])), "ann": true}
	}
	if s.attributes == nil { // a namespace that exists keeps its own
		request["schema"] = schema
	}
	return s.client.Post(ctx, s.address("v2", ""), request, new(json.RawMessage))
}

func (s *turbopuffer) close() error { return nil }
