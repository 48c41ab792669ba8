package reward

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJSON(t *testing.T) {
	const schema = `{"type": "object", "required": ["n"], "properties": {"n": {"$ref": "#/$defs/n"}, "day": {"format": "date"}},
		"$defs": {"n": {"type": "integer", "maximum": 9007199254740992}}}`
	for reply, problem := range map[string]string{
		`<think>x</think> {"n": 1.0, "day": "2024-02-29"}`: "",
		`{"n": 9007199254740993}`:                          "maximum",
		`{"n": 1, "day": "2023-02-29"}`:                    "date",
		`{"n": 1e999999999}`:                               "too many digits",
		`{}`:                                               "missing property",
		`{"n": 1} {"n": 1}`:                                "not JSON",
		"```json\n{\"n\": 1}\n```":                         "",
		"Here:\n```JSON\r\n{\"n\": 1}\r\n```\nBye.":        "",
		"```json {\"n\": 1}```":                            "",
		"```\n{\"n\": 1, \"code\": \"```\"}\n```":          "",
		"```json\n{}\n```":                                 "missing property",
		"```json\n{\"n\": 1}":                              "not JSON",
		"```\n{}\n```\n```\n{\"n\": 1}\n```":               "not JSON",
		`It is {"n": 1}`:                                   "not JSON",
		``:                                                 "not JSON",
	} {
		got := scoreOf(t, Spec{Kind: "json", Schema: schema}, episode(reply, ""))
		assert.Equal(t, oneIf(problem == ""), got.Total, reply)
		assert.Contains(t, got.Notes["json"], problem)
	}
	for reply, want := range map[string]float64{`[]`: 1, `{"a": null}`: 1, `4`: 0, `{'a': 1}`: 0} {
		assert.Equal(t, want, scoreOf(t, Spec{Kind: "json"}, episode(reply, "")).Total, reply)
	}
	assert.Zero(t, scoreOf(t, Spec{Kind: "json", Exact: true}, episode("```json\n{}\n```", "")).Total)
}

func TestASchemaReadsNoFileAndNoMockServer(t *testing.T) {
	file := filepath.Join(t.TempDir(), "other.json")
	require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))
	url := mockServer(t, func(http.ResponseWriter, *http.Request) { t.Error("the schema was fetched") })
	for _, target := range []string{"file://" + file, file, url} {
		for _, keyword := range []string{"$ref", "$schema"} {
			assert.Error(t, Check([]Spec{{Kind: "json", Schema: fmt.Sprintf(`{%q: %q}`, keyword, target)}}), keyword, target)
		}
	}
	assert.ErrorContains(t, Check([]Spec{{Kind: "json", Schema: `{"$ref": "other.json"}`}}), "only inside the schema")
	assert.ErrorContains(t, Check([]Spec{{Kind: "json", Schema: `{"type": "text"}`}}), "/type")
	assert.NoError(t, Check([]Spec{{Kind: "json", Schema: `{"$schema": "http://json-schema.org/draft-07/schema#"}`}}), "drafts are built in")
}
