package data

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/textfile"
	"hone/model/chat"
)

// endless repeats a text for ever, and counts the bytes that were asked for.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.read%len(e.text):])
	e.read += n
	return n, nil
}

// scanEndless reads up to the given number of rows from a file that has no end.
func scanEndless(t *testing.T, head, unit string, rows int) (read int, err error) {
	tail := &endless{text: strings.Repeat(unit, 1000)}
	s := &source{report: report{path: "endless"}, at: 1}
	s.rest, err = textfile.NewReader(io.MultiReader(strings.NewReader(head), tail))
	require.NoError(t, err)
	s.extend()
	_, err = scan(s, auto.lacks, func(value) any { return nil }, func(any) error {
		rows--
		s.stopped = rows == 0
		require.Less(t, len(s.text), 3*blockBytes, "rows that were passed are still held")
		return nil
	})
	return tail.read, err
}

func TestEveryLayoutStreams(t *testing.T) {
	const row = `{"prompt":"a","completion":"b"}`
	wide := func(text string) string { return strings.Join(strings.Split(text, ""), "\x00") + "\x00" }
	for _, c := range [][2]string{
		{"", row + "\r"},
		{"[", row + ","},
		{"", "{\n\"prompt\":\"a\"}"},
		{"Title\nprompt;completion\n", "\"a\nb\";c\r\n"},
		{"\xff\xfe" + wide("prompt\tcompletion\n"), wide("a\tb\n")},
	} {
		read, err := scanEndless(t, c[0], c[1], 30_000)
		require.NoError(t, err, c)
		assert.InDelta(t, 30_000*len(c[1]), read, 5*blockBytes, c)
	}
}

func TestAnEndlessRowIsRefused(t *testing.T) {
	fixture.Slow(t)
	for _, head := range []string{"{}\n{\"a\":\"", "[{},\n{\"a\":\"", "prompt,completion\n", "prompt,completion\n\""} {
		read, err := scanEndless(t, head, "x", -1)
		assert.ErrorContains(t, err, "endless:2: the row is longer than the limit of 64 MiB", head)
		assert.Less(t, read, maxRowText+blockBytes)
	}
	read, err := scanEndless(t, "prompt,completion\nq,\"a\n", "q,a\n", -1)
	assert.ErrorContains(t, err, "endless:2: the row is longer than the limit of 64 MiB; split it, or look for a quote")
	assert.Less(t, read, maxRowText+blockBytes)
}

func TestAQuoteThatNeverClosesEndsTheReading(t *testing.T) {
	const open, wide = "prompt,completion\nq,\"a\n", "q,a,b\n"
	_, err := ReadSFT(write(t, "f.csv", open+wide), auto)
	assert.Equal(t, []Problem{{2, errEndlessQuote.Error()}}, problems(t, err))

	_, err = ReadSFT(write(t, "f.csv", open+"q,\"b\"\n"+wide), auto)
	assert.Len(t, problems(t, err), 2, "where a later quote ends it, the rows below are checked")
}

func TestEndlessProblemsEndTheReading(t *testing.T) {
	_, err := scanEndless(t, "{}\n", "x\n", -1)
	found := problems(t, err)
	require.Len(t, found, maxProblems+1)
	assert.Equal(t, Problem{maxProblems + 2, "reading stopped here, after 10000 problems"}, found[maxProblems])

	_, err = ReadExamples(write(t, "f.jsonl", strings.Repeat("{\"promt\":1}\n", 2*maxProblems)), PromptOptions{})
	assert.Len(t, problems(t, err), 1, "a wrong setting is said once")
}

