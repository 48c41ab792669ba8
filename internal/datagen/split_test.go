package datagen

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"

	"hone/internal/data"
	"hone/internal/usage"
)

func splitOptions(t testing.TB) SplitOptions {
	return SplitOptions{Options: Options{Dir: t.TempDir(), Seed: 42, EvalFraction: 0.1, Similarity: 0.8}}
}

func fileOf(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// A fileFormat spells the rows of chatFile.
type fileFormat struct {
	name, head, row, between, tail string
}

const chatRow = `{"messages":[{"role":"system","content":"You are a helpful assistant."},{"role":"user","content":%q},{"role":"assistant","content":%q}]}`

var fileFormats = []fileFormat{
	{name: "lines.jsonl", row: chatRow + "\n"},
	{name: "one-line.json", head: "[", row: chatRow, between: ",", tail: "]"},
	{name: "quoted.csv", head: "system,prompt,completion\r\n", row: "You are a helpful assistant.,%q,%q\r\n"},
	{name: "utf16.tsv.gz", head: "system\tprompt\tcompletion\r\n", row: "You are a helpful assistant.\t%s\t%s\r\n"},
	{name: "snappy.parquet"},
}

// write returns a function that adds a row to file, and one that ends it.
func (f fileFormat) write(t testing.TB, file io.Writer) (add func(prompt, reply string), end func()) {
	if f.row == "" {
		type row struct{ Prompt, Completion string }
		w := parquet.NewGenericWriter[row](file, parquet.Compression(&parquet.Snappy), parquet.MaxRowsPerRowGroup(100_000))
		return func(prompt, reply string) {
			_, err := w.Write([]row{{prompt, reply}})
			require.NoError(t, err)
		}, func() { require.NoError(t, w.Close()) }
	}
	var packed *gzip.Writer
	if strings.HasSuffix(f.name, ".gz") {
		packed, _ = gzip.NewWriterLevel(file, gzip.BestSpeed)
		file = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Writer(packed)
	}
	w, before := bufio.NewWriter(file), f.head
	return func(prompt, reply string) {
			_, _ = fmt.Fprintf(w, before+f.row, prompt, reply) // Flush has the error
			before = f.between
		}, func() {
			_, _ = w.WriteString(f.tail)
			if require.NoError(t, w.Flush()); packed != nil {
				require.NoError(t, packed.Close())
			}
		}
}

// chatFile writes n rows of 80 words under one system prompt. In every twenty, one row repeats
// another, one repeats it with a word added, and one gives its prompt another reply.
func chatFile(t testing.TB, format fileFormat, n int) string {
	path := filepath.Join(t.TempDir(), format.name)
	f, err := os.Create(path)
	require.NoError(t, err)
	add, end := format.write(t, f)
	text := func(seed, stream int) string {
		r := rand.New(rand.NewPCG(uint64(seed), uint64(stream)))
		zipf, words := rand.NewZipf(r, 1.1, 2, 50_000), make([]string, 40)
		for i := range words {
			words[i] = fmt.Sprint("w", zipf.Uint64())
		}
		return strings.Join(words, " ")
	}
	for i := range n {
		prompt, reply := text(i, 0), text(i, 1)
		switch first := i - i%20; i % 20 {
		case 5:
			prompt, reply = text(first, 0), text(first, 1)
		case 10:
			prompt, reply = text(first, 0)+" please", text(first, 1)
		case 15:
			prompt = text(first, 0)
		}
		add(prompt, reply)
	}
	end()
	require.NoError(t, f.Close())
	return path
}

func TestSplitDropsDuplicatesAndLeaksNoPrompt(t *testing.T) {
	path, o := chatFile(t, fileFormats[0], 1000), splitOptions(t)
	m, err := Split(t.Context(), path, o)
	require.NoError(t, err)
	assert.Equal(t, []int{0, 50, 50}, []int{m.Funnel[0].Dropped, m.Funnel[1].Dropped, m.Funnel[2].Dropped})
	assert.Equal(t, map[string]int{"rows": 1000, "train": 810, "eval": 90}, m.Counts)
	input, err := os.ReadFile(path)
	require.NoError(t, err)
	sideOf := map[string]string{}
	for _, file := range m.Files {
		text, err := os.ReadFile(filepath.Join(o.Dir, file.Name))
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256(text)), file.SHA256)
		for line := range strings.Lines(string(text)) {
			require.True(t, strings.Contains(string(input), line))
			prompt, _, _ := strings.Cut(line, `"assistant"`)
			require.Contains(t, []string{"", file.Name}, sideOf[prompt])
			sideOf[prompt] = file.Name
		}
	}

	_, err = Split(t.Context(), path, o)
	require.ErrorContains(t, err, "--force")
	o.Force = true
	again, err := Split(t.Context(), path, o)
	require.NoError(t, err)
	assert.Equal(t, m.Files, again.Files)
	o.EvalFraction = 0
	_, err = Split(t.Context(), path, o)
	require.NoError(t, err)
	assert.NoFileExists(t, filepath.Join(o.Dir, "eval.jsonl"), "its rows are now in train")
}

