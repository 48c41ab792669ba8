package data

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

func addSamples(f *testing.F, add func(sample []byte)) {
	paths, err := filepath.Glob(input("*-*"))
	require.NoError(f, err)
	for _, path := range paths {
		raw, err := os.ReadFile(path)
		require.NoError(f, err)
		add(raw)
	}
}

// FuzzJSONRow compares the parser and the canonical form with encoding/json.
func FuzzJSONRow(f *testing.F) {
	f.Add([]byte(`{"b":[1.0,-0,1e-7,true,null,"\ud83d\ude00\\u\n"],"a":{}}`))
	addSamples(f, func(sample []byte) { f.Add(bytes.SplitN(sample, []byte("\n"), 2)[0]) })
	f.Fuzz(func(t *testing.T, raw []byte) {
		v, err := parseJSON(raw)
		require.True(t, err != nil || json.Valid(raw))
		var want, got any
		if err != nil || json.Unmarshal(raw, &want) != nil { // only hone reads an integer beyond float64
			return
		}
		canonical := v.appendCanonical(nil)
		require.NoError(t, json.Unmarshal(canonical, &got))
		require.Equal(t, want, got)
		again, err := parseJSON(canonical)
		require.NoError(t, err)
		require.Equal(t, string(canonical), string(again.appendCanonical(nil)))
	})
}

// scanText returns a text's rows and problems, with only its first bytes in hand once the layout is known.
func scanText(text string, inHand int, read func(s *source, visit func(int, value))) (rows []Row, _ []Problem) {
	inHand = min(inHand, len(text))
	s := &source{text: []byte(text[:inHand]), rest: strings.NewReader(text[inHand:]), at: 1}
	read(s, func(line int, row value) { rows = append(rows, Row{line, row.compact()}) })
	return rows, s.problems
}

func anyHeader([]string) string { return "" }

// FuzzBlocks checks that the place where a block ends changes nothing, and an array against encoding/json.
func FuzzBlocks(f *testing.F) {
	f.Add("[{\"a\":1} ,\n 12]", uint8(13))
	f.Add("[{“a”:1}]", uint8(3))
	addSamples(f, func(sample []byte) { f.Add(string(sample), uint8(40)) })
	array := func(s *source, visit func(int, value)) { s.streamRows(true, visit) }
	f.Fuzz(func(t *testing.T, text string, cut uint8) {
		for _, read := range []func(*source, func(int, value)){
			(*source).lineRows, array,
			func(s *source, visit func(int, value)) { s.streamRows(false, visit) },
			func(s *source, visit func(int, value)) { s.tableRows(anyHeader, visit) },
		} {
			wantRows, wantProblems := scanText(text, len(text), read)
			rows, problems := scanText(text, int(cut), read)
			require.Equal(t, wantRows, rows)
			require.Equal(t, wantProblems, problems)
		}
		var items []json.RawMessage
		if rows, problems := scanText(text, int(cut), array); strings.HasPrefix(text, "[") && problems == nil {
			require.NoError(t, json.Unmarshal([]byte(text), &items))
			require.Len(t, rows, len(items))
		}
	})
}

// FuzzTable reads what encoding/csv writes.
func FuzzTable(f *testing.F) {
	f.Add("26\" rims", "two\nlines, \"quoted\"", uint8(0))
	f.Fuzz(func(t *testing.T, a, b string, separator uint8) {
		for _, cell := range []string{a, b} {
			// An unquoted cell is trimmed, and line ends and marks are evened out.
			if cell == "" || cell != strings.TrimSpace(cell) || !utf8.ValidString(cell) || strings.ContainsAny(cell, "\r\ufeff") || a == "x" {
				return
			}
		}
		var file bytes.Buffer
		w := csv.NewWriter(&file)
		w.Comma, w.UseCRLF = rune(",\t;|"[separator%4]), separator > 127
		require.NoError(t, w.WriteAll([][]string{{"x", "y"}, {a, b}, {"last", "row"}}))
		var got []map[string]string
		for row, err := range Rows(write(t, "f.txt", file.String()), "x", "y") {
			require.NoError(t, err)
			got = append(got, nil)
			require.NoError(t, json.Unmarshal(row.JSON, &got[len(got)-1]))
		}
		require.Equal(t, []map[string]string{{"x": a, "y": b}, {"x": "last", "y": "row"}}, got)
	})
}

// FuzzFile checks what the readers promise about any file.
func FuzzFile(f *testing.F) {
	addSamples(f, func(sample []byte) { f.Add(sample) })
	f.Add([]byte(`{"prompt":"a","chosen":"b","rejected":[{"role":"assistant","content":"c"}],"history":[["d","e"]]}`))
	f.Add([]byte(shareGPT(turn("human", "q"), turn("gpt", tagged("tool_call", brest)), turn("observation", tagged("tool_response", "r")), turn("tool_call", cork))))
	f.Add([]byte(row(`,"rejected_response":"","loss_mask":[1],"label":true,"context":"q","reasoning":"r"`, userTurn, replyTurn)))
	f.Add([]byte(`{"chosen":"Human: a\n\nAssistant: b","rejected":"Human: a\n\nAssistant:","prompt":"a"}`))
	f.Add([]byte(`{"query":"q","tools":[{"name":"f","parameters":{"a":{"type":"List[int]"}}}],"answers":[{"name":"f","arguments":{"a":null}}]}`))
	f.Add([]byte(`{"ids":[1,2.0]}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		path := write(t, "f", string(raw))
		strict, strictErr := ReadSFT(path, SFTOptions{})
		lenient, lenientErr := ReadSFT(path, auto)
		_, examplesErr := ReadExamples(path, PromptOptions{})
		_, pairsErr := ReadPairs(path, PairOptions{})
		_, inputsErr := ReadInputs(path)
		for _, err := range []error{strictErr, lenientErr, examplesErr, pairsErr, inputsErr} {
			if err != nil {
				require.True(t, usage.Is(err))
				require.True(t, utf8.ValidString(err.Error()), "%q", err)
			}
		}
		if strictErr == nil && !bytes.Contains(raw, []byte("<t")) { // only auto reads tags
			require.NoError(t, lenientErr, "auto reads all that strict does")
			require.Equal(t, strict, lenient)
		}
		var converted strings.Builder
		if count, err := ConvertSFT(&converted, path, SFTOptions{}); err == nil {
			again, err := ReadSFT(write(t, "out", converted.String()), SFTOptions{})
			require.NoError(t, err)
			require.Len(t, again, count)
			require.Len(t, lenient, count)
		}
	})
}
