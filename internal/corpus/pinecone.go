package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"hone/internal/usage"
	"hone/internal/web"
)

const (
	pineconeControl = "https://api.pinecone.io"
	pineconeVersion = "2026-10"

	pineconeVersionHeader = "X-Pinecone-Api-Version"
)

// pinecone learns on connecting whether its index holds vectors or documents. Each has an API of its own.
type pinecone struct {
	pineconeAPI
	index pineconeIndex
}

type pineconeAPI interface {
	textSearcher
	vectorSearcher
	scan(ctx context.Context, visit func([]record) bool) error
	put(ctx context.Context, chunks []Chunk, vectors [][]float32) error
}

type pineconeIndex struct {
	config    Config
	client    web.Client
	host      string
	namespace string
}

// with returns the client with one header changed.
func (s pineconeIndex) with(header, value string) web.Client {
	client := web.Client{Header: maps.Clone(s.client.Header)}
	client.Header[header] = value
	return client
}

func newPinecone(c Config, key string) *pinecone {
	header := map[string]string{pineconeVersionHeader: pineconeVersion}
	if key != "" {
		header["Api-Key"] = key
	}
	return &pinecone{index: pineconeIndex{c, web.Client{Header: header}, strings.TrimRight(c.URL, "/"), cmp.Or(c.Namespace, "__default__")}}
}

func (s *pinecone) connect(ctx context.Context) error {
	index, schema, err := s.index.describe(ctx)
	if err != nil {
		return err
	}
	if s.pineconeAPI = newPineconeVectors(index); schema.holdsDocuments() {
		s.pineconeAPI = pineconeDocuments{index, schema}
	}
	// A search in a namespace that does not exist finds nothing, and says nothing.
	var stats struct{ Namespaces fields }
	if err := index.client.Post(ctx, index.host+"/describe_index_stats", struct{}{}, &stats); err != nil {
		return err
	}
	if stats.Namespaces[index.namespace] == nil && stats.Namespaces[index.config.Namespace] == nil {
		return fmt.Errorf("the namespace %q %w; the index has %q; name one in corpus.namespace", index.namespace, errAbsent, stats.Namespaces.names())
	}
	return nil
}

// describe finds the host and schema of an index that the config names.
func (s pineconeIndex) describe(ctx context.Context) (pineconeIndex, pineconeSchema, error) {
	if s.config.Index == "" {
		return s, nil, nil
	}
	control := cmp.Or(s.host, pineconeControl)
	var described struct {
		Host   string
		Schema struct{ Fields pineconeSchema }
	}
	err := s.client.Get(ctx, control+"/indexes/"+url.PathEscape(s.config.Index), &described)
	if web.Status(err) == http.StatusNotFound {
		err = usage.Errorf("the index %q does not exist; create it in Pinecone first: %w", s.config.Index, err)
	}
	if s.host = described.Host; !strings.Contains(s.host, "://") {
		scheme, _, _ := strings.Cut(control, "://")
		s.host = scheme + "://" + s.host
	}
	return s, described.Schema.Fields, err
}

// create has nothing to do: a namespace begins with its first record.
func (s *pinecone) create(context.Context, int) error { return nil }

func (s *pinecone) close() error { return nil }

// pineconePages calls read with each page's token until it returns none. A page may be empty.
func pineconePages(read func(token string) (next string, err error)) error {
	for token := ""; ; {
		next, err := read(token)
		if next == "" || err != nil {
			return err
		} else if next == token {
			return errors.New("the list of ids repeats its page")
		}
		token = next
	}
}