func TestSplitCanKeepNearDuplicates(t *testing.T) {
	path, o := chatFile(t, fileFormats[0], 1000), splitOptions(t)
	o.Keep = []string{"trivial"}
	_, err := Split(t.Context(), path, o)
	require.ErrorContains(t, err, "--keep takes near")
	o.Keep = []string{"near"}
	m, err := Split(t.Context(), path, o)
	require.NoError(t, err)
	assert.Equal(t, 950, m.Counts["train"]+m.Counts["eval"])
}

func TestSplitIsTheSameInEveryFormat(t *testing.T) {
	var first []string
	for _, format := range fileFormats {
		o := splitOptions(t)
		m, err := Split(t.Context(), chatFile(t, format, 1000), o)
		require.NoError(t, err)
		rows, err := data.ReadSFT(filepath.Join(o.Dir, "eval.jsonl"), data.SFTOptions{Format: "auto"})
		require.NoError(t, err)
		var heldOut []string
		for _, row := range rows {
			heldOut = append(heldOut, row.Messages[len(row.Messages)-1].Content)
		}
		if first == nil {
			first = heldOut
		}
		assert.Equal(t, first, heldOut, format.name)
		assert.Equal(t, []int{50, 50, 900}, []int{m.Funnel[1].Dropped, m.Funnel[2].Dropped, m.Counts["train"] + m.Counts["eval"]}, format.name)
	}
}

func TestSplitFindsTheHeaderOfEachLayoutUnderATitle(t *testing.T) {
	const user = `{"role":"user","content":"a"}`
	const one, other = `[` + user + `,{"role":"assistant","content":"b"}]`, `[` + user + `,{"role":"assistant","content":"c"}]`
	for header, row := range map[string]string{
		"Prompt;Completion":                     "a;b",
		"Prompt_Messages;Ground_Truth":          "[" + user + "];b",
		"Conversations;Team":                    `[{"from":"human","value":"a"},{"from":"gpt","value":"b"}];c`,
		"Conversation;Team":                     one + ";c",
		"Chosen;Rejected":                       one + ";" + other,
		"Preferred_Output;Non_Preferred_Output": one + ";" + other,
	} {
		m, err := Split(t.Context(), fileOf(t, "rows.csv", "My export\n\n"+header+"\n"+row+"\n"), splitOptions(t))
		if assert.NoError(t, err, header) {
			assert.Equal(t, 1, m.Counts["train"], header)
		}
	}
	_, err := Split(t.Context(), fileOf(t, "rows.csv", "\nMy export\nfoo,bar\na,b\n"), splitOptions(t))
	assert.ErrorContains(t, err, "delete line 2 if it is a title")
}

