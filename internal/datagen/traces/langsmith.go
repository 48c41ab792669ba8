package traces

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"hone/internal/usage"
)

func langsmithSpans(run gjson.Result, _ string) []span {
	extra := unquote(run.Get("extra"))
	s := span{
		id: run.Get("id").String(), trace: run.Get("trace_id").String(),
		session: cmp.Or(run.Get("thread_id").String(), first(extra.Get("metadata"), sessionKeys...).String()),
		start:   parseTime(run.Get("start_time").Str), failed: hasError(run.Get("error")),
		kind:   run.Get("run_type").Str,
		isCall: keyword(run.Get("run_type")) == "llm",
		input:  run.Get("inputs"), output: run.Get("outputs"),
		tools:  first(extra, "invocation_params.tools", "invocation_params.functions"),
		scores: numbers(run.Get("feedback_stats"), "avg"),
	}
	if s.trace = cmp.Or(s.trace, s.id); s.id != s.trace {
		s.scored = s.id
	}
	spans := []span{s}
	for _, child := range run.Get("child_runs").Array() {
		spans = append(spans, langsmithSpans(child, "")...)
	}
	return spans
}

// langsmithWindow is within the 401 days that one query of version 2 may span.
const langsmithWindow = 400 * 24 * time.Hour

func fetchLangSmith(ctx context.Context, s *service, project string, take func(gjson.Result) error) error {
	address := cmp.Or(os.Getenv("LANGSMITH_ENDPOINT"), os.Getenv("LANGCHAIN_ENDPOINT"), "https://api.smith.langchain.com")
	key, err := s.connect(address, "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
	if err != nil {
		return err
	}
	s.web.Header = map[string]string{"X-Api-Key": key}
	if workspace := os.Getenv("LANGSMITH_WORKSPACE_ID"); workspace != "" {
		s.web.Header["X-Tenant-Id"] = workspace
	}
	query := url.Values{"name": {project}}
	if uuid.MatchString(project) {
		query = url.Values{"id": {project}}
	}
	found, err := s.request(ctx, "/sessions", query, nil, "@this")
	if err != nil {
		return err
	}
	id := found.Get("0.id").Str
	if id == "" {
		return usage.Errorf("LangSmith has no project %q for this key; check the name and LANGSMITH_WORKSPACE_ID", project)
	}
	info, err := s.request(ctx, "/info", nil, nil, "")
	if err != nil && !isAbsent(err) {
		return err
	}
	fetch := s.langsmithV1
	if info.Get("instance_flags.sdb_query_enabled").Bool() {
		fetch = s.langsmithV2
		if s.Since.IsZero() { // or only the last day would come
			s.Since = s.Until.Add(-langsmithWindow)
			if created := parseTime(found.Get("0.start_time").Str); !created.IsZero() && created.Before(s.Since) {
				s.Since = created
			}
		}
	}
	fields := []string{"id", "trace_id", "start_time", "run_type", "feedback_stats"}
	err = fetch(ctx, id, map[string]any{"run_type": "llm"}, append(fields, "inputs", "outputs", "extra", "error"), take)
	if err != nil || !s.needsScores() {
		return err
	}
	// Feedback is mostly on a trace's root. A root that is a model call has come already.
	return fetch(ctx, id, map[string]any{"is_root": true}, fields, func(run gjson.Result) error {
		if keyword(run.Get("run_type")) == "llm" {
			return nil
		}
		return take(run)
	})
}

func (s *service) langsmithV1(ctx context.Context, project string, body map[string]any, fields []string, take func(gjson.Result) error) error {
	body["session"], body["select"], body["limit"] = []string{project}, fields, 100
	if !s.Since.IsZero() {
		body["start_time"] = s.Since
	}
	return s.langsmithPages(ctx, "/runs/query", body, "runs", "cursors.next", take)
}

func (s *service) langsmithV2(ctx context.Context, project string, body map[string]any, fields []string, take func(gjson.Result) error) error {
	body["project_ids"], body["page_size"] = []string{project}, 100
	body["selects"] = strings.Fields(strings.ToUpper(strings.Join(fields, " ")))
	if kind, ok := body["run_type"].(string); ok {
		body["run_type"] = strings.ToUpper(kind)
	}
	for end := s.Until; end.After(s.Since); end = end.Add(-langsmithWindow) {
		start := end.Add(-langsmithWindow)
		if start.Before(s.Since) {
			start = s.Since
		}
		body["min_start_time"], body["max_start_time"] = start, end
		if err := s.langsmithPages(ctx, "/api/v2/runs/query", body, "items", "next_cursor", take); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) langsmithPages(ctx context.Context, path string, body map[string]any, list, next string, take func(gjson.Result) error) error {
	if strings.HasSuffix(s.base, "/api/v1") && strings.HasPrefix(path, "/api/v2") { // as a self-hosted address does
		older := *s
		older.base = strings.TrimSuffix(s.base, "/api/v1")
		s = &older
	}
	return follow(take, func(cursor string) (gjson.Result, string, error) {
		if delete(body, "cursor"); cursor != "" {
			body["cursor"] = cursor
		}
		page, err := s.request(ctx, path, nil, body, list)
		return page.Get(list), page.Get(next).Str, err
	})
}
