package traces

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"hone/internal/usage"
)

// A mock serves the files in testdata by the paging rules of each service's SDK. It is not the service.
type mock struct {
	*testing.T
	records []string
	old     bool // the server lacks the newer routes

	mu     sync.Mutex
	faults map[int]int // statuses by the request's number
	n      int
	served map[string]int
}

func (m *mock) where(path, value string) []string {
	return slices.DeleteFunc(slices.Clone(m.records), func(r string) bool { return !strings.EqualFold(gjson.Get(r, path).Str, value) })
}

// page serves one record at a time, and an empty page second. The last cursor is null.
func page(records []string, cursor string) (list, next string) {
	records = slices.Insert(slices.Clone(records), min(1, len(records)), "")
	at, _ := strconv.Atoi(cursor)
	if next = "null"; at+1 < len(records) {
		next = fmt.Sprintf(`"%d"`, at+1)
	}
	return "[" + records[at] + "]", next
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	raw, _ := io.ReadAll(r.Body)
	user, password, _ := r.BasicAuth()
	m.n++
	status := m.faults[m.n]
	if r.Header.Get("Authorization") != "Bearer the-key" && r.Header.Get("X-Api-Key") != "the-key" && user+":"+password != "public:the-key" {
		status = http.StatusUnauthorized
	}
	reply := ""
	if status == 0 {
		reply, status = m.reply(r, gjson.ParseBytes(raw))
	}
	if status != http.StatusOK {
		w.Header().Set("Retry-After", "0")
		http.Error(w, "not now", status)
		return
	}
	m.served[r.URL.String()+string(raw)]++
	_, _ = io.WriteString(w, reply)
}

func (m *mock) reply(r *http.Request, body gjson.Result) (string, int) {
	query, route := r.URL.Query(), r.Method+" "+r.URL.Path
	langfuse := m.where("type", "GENERATION")
	if strings.HasSuffix(route, "scores") {
		langfuse = m.where("dataType", "BOOLEAN")
	}
	runs := m.where("run_type", "chain")
	if !body.Get("is_root").Bool() {
		runs = m.where("run_type", body.Get("run_type").Str)
	}
	selected := func(fields gjson.Result) (list, next string) {
		for i, run := range runs {
			runs[i] = gjson.Get(run, "{"+strings.ToLower(strings.NewReplacer(`"`, "", "[", "", "]", "").Replace(fields.Raw))+"}").Raw
		}
		return page(runs, body.Get("cursor").Str)
	}
	switch {
	case route == "GET /v1/project" && query.Get("project_name") == "shop & co":
		return `{"objects":[{"id":"p1"}]}`, http.StatusOK
	case route == "POST /v1/project_logs/p1/fetch":
		outdated := strings.NewReplacer(`"1000"`, `"999"`, "Friday", "Monday").Replace(m.records[0])
		pages := []string{strings.Join(m.records[:2], ","), strings.Join(m.records[2:], ","), outdated, ""}
		at := body.Get("cursor").Int()
		return fmt.Sprintf(`{"events":[%s],"cursor":"%d"}`, pages[at], at+1), http.StatusOK

	case !m.old && (route == "GET /api/public/v2/observations" && strings.Contains(query.Get("fields"), "io") ||
		route == "GET /api/public/v3/scores" && query.Get("fields") == "subject"):
		if query.Get("cursor") == "2" && query.Get("limit") == "100" {
			return "", http.StatusRequestEntityTooLarge
		}
		for i, record := range langfuse {
			if metadata := gjson.Get(record, "metadata").Raw; metadata != "" && !strings.Contains(query.Get("fields"), "metadata") {
				langfuse[i] = strings.Replace(record, metadata, "null", 1)
			} else if tools := gjson.Get(metadata, "tools").Raw; len(tools) > 200 && query.Get("expandMetadata") != "tools" {
				langfuse[i] = strings.Replace(record, tools, strconv.Quote(tools[:200]), 1)
			}
		}
		list, next := page(langfuse, query.Get("cursor"))
		return fmt.Sprintf(`{"data":%s,"meta":{"cursor":%s}}`, list, next), http.StatusOK
	case m.old && (route == "GET /api/public/observations" || route == "GET /api/public/v2/scores"):
		n, _ := strconv.Atoi(query.Get("page"))
		record := strings.NewReplacer(`"subject": {"kind": "trace", "id":`, `"traceId":`, "true", "1", "false", "0").Replace(langfuse[n-1])
		return fmt.Sprintf(`{"data":[%s],"meta":{"page":%d,"totalPages":%d}}`, strings.Replace(record, `"}}`, `"}`, strings.Count(route, "scores")), n, len(langfuse)), http.StatusOK

	case route == "GET /sessions" && query.Get("name") == "shop & co":
		return `[{"id":"p1","start_time":"2024-01-01T00:00:00"}]`, http.StatusOK
	case route == "GET /info":
		return fmt.Sprintf(`{"instance_flags":{"sdb_query_enabled":%v}}`, !m.old), http.StatusOK
	case m.old && route == "POST /runs/query" && body.Get("session.0").Str == "p1":
		list, next := selected(body.Get("select"))
		return fmt.Sprintf(`{"runs":%s,"cursors":{"next":%s}}`, list, next), http.StatusOK
	case !m.old && route == "POST /api/v2/runs/query" && body.Get("project_ids.0").Str == "p1":
		from, to := body.Get("min_start_time").Time(), body.Get("max_start_time").Time()
		assert.Less(m, to.Sub(from), 401*24*time.Hour)
		assert.Contains(m, []string{"", "LLM"}, body.Get("run_type").Str)
		if logged := parseTime("2026-03-01T10:00:00"); logged.Before(from) || !logged.Before(to) {
			runs = nil
		}
		list, next := selected(body.Get("selects"))
		return fmt.Sprintf(`{"items":%s,"next_cursor":%s}`, list, next), http.StatusOK
	}
	return "", http.StatusNotFound
}