func TestSplitKeepsShortQuestionsAboutOnePassageOnOneSide(t *testing.T) {
	for _, row := range []string{
		`{"question":"ASKED","context":"PASSAGE","answer":"yes"}`,
		`{"instruction":"ASKED","input":"PASSAGE","output":"yes"}`,
		`{"prompt":"PASSAGE. ASKED","answer":"yes"}`,
		`{"question":"ASKED","context":"PASSAGE","chosen":"yes","rejected":"no"}`,
	} {
		var rows strings.Builder
		for passage := range 10 {
			text := ""
			for word := range 200 {
				text += fmt.Sprintf("p%dw%d ", passage, word)
			}
			for _, asked := range []string{"Is it red?", "Is it tall?", "Is it red at night?", "Why?", "IS IT TALL?"} {
				rows.WriteString(strings.NewReplacer("ASKED", asked, "PASSAGE", text).Replace(row) + "\n")
			}
		}
		o := splitOptions(t)
		m, err := Split(t.Context(), fileOf(t, "rows.jsonl", rows.String()), o)
		require.NoError(t, err)
		assert.Equal(t, map[string]int{"rows": 50, "train": 36, "eval": 4}, m.Counts, row)
		held, err := os.ReadFile(filepath.Join(o.Dir, "eval.jsonl"))
		require.NoError(t, err)
		assert.Equal(t, 4, strings.Count(string(held), regexp.MustCompile(`p\d+w0`).FindString(string(held))), row)
	}
}

func TestSplitKeepsAContextOnOneSideThoughItsQuestionsAreLong(t *testing.T) {
	var rows strings.Builder
	for i := range 40 {
		words := func(letter string, n int) (text string) {
			for word := range 40 {
				text += fmt.Sprintf("%s%dw%d ", letter, n, word)
			}
			return text
		}
		fmt.Fprintf(&rows, `{"question":%q,"context":%q,"answer":"yes"}`+"\n", words("q", i), words("p", i%10))
	}
	o := splitOptions(t)
	_, err := Split(t.Context(), fileOf(t, "rows.jsonl", rows.String()), o)
	require.NoError(t, err)
	held, err := os.ReadFile(filepath.Join(o.Dir, "eval.jsonl"))
	require.NoError(t, err)
	assert.Equal(t, 4, strings.Count(string(held), regexp.MustCompile(`p\d+w0`).FindString(string(held))))
}

func TestSplitChecksEachKindOfRow(t *testing.T) {
	for method, rows := range map[string][2]string{
		"sft":  {`{"prompt":"a","completion":"b"}`, `{"prompt":"c","completion":""}`},
		"grpo": {`{"prompt":"a","answer":1}`, `{"prompt":"","answer":2}`},
		"dpo":  {`{"prompt":"a","chosen":"b","rejected":"c"}`, `{"prompt":"d","chosen":"e","rejected":[]}`},
	} {
		path, o := fileOf(t, "rows.jsonl", rows[0]+"\n"+rows[1]+"\n"), splitOptions(t)
		_, err := Split(t.Context(), path, o)
		require.True(t, usage.Is(err), err)
		assert.ErrorContains(t, err, "rows.jsonl:2: ")
		assert.ErrorContains(t, err, "--as "+method)
		o.SkipBad = true
		m, err := Split(t.Context(), path, o)
		require.NoError(t, err)
		assert.Equal(t, []int{1, 1}, []int{m.Funnel[0].Dropped, m.Counts["train"]})
	}
}

func TestSplitKeepsAGroupOnOneSide(t *testing.T) {
	table := "Exported today\nQuestion,Answer,Customer\n"
	for i := range 40 {
		table += fmt.Sprintf("q%d,a%[1]d,c%d\n", i, i%10)
	}
	o := splitOptions(t)
	o.Group = "customer"
	_, err := Split(t.Context(), fileOf(t, "rows.csv", table), o)
	require.NoError(t, err)
	held, err := os.ReadFile(filepath.Join(o.Dir, "eval.jsonl"))
	require.NoError(t, err)
	assert.Equal(t, 4, strings.Count(string(held), "\n"))
	assert.Equal(t, 4, strings.Count(string(held), string(held[len(held)-6:])))
}

