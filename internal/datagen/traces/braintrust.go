package traces

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"regexp"

	"github.com/tidwall/gjson"

	"hone/internal/usage"
)

func braintrustSpans(event gjson.Result, _ string) []span {
	metadata := unquote(event.Get("metadata"))
	s := span{
		id: first(event, "id", "span_id").String(), trace: event.Get("root_span_id").String(),
		session: first(metadata, sessionKeys...).String(), version: event.Get("_xact_id").String(),
		start: parseTime(event.Get("created").Str), failed: hasError(event.Get("error")),
		input: event.Get("input"), output: event.Get("output"), tools: metadata.Get("tools"),
		scores: numbers(event.Get("scores"), "@this"),
	}
	kind := keyword(unquote(event.Get("span_attributes")).Get("type"))
	// An application that wraps no client logs its messages on a span of its own.
	logged := (kind == "" || kind == "task") && first(unquote(s.input), "0.role", "messages.0.role").Exists()
	// A scorer's own model calls are not the application's.
	s.isCall = (kind == "llm" || logged) && unquote(event.Get("span_attributes")).Get("purpose").Str != "scorer"
	s.kind, s.wrapper = kind, kind != "llm"
	if s.isCall && !s.wrapper {
		s.scored = s.id
	}
	return []span{s}
}

var uuid = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)

func fetchBraintrust(ctx context.Context, s *service, project string, take func(gjson.Result) error) (err error) {
	if s.web.Key, err = s.connect(cmp.Or(os.Getenv("BRAINTRUST_API_URL"), "https://api.braintrust.dev"), "BRAINTRUST_API_KEY"); err != nil {
		return err
	}
	id := project
	if !uuid.MatchString(project) {
		found, err := s.request(ctx, "/v1/project", url.Values{"project_name": {project}}, nil, "objects")
		if err != nil {
			return err
		}
		if n := found.Get("objects.#").Int(); n != 1 {
			return usage.Errorf("Braintrust has %d projects named %q for this key; check the name, or give the project's id", n, project)
		}
		id = found.Get("objects.0.id").Str
	}
	return follow(take, func(cursor string) (gjson.Result, string, error) {
		body := map[string]any{"limit": 50} // traces, each of many events
		if cursor != "" {
			body["cursor"] = cursor
		}
		page, err := s.request(ctx, "/v1/project_logs/"+url.PathEscape(id)+"/fetch", nil, body, "events")
		if page.Get("events.#").Int() == 0 {
			return gjson.Result{}, "", err
		}
		return page.Get("events"), page.Get("cursor").Str, err
	})
}
