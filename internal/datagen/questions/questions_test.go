package questions

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"hone/internal/config"
	"hone/internal/corpus"
	"hone/internal/data"
	"hone/internal/datagen"
	"hone/internal/testkit/fixture"
)

// An endpoint is a scripted model. It fails once its credit is spent.
type endpoint struct {
	url           string
	mu            sync.Mutex
	calls, credit int
}

func newEndpoint(t *testing.T, reply func(system, last string) string) *endpoint {
	e := &endpoint{credit: 1 << 30}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.calls >= e.credit {
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		e.calls++
		body, _ := io.ReadAll(r.Body)
		texts := gjson.GetBytes(body, "messages.#.content").Array()
		content, _ := json.Marshal(reply(texts[0].Str, texts[len(texts)-1].Str))
		_, _ = fmt.Fprintf(w, `{"choices":[{"message":{"role":"assistant","content":%s}}]}`, content)
	}))
	t.Cleanup(server.Close)
	e.url = server.URL
	return e
}

// project has 30 documents of two chunks. Each chunk names a ship, and a port that few others name.
func project(t *testing.T, settings string) config.Config {
	dir, chunks := t.TempDir(), ""
	for i := range 60 {
		chunks += fmt.Sprintf(`{"id":"c%d","source":"doc%d","text":"The vessel ship%[1]d carried cargo%[1]d to port%[3]d in year%[1]d."}`+"\n", i, i/2, i%15)
	}
	text := "method = 'grpo'\n[data]\ntrain = 'not/yet.jsonl'\n[corpus]\npath = 'chunks.jsonl'\n[questions]\nmin_chars = 10\n" + settings
	require.NoError(t, os.WriteFile(filepath.Join(dir, "chunks.jsonl"), []byte(chunks), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.toml"), []byte(text), 0o600))
	t.Setenv("HONE_HOME", dir)
	c, err := config.LoadQuestions(filepath.Join(dir, "config.toml"), nil)
	require.NoError(t, err)
	return c
}

var ship = regexp.MustCompile(`ship\d+`)

// honest asks about all the ships that it is shown, and says yes only if the passages have all that are asked about.
func honest(system, last string) string {
	shown, asked, checking := strings.Cut(last, "Question:")
	if !checking {
		ships := strings.Join(ship.FindAllString(shown, -1), " with ")
		return fmt.Sprintf("**Question:** Task%d: what about %s?\n**Answer:** %[2]s", len(system), ships)
	}
	for _, name := range ship.FindAllString(asked, -1) {
		if !strings.Contains(shown, name+" ") {
			return "No."
		}
	}
	return "Yes."
}

func rowsOf(t *testing.T, path string) (rows []gjson.Result) {
	for row, err := range data.Rows(path) {
		require.NoError(t, err)
		rows = append(rows, gjson.ParseBytes(row.JSON))
	}
	return rows
}

func TestQuestionsFollowTheMixAndTheSplit(t *testing.T) {
	e := newEndpoint(t, honest)
	c := project(t, fmt.Sprintf("count = 20\nmax_hops = 3\neval_fraction = 0.25\nbase_url = %q\nmodel = 'm'", e.url))
	o := datagen.Options{Dir: t.TempDir()}
	m, err := Run(t.Context(), c, o, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, []int{8, 8, 4, 15, 5}, []int{m.Counts[singleHop], m.Counts[multiHop], m.Counts[comparison], m.Counts["train"], m.Counts["eval"]})
	sideOf := map[string]string{}
	for _, file := range m.Files {
		path := filepath.Join(o.Dir, file.Name)
		_, err := data.ReadExamples(path, data.PromptOptions{Prompt: "question"})
		require.NoError(t, err)
		for _, row := range rowsOf(t, path) {
			chunks := row.Get("reference_chunks").Array()
			assert.Equal(t, row.Get("reasoning_depth").Str == singleHop, len(chunks) == 1)
			for _, chunk := range chunks {
				assert.Contains(t, row.Get("answer").Str, "ship"+chunk.Get("id").Str[1:])
				assert.Contains(t, []string{"", file.Name}, sideOf[chunk.Get("source").Str])
				assert.Equal(t, chunk.Get("source").Str, chunk.Get("metadata.file").Str)
				sideOf[chunk.Get("source").Str] = file.Name
			}
			if port := regexp.MustCompile(`port\d+ `); len(chunks) > 1 {
				assert.Contains(t, chunks[1].Get("text").Str, port.FindString(chunks[0].Get("text").Str))
			}
		}
	}

	// Interrupted halfway, a job pays for each call once and ends with the same files.
	whole := e.calls
	e.calls, e.credit, o.Dir = 0, whole/2, t.TempDir()
	_, err = Run(t.Context(), c, o, io.Discard)
	require.ErrorContains(t, err, "402")
	e.credit = whole
	again, err := Run(t.Context(), c, o, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, m.Files, again.Files)
}

func TestSearchesArePaidForOnce(t *testing.T) {
	// A mock of Chroma and of an embedding endpoint. Every search finds the first of three chunks.
	var embeddings, searches, credit, year atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := `{"id":"ships"}`
		switch body, _ := io.ReadAll(r.Body); path.Base(r.URL.Path) {
		case "embeddings":
			if embeddings.Load() >= credit.Load() {
				w.WriteHeader(http.StatusPaymentRequired)
				return
			}
			embeddings.Add(1)
			reply = `{"data":[{"index":0,"embedding":[1,0]}]}`
		case "query":
			searches.Add(1)
			reply = `{"ids":[["c1"]],"documents":[["text"]],"metadatas":[[null]]}`
		case "get":
			if reply = "{}"; gjson.GetBytes(body, "offset").Int() == 0 {
				reply = fmt.Sprintf(`{"ids":["c1","c2","c3"],"metadatas":[null,null,null],`+
					`"documents":["Storms sank ship1 in %d.","Nobody saw ship2 again.","Tea came on ship3 today."]}`, year.Load())
			}
		}
		_, _ = io.WriteString(w, reply)
	}))
	defer server.Close()
	c := project(t, fmt.Sprintf("count = 3\nattempts = 1\neval_fraction = 0\nmix = {single_hop = 1}\nmax_overlap = 0\nconcurrency = 1\n"+
		"base_url = %q\nmodel = 'm'", newEndpoint(t, honest).url))
	c.Corpus = corpus.Config{Kind: "chroma", URL: server.URL, Collection: "ships", EmbeddingBaseURL: server.URL, EmbeddingModel: "e"}
	o := datagen.Options{Dir: t.TempDir(), Force: true}
	finish := func(paid int32, why string) {
		m, err := Run(t.Context(), c, o, io.Discard)
		require.NoError(t, err)
		assert.Equal(t, 2, m.Counts["train"], "the question about the first chunk is trivial")
		assert.Equal(t, []int32{paid, paid}, []int32{embeddings.Load(), searches.Load()}, why)
	}
	credit.Store(2)
	_, err := Run(t.Context(), c, o, io.Discard)
	require.ErrorContains(t, err, "402")
	credit.Store(100)
	finish(3, "only the search that failed is left")
	finish(3, "all are kept")
	c.Corpus.EmbeddingModel = "other"
	finish(6, "other settings may rank otherwise")
	year.Add(1)
	finish(9, "so may other chunks")
}