func TestSplitKeepsAReferencedDocumentOnOneSide(t *testing.T) {
	// Row i of 40 is about the document i%10, and has a chunk of its own.
	held := func(references, group string) map[string]int {
		rows := ""
		for i := range 40 {
			row := `{"question":"qROW","answer":"aROW","doc":"DOC","reference_chunks":` + references + "}\n"
			rows += strings.NewReplacer("ROW", fmt.Sprint(i), "DOC", fmt.Sprint(i%10), "HALF", fmt.Sprint(i%5)).Replace(row)
		}
		o := splitOptions(t)
		o.EvalFraction, o.Group = 0.2, group
		_, err := Split(t.Context(), fileOf(t, "rows.jsonl", rows), o)
		require.NoError(t, err)
		text, err := os.ReadFile(filepath.Join(o.Dir, "eval.jsonl"))
		require.NoError(t, err, references)
		perDocument := map[string]int{}
		for line := range strings.Lines(string(text)) {
			perDocument[gjson.Get(line, "doc").Str]++
		}
		return perDocument
	}
	for _, references := range []string{
		`[{"id":"cROW","source":"dDOC"}]`, `[{"id":"cROW","metadata":{"file":"dDOC"}}]`, `[{"metadata":{"source":"dDOC"}}]`,
		`[{"id":"dDOC"}]`, `[{"id":"dDOC#ROW","source":"dDOC#ROW"}]`, `["dDOC.md#ROW"]`, `[DOC]`, `"dDOC"`,
		`["cROW","dDOC"]`, `"[\"cROW\",\"dDOC\"]"`, `["dDOC",null,"",{}]`, `["dDOC","dHALF"]`,
	} {
		assert.Equal(t, []int{4, 4}, slices.Collect(maps.Values(held(references, ""))), references)
	}
	for _, none := range []string{`null`, `[]`, `""`} {
		assert.Greater(t, len(held(none, "")), 2, none)
	}
	assert.Equal(t, []int{4, 4}, slices.Collect(maps.Values(held(`["one"]`, "doc"))), "--group replaces the documents")
}

// go test ./internal/datagen -run '^$' -bench Split -benchtime 1x
func BenchmarkSplit(b *testing.B) {
	used := func() (seconds, peakMB float64) {
		var u syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
		if runtime.GOOS == "darwin" {
			u.Maxrss /= 1024
		}
		return float64(u.Utime.Nano()+u.Stime.Nano()) / 1e9, float64(u.Maxrss) * 1024 / 1e6
	}
	measure := func(format fileFormat, n int) {
		b.Run(fmt.Sprint(n, "/", format.name), func(b *testing.B) {
			path := chatFile(b, format, n)
			debug.FreeOSMemory()
			_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // where this fails, the peak includes the earlier cases
			before, _ := used()
			var m *Manifest
			for b.Loop() {
				var err error
				m, err = Split(b.Context(), path, splitOptions(b))
				require.NoError(b, err)
			}
			after, peak := used()
			b.ReportMetric((after-before)/float64(b.N), "cpu-s/op")
			b.ReportMetric(peak, "peak-MB")
			b.ReportMetric(float64(m.Funnel[2].Dropped), "near-duplicates")
			require.Equal(b, n/20, m.Funnel[1].Dropped)
			require.InEpsilon(b, n/20, m.Funnel[2].Dropped, 0.01)
			require.Less(b, peak, 1000.0)
		})
	}
	measure(fileFormats[0], 100_000)
	for _, format := range fileFormats {
		measure(format, 1_000_000)
	}
}