func serve(t *testing.T, from, as string, old bool, faults map[int]int) (*mock, Options) {
	m := &mock{T: t, records: lines(t, "testdata/"+from+".jsonl"), old: old, faults: faults, served: map[string]int{}}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	o := options(t, from, as)
	o.URL, o.Until = server.URL, parseTime("2026-06-01")
	return m, o
}

func setKeys(t *testing.T, key string) {
	t.Setenv("LANGFUSE_PUBLIC_KEY", "public")
	for _, name := range []string{"BRAINTRUST_API_KEY", "LANGFUSE_SECRET_KEY", "LANGSMITH_API_KEY"} {
		t.Setenv(name, key)
	}
}

func TestEveryAPIGivesTheSameRowsAndFetchesNoPageTwice(t *testing.T) {
	setKeys(t, "the-key")
	for from := range providers {
		for _, old := range []bool{false, true} {
			for _, as := range []string{"sft", "dpo"} {
				m, o := serve(t, from, as, old, map[int]int{4: http.StatusBadRequest})
				_, err := Run(t.Context(), "shop & co", o)
				require.ErrorContains(t, err, "the same command continues")
				rows, _ := convert(t, "shop & co", o)
				assert.Equal(t, wanted[as], rows, "%s %v", from, old)
				for request, times := range m.served {
					assert.Equal(t, 1, times, request)
				}
				left, _ := filepath.Glob(filepath.Join(o.Dir, ".*"))
				assert.Empty(t, left, "raw pages must not stay")
			}
		}
	}
}

func TestLangfuseIsAskedForTheToolsInItsMetadata(t *testing.T) {
	setKeys(t, "the-key")
	m, o := serve(t, "langfuse", "sft", false, nil)
	description := strings.Repeat("Find an order. ", 20)
	m.records = []string{`{"id":"g","traceId":"t","type":"GENERATION","startTime":"2026-03-01T10:00:00Z",` +
		`"input":[{"role":"user","content":"When does the shop open?"}],"output":{"role":"assistant","content":"It opens at nine."},` +
		`"metadata":{"tools":[{"type":"function","function":{"name":"find_order","description":"` + description + `"}}]}}`}
	rows, _ := convert(t, "shop & co", o)
	assert.Contains(t, fmt.Sprint(rows), description)
}

func TestThrottlingAndOutagesAreWaitedOut(t *testing.T) {
	setKeys(t, "the-key")
	_, o := serve(t, "braintrust", "sft", false, map[int]int{1: http.StatusTooManyRequests, 4: http.StatusServiceUnavailable})
	rows, _ := convert(t, "shop & co", o)
	assert.Equal(t, wanted["sft"], rows)
}

func TestARefusedKeyIsNamedAtOnce(t *testing.T) {
	setKeys(t, "wrong")
	for from := range providers {
		m, o := serve(t, from, "sft", false, nil)
		_, err := Run(t.Context(), "shop & co", o)
		assert.ErrorContains(t, err, "401")
		assert.True(t, usage.Is(err))
		assert.Equal(t, 1, m.n)
	}
}
