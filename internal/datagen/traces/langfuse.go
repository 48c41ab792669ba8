package traces

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"hone/internal/web"
)

// langfuseSpans reads an observation, a score, or a trace with either inside it.
func langfuseSpans(record gjson.Result, score string) []span {
	s := span{
		id: record.Get("id").String(), trace: record.Get("traceId").String(),
		session: record.Get("sessionId").String(),
		start:   parseTime(first(record, "startTime", "timestamp").Str),
		input:   record.Get("input"), output: record.Get("output"), failed: keyword(record.Get("level")) == "error",
		tools: first(unquote(record.Get("modelParameters")), "tools"),
	}
	if !s.tools.Exists() {
		s.tools = unquote(record.Get("metadata")).Get("tools")
	}
	kind := keyword(record.Get("type"))
	switch s.kind = record.Get("type").Str; {
	case kind == "" && first(record, "value").Exists():
		return []span{langfuseScore(record, s)}
	case kind == "":
		s.id = cmp.Or(s.id, record.Get("trace.id").String())
		s.trace, s.session = cmp.Or(s.trace, s.id), cmp.Or(s.session, record.Get("trace.sessionId").String())
		s.isCall, s.wrapper = first(record, "input").Exists() && first(record, "output").Exists(), true
	default:
		s.isCall, s.scored = kind == "generation", s.id
	}
	// A table's export has a column of values for each score.
	if x, ok := number(first(unquote(record.Get(gjson.Escape(score))), "0", "@this")); ok && score != "" {
		s.scores = map[string]float64{score: x}
	}
	spans := []span{s}
	for _, list := range []string{"observations", "scores", "trace.scores"} {
		for _, inner := range unquote(record.Get(list)).Array() {
			if !inner.IsObject() { // lists of traces give only ids
				continue
			}
			for _, child := range langfuseSpans(inner, score) {
				child.trace = cmp.Or(child.trace, s.trace)
				spans = append(spans, child)
			}
		}
	}
	return spans
}

func langfuseScore(record gjson.Result, s span) span {
	s.scored = record.Get("observationId").String()
	switch subject := unquote(record.Get("subject")); subject.Get("kind").Str {
	case "observation":
		s.scored, s.trace = subject.Get("id").Str, subject.Get("traceId").Str
	case "trace":
		s.trace = subject.Get("id").Str
	case "session":
		s.session = subject.Get("id").Str
	}
	// A category's number is only its place in a list.
	kind := cmp.Or(record.Get("dataType").Str, "NUMERIC")
	if x, ok := number(record.Get("value")); ok && (kind == "NUMERIC" || kind == "BOOLEAN") {
		s.scores = map[string]float64{record.Get("name").Str: x}
	}
	return s
}

// fetchLangfuse reads the project that the keys belong to.
func fetchLangfuse(ctx context.Context, s *service, _ string, take func(gjson.Result) error) error {
	address := cmp.Or(os.Getenv("LANGFUSE_BASE_URL"), os.Getenv("LANGFUSE_HOST"), "https://cloud.langfuse.com")
	public, err := s.connect(address, "LANGFUSE_PUBLIC_KEY")
	if err != nil {
		return err
	}
	secret, err := s.connect(address, "LANGFUSE_SECRET_KEY")
	if err != nil {
		return err
	}
	s.web.Header = map[string]string{"Authorization": "Basic " + base64.StdEncoding.EncodeToString([]byte(public+":"+secret))}

	query := url.Values{"type": {"GENERATION"}, "toStartTime": {s.Until.UTC().Format(time.RFC3339Nano)}}
	if !s.Since.IsZero() {
		query.Set("fromStartTime", s.Since.UTC().Format(time.RFC3339Nano))
	}
	// Servers before version 4 have only the numbered pages.
	whole := maps.Clone(query)
	whole.Set("expandMetadata", "tools") // other values are cut to 200 characters
	err = s.langfuseCursors(ctx, "/api/public/v2/observations", whole, "core,basic,io,model,metadata", take)
	if isAbsent(err) {
		err = s.langfusePages(ctx, "/api/public/observations", query, take)
		if err == nil { // these observations do not name their session
			err = s.langfusePages(ctx, "/api/public/traces", url.Values{"fields": {"core"}, "toTimestamp": query["toStartTime"]}, take)
			if isAbsent(err) {
				err = nil
			}
		}
	}
	if err != nil || !s.needsScores() {
		return err
	}
	query = url.Values{"toTimestamp": {s.now.Format(time.RFC3339Nano)}}
	if err = s.langfuseCursors(ctx, "/api/public/v3/scores", query, "subject", take); isAbsent(err) {
		if err = s.langfusePages(ctx, "/api/public/v2/scores", query, take); isAbsent(err) {
			err = s.langfusePages(ctx, "/api/public/scores", query, take)
		}
	}
	return err
}

// isAbsent reports whether the server lacks the route.
func isAbsent(err error) bool {
	status := web.Status(err)
	return status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented
}

func (s *service) langfuseCursors(ctx context.Context, path string, query url.Values, fields string, take func(gjson.Result) error) error {
	query = maps.Clone(query)
	query.Set("fields", fields)
	return follow(take, func(cursor string) (gjson.Result, string, error) {
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		// The cloud bounds a reply's size, so a page that fails is asked for in a smaller one.
		for limit := 100; ; limit /= 10 {
			query.Set("limit", strconv.Itoa(limit))
			page, err := s.request(ctx, path, query, nil, "data")
			status := web.Status(err)
			if limit == 1 || status != http.StatusRequestEntityTooLarge && status != http.StatusUnprocessableEntity && status != http.StatusInternalServerError {
				return page.Get("data"), page.Get("meta.cursor").Str, err
			}
		}
	})
}

func (s *service) langfusePages(ctx context.Context, path string, query url.Values, take func(gjson.Result) error) error {
	query = maps.Clone(query)
	query.Set("limit", "50")
	return follow(take, func(cursor string) (gjson.Result, string, error) {
		query.Set("page", cmp.Or(cursor, "1"))
		page, err := s.request(ctx, path, query, nil, "data")
		next := ""
		if n, _ := strconv.Atoi(query.Get("page")); n < int(page.Get("meta.totalPages").Int()) {
			next = strconv.Itoa(n + 1)
		}
		return page.Get("data"), next, err
	})
}
