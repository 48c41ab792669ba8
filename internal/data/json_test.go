package data

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBrokenJSONGetsItsLineCauseAndRemedy(t *testing.T) {
	for broken, want := range map[string]string{
		`{"a":1,}`:                   "stray comma",
		`{"a":[1,]}`:                 "stray comma",
		`{'a':1}`:                    "JSON needs double quotes",
		`{"a":NaN}`:                  "NaN and None are not JSON",
		`{"a":Infinity}`:             "Infinity is not JSON",
		`{"a":-Infinity}`:            "Infinity is not JSON",
		`{"a":1 /* one */}`:          "JSON has no comments",
		"```json":                    "remove the Markdown fence",
		`{"a":"C:\data"}`:            `write a backslash as \\`,
		"{\"a\":\"b\tc\"}":           `write a tab as \t`,
		`{"a":"26" rims"}`:           "a quote inside a string",
		`{"b":{"a/":1,"\u0061/":2}}`: `the key "a/" appears twice`,
		`{"a":"é\ud83d"}`:            `\ud83d is a lone surrogate`,
		`{"\ude00\ud83d":1}`:         `\ude00 is a lone surrogate`,
		`{"a":1e999}`:                "too large to be finite",
		"{\"a\":\"caf\xe9\"}":        "save the file as UTF-8",
		`{"a":[1`:                    "cut short",
	} {
		for _, above := range []string{"{}\n", "[{},\n"} {
			_, err := allRows(write(t, "f.json", above+broken))
			require.Error(t, err, broken)
			first := problems(t, err)[0]
			assert.Equal(t, 2, first.Line, broken)
			assert.Contains(t, first.Message, want, above+broken)
		}
	}
	_, err := allRows(write(t, "f.jsonl", "{} {}"))
	assert.ErrorContains(t, err, "f.jsonl:1: not valid JSON: text follows the value (put one object on each line")
}

func TestAValueKeepsItsSpellingAndOrder(t *testing.T) {
	const text = ` { "b" : [ 1.50 , "\u00e9" ] , "a" : {} } `
	raw := []byte(text)
	v, err := parseJSON(raw)
	require.NoError(t, err)
	assert.Equal(t, text, string(raw))
	assert.Equal(t, []string{"b", "a"}, v.keys)
	list := v.get("b")
	assert.Equal(t, `[ 1.50 , "\u00e9" ]`, string(list.raw))
	assert.Equal(t, []value{{kind: kindNumber, raw: []byte("1.50")}, {kind: kindString, raw: []byte(`"\u00e9"`), text: "é"}}, list.items)
}

func TestParquetTextThatIsNotUTF8IsRefused(t *testing.T) {
	type row struct {
		Text string `parquet:"text"`
	}
	_, err := allRows(write(t, "f", parquetOf(t, []row{{"caf\xe9"}})))
	assert.ErrorContains(t, err, "not valid UTF-8")
}