func TestChunksWithoutADocumentAreWarnedOf(t *testing.T) {
	c := project(t, fmt.Sprintf("count = 5\nmix = {single_hop = 1}\nbase_url = %q\nmodel = 'm'", newEndpoint(t, honest).url))
	warnings := func() string {
		m, err := Run(t.Context(), c, datagen.Options{Dir: t.TempDir()}, io.Discard)
		require.NoError(t, err)
		return strings.Join(m.Warnings, "\n")
	}
	assert.Empty(t, warnings())
	chunks, err := os.ReadFile(c.Corpus.Path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(c.Corpus.Path, []byte(strings.ReplaceAll(string(chunks), `"source"`, `"url"`)), 0o600))
	assert.Contains(t, warnings(), "corpus.source_column")
}

func TestAnIDNamesTheDocumentOfAChunkWithoutASource(t *testing.T) {
	c := project(t, fmt.Sprintf("count = 40\nmix = {single_hop = 1}\nbase_url = %q\nmodel = 'm'", newEndpoint(t, honest).url))
	chunks, err := os.ReadFile(c.Corpus.Path)
	require.NoError(t, err)
	chunks = regexp.MustCompile(`"(c\d+)","source":"(doc\d+)"`).ReplaceAll(chunks, []byte(`"$2#$1"`))
	require.NoError(t, os.WriteFile(c.Corpus.Path, chunks, 0o600))
	o := datagen.Options{Dir: t.TempDir()}
	_, err = Run(t.Context(), c, o, io.Discard)
	require.NoError(t, err)
	documents := func(file string) (all []string) {
		for _, row := range rowsOf(t, filepath.Join(o.Dir, file)) {
			document, _, _ := strings.Cut(row.Get("reference_chunks.0.id").Str, "#")
			assert.Equal(t, document, row.Get("reference_chunks.0.metadata.file").Str)
			all = append(all, document)
		}
		require.NotEmpty(t, all)
		return all
	}
	train := documents("train.jsonl")
	for _, document := range documents("eval.jsonl") {
		assert.NotContains(t, train, document)
	}
}