func TestTheShapeOfARowIsLimited(t *testing.T) {
	var keys []string
	for i := range maxColumns + 1 {
		keys = append(keys, fmt.Sprintf(`"k%d":0`, i))
	}
	for text, want := range map[string]string{
		`{"a":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + "}": "nested more than 64 levels",
		`[{"a":` + strings.Repeat("[", 1e6):                                 "exceeded max depth",
		`{"a":[0` + strings.Repeat(",0", maxValues) + "]}":                  "more than 2097152 values",
		"{" + strings.Join(keys, ",") + "}":                                 "more than 16384 columns",
		"a,b\n" + strings.Repeat("1,", maxColumns+1):                        "more than 16384 columns",
	} {
		_, err := allRows(write(t, "f", text))
		assert.ErrorContains(t, err, want)
	}
}

func TestAGzipBombIsRefused(t *testing.T) {
	fixture.Slow(t)
	member := gzipped(t, strings.Repeat(" ", 8<<20))
	for _, head := range []string{"{}", parquetMagic} {
		_, err := allRows(write(t, "f.gz", gzipped(t, head+"\n")+strings.Repeat(member, 1000)))
		assert.ErrorContains(t, err, "f.gz: the file unpacks to more than 250 times its size")
	}
}

func parquetOf[Row any](t *testing.T, rows []Row, options ...parquet.WriterOption) string {
	var file bytes.Buffer
	require.NoError(t, parquet.Write(&file, rows, options...))
	return file.String()
}

type textRow struct {
	Text string `parquet:"text,plain"`
}

// swappedCodec packs other bytes than the page's header tells of.
type swappedCodec struct {
	compress.Codec
	page []byte
}

func (c swappedCodec) Encode(dst, _ []byte) ([]byte, error) { return c.Codec.Encode(dst, c.page) }

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAParquetPageUnpacksOnlyToItsStatedSize(t *testing.T) {
	const bomb = 16 << 20
	rows := []textRow{{strings.Repeat("a", 5000)}}
	for _, codec := range []compress.Codec{&parquet.Snappy, &parquet.Zstd, &parquet.Lz4Raw, &parquet.Gzip, &parquet.Brotli} {
		got, err := allRows(write(t, "f", parquetOf(t, rows, parquet.Compression(codec))))
		require.NoError(t, err, codec)
		assert.Equal(t, []string{`1 {"text":"` + rows[0].Text + `"}`}, got)

		path := write(t, "f", parquetOf(t, rows, parquet.Compression(swappedCodec{codec, make([]byte, bomb)})))
		assert.Less(t, allocated(func() { _, err = allRows(path) }), uint64(bomb), codec)
		assert.ErrorContains(t, err, "the Parquet file is damaged", codec)
	}
}

func TestParquetHeadersAreCheckedFirst(t *testing.T) {
	withFooter := func(footer string) string {
		return parquetMagic + footer + string(binary.LittleEndian.AppendUint32(nil, uint32(len(footer)))) + "PAR1"
	}
	// The page's header starts with its type, then its size of 2,000,004 as a zigzag varint, and then the packed size.
	large := parquetOf(t, []textRow{{strings.Repeat("a", 2e6)}}, parquet.Compression(&parquet.Zstd), parquet.SkipPageStatistics("text"))
	size := func(n int64) string { return string(binary.AppendVarint(nil, n)) }
	require.Contains(t, large[:20], size(2e6+4))
	for text, want := range map[string]string{
		withFooter(strings.Repeat("\xfc", 8<<20)):         "nested too deeply",
		withFooter(strings.Repeat("0", maxFooterBytes+1)): "index is larger than the limit of 32 MiB",
		strings.Replace(large, size(2e6+4), size(2e9), 1): "pages take more than the limit of 512 MiB",
	} {
		_, err := allRows(write(t, "f", text))
		assert.ErrorContains(t, err, want)
	}
}

func TestAParquetDictionaryBombIsRefused(t *testing.T) {
	fixture.Slow(t)
	type row struct {
		Texts []string `parquet:"texts,list" parquet-element:",dict"`
	}
	repeated := func(rows, texts int) string {
		one := row{make([]string, texts)}
		for i := range one.Texts {
			one.Texts[i] = strings.Repeat("a", 1<<20)
		}
		all := make([]row, rows)
		for i := range all {
			all[i] = one
		}
		return write(t, "f", parquetOf(t, all, parquet.Compression(&parquet.Zstd), parquet.SkipPageStatistics("texts", "list", "element"), parquet.SkipPageBounds("texts", "list", "element")))
	}
	_, err := CheckSFT(repeated(1, 70), SFTOptions{Prompt: "texts", Answer: "texts"})
	assert.ErrorContains(t, err, "the row is longer than the limit of 64 MiB")
	for _, err = range Rows(repeated(200, 1)) {
		continue
	}
	assert.ErrorContains(t, err, "the file unpacks to more than 2000 times its size")
}

func TestRefusingARowTakesLittleMemory(t *testing.T) {
	for _, text := range []string{
		`{"a":[0` + strings.Repeat(",0", 1e6) + "]}",
		`{"messages":[{}` + strings.Repeat(",{}", 1e6) + "]}",
		"messages\n\"[{}" + strings.Repeat(",{}", 1e6) + "]\"",
	} {
		var err error
		path := write(t, "f", text)
		assert.Less(t, allocated(func() { _, err = CheckSFT(path, auto) }), uint64(25*len(text)))
		assert.ErrorContains(t, err, "limit")
	}
}

func TestAHeaderBeyondALimitNamesIt(t *testing.T) {
	const table = "prompt;completion\nq;a\n"
	_, err := ReadSFT(write(t, "f.csv", strings.Repeat("Title\n", maxTitleRows)+table), auto)
	require.NoError(t, err)
	for text, want := range map[string]Problem{
		strings.Repeat("Title\n", maxTitleRows+1) + table:    {maxTitleRows + 2, errManyTitles.Error()},
		"Title\n" + strings.Repeat("c;", maxColumns) + table: {2, errWideRow.Error()},
	} {
		_, err := ReadSFT(write(t, "f.csv", text), auto)
		assert.Equal(t, []Problem{want}, problems(t, err))
		assert.True(t, HeaderOverLimit(err))
	}
}

func TestAFaultOfTheRendererEndsTheReadingAndBlamesNoRow(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rows.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(strings.Repeat(`{"prompt": "Q"}`+"\n", 3)), 0o600))
	seen := 0
	_, err := ReadExamples(path, PromptOptions{Accept: func(Example) error { seen++; return chat.ErrNoRenderer }})
	require.Equal(t, chat.ErrNoRenderer, err)
	require.Equal(t, 1, seen)
}