func TestEachFilterDropsItsKind(t *testing.T) {
	for filter, write := range map[string]func(ships []string, text string) string{
		"malformed":             func([]string, string) string { return "Sure! Here you go." },
		"refers to its passage": func(s []string, _ string) string { return "Question: Where is " + s[0] + " in the passage?\nAnswer: x" },
		"not grounded":          func(s []string, _ string) string { return `{"question": "Who sank ` + s[0] + `?", "answer": "ship99"}` },
		"needs fewer chunks":    func(s []string, _ string) string { return "Question: Who sank " + s[0] + "?\nAnswer: " + s[0] },
		"trivial to retrieve": func(_ []string, text string) string {
			return "Question: " + strings.Join(regexp.MustCompile(`The .*\.`).FindAllString(text, -1), " ") + "\nAnswer: x"
		},
		"duplicate": func([]string, string) string { return "Question: Which one is the oldest?\nAnswer: ship99" },
	} {
		e := newEndpoint(t, func(system, last string) string {
			if strings.Contains(last, "Question:") {
				return honest(system, last)
			}
			return write(ship.FindAllString(last, -1), last)
		})
		for _, grounding := range []string{"model", "words"} {
			c := project(t, fmt.Sprintf("count = 3\nattempts = 1\neval_fraction = 0\nmix = {multi_hop = 1}\ngrounding = %q\nbase_url = %q\nmodel = 'm'", grounding, e.url))
			_, err := Run(t.Context(), c, datagen.Options{Dir: t.TempDir()}, io.Discard)
			want := map[bool]int{true: 2, false: 3}[filter == "duplicate"]
			assert.ErrorContains(t, err, fmt.Sprintf("%s: dropped %d of the questions", filter, want), grounding)
		}
	}
}

func TestALocalModelIsAsked(t *testing.T) {
	c := project(t, fmt.Sprintf("count = 1\nattempts = 1\nconcurrency = 1\nmodel = %q", fixture.Path("qwen3", "model")))
	c.Device = "cpu"
	_, err := Run(t.Context(), c, datagen.Options{Dir: t.TempDir()}, io.Discard)
	assert.ErrorContains(t, err, `malformed: dropped 1 of the questions, such as "reply: `, "random weights write no question")
}

func TestClassifyLabelsAndRebalances(t *testing.T) {
	replies := map[string]string{"s": "Single-hop", "m": "That is a multihop question.", "c": "Label: **comparison**", "o": "other", "x": "On the other hand..."}
	e := newEndpoint(t, func(_, last string) string { return replies[strings.TrimPrefix(last, "Label this: ")[:1]] })
	path, text := filepath.Join(t.TempDir(), "q.jsonl"), ""
	for i, kind := range "ssssssmmmmcox" {
		text += fmt.Sprintf(`{"id":1234567890123456789%d,"reasoning_depth":"old","prompt":[{"role":"user","content":"%c%[1]d"}]}`+"\n", i, kind)
	}
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	o := ClassifyOptions{Dir: t.TempDir(), Force: true, Model: datagen.ModelOptions{BaseURL: e.url, Model: "m", Concurrency: 4}}
	labels := func() (initials string) {
		_, err := Classify(t.Context(), path, o)
		require.NoError(t, err)
		for _, row := range rowsOf(t, filepath.Join(o.Dir, labelledFile)) {
			assert.Equal(t, "model-labelled", row.Get("depth_source").Str)
			assert.Contains(t, text, `"id":`+row.Get("id").Raw+",")
			initials += (row.Get("reasoning_depth").Str + "-")[:1]
		}
		return initials
	}
	assert.Equal(t, "ssssssmmmmco-", labels())
	o.Mix = map[string]float64{singleHop: 1, multiHop: 2}
	assert.Equal(t, "ssmmmm", labels())
	assert.Equal(t, 14, e.calls, "one a question, and a second try for the unclear one")
}

func TestASharedNameLinksBeforeChanceWords(t *testing.T) {
	l := newLibrary([]corpus.Chunk{
		{ID: "lamp", Source: "a", Text: "Its lamp, bought later, came from Halden."},
		{ID: "chance", Source: "b", Text: "Rain came later."},
		{ID: "maker", Source: "c", Text: "Halden lies in Brekke."},
	})
	assert.Equal(t, "maker", l.next(singleHop, 2)[1].ID)
}
