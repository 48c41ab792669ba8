package promise

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// hold records one form and checks another against it. want is part of the failure, or "" for none.
func hold(t *testing.T, before, after Facts, want string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "promises", "some.txt")
	require.ErrorIs(t, check(path, false, before.Text, Lost), fs.ErrNotExist)
	require.NoError(t, check(path, true, before.Text, Lost))
	require.NotEqual(t, before.Text(), after.Text())
	if err := check(path, false, after.Text, Lost); want == "" {
		assert.NoError(t, err)
	} else {
		assert.ErrorContains(t, err, want)
	}
	require.NoError(t, check(path, true, after.Text, Lost))
	assert.NoError(t, check(path, false, after.Text, Lost))
}

type edit struct{ old, new, want string }

func holdEdits(t *testing.T, describe func([]byte) Facts, document string, edits []edit) {
	for _, e := range edits {
		hold(t, describe([]byte(document)), describe([]byte(strings.Replace(document, e.old, e.new, 1))), e.want)
	}
}

func TestConfigKeys(t *testing.T) {
	holdEdits(t, Config, `{"required": ["method"], "properties": {"method": {"enum": ["sft", "grpo"]},
		"train": {"properties": {"seed": {"type": "integer"}, "beta": {"type": "number", "maximum": 2}}}},
		"allOf": [{"if": {"properties": {"method": {"const": "sft"}}}, "then": {"properties": {"train": {"properties": {"seed": {"default": 42}}}}}}]}`, []edit{
		{`"beta":`, `"new": {"type": "string"}, "beta":`, ""},
		{`"grpo"]`, `"grpo", "dpo"]`, ""},
		{`"beta"`, `"gamma"`, "removed: config.train.beta"},
		{`, "grpo"]`, `]`, `removed: config.method: may be "grpo"`},
		{`"integer"`, `"string"`, `changed: config.train.seed: is type="integer"; now is type="string"`},
		{`"integer"`, `"integer", "minimum": 1`, "changed: config.train.seed"},
		{`["method"]`, `["method", "train"]`, "changed: config: "},
		{`42`, `43`, "config.train.seed in sft: defaults to 42; now defaults to 43"},
		{`42}`, `42}, "beta": false`, "removed: config.train.beta in sft"},
	})
}

func TestRoutes(t *testing.T) {
	holdEdits(t, OpenAPI, `{"paths": {"/runs": {"post": {"operationId": "launch",
		"parameters": [{"in": "query", "name": "wait", "schema": {"type": "boolean"}}],
		"requestBody": {"content": {"application/json": {"schema": {"properties": {"config": {"type": "object"}}}}}},
		"responses": {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Run"}}}}}}}},
		"components": {"schemas": {"Run": {"required": ["id"], "properties": {"id": {"type": "string"},
			"forks": {"items": {"$ref": "#/components/schemas/Run"}}}}}}}`, []edit{
		{`"/runs"`, `"/new": {"get": {}}, "/runs"`, ""},
		{`"parameters": [`, `"parameters": [{"in": "query", "name": "new"}, `, ""},
		{`["id"], "properties": {`, `["id", "new"], "properties": {"new": {}, `, ""},
		{`"post"`, `"put"`, "removed: POST /runs"},
		{`"wait"`, `"block"`, "removed: POST /runs query wait"},
		{`"parameters": [`, `"parameters": [{"in": "query", "name": "new", "required": true}, `, `now requires ["query new"]`},
		{`{"properties": {"config"`, `{"required": ["new"], "properties": {"new": {}, "config"`, "changed: POST /runs body"},
		{`"200"`, `"201"`, "may answer 200"},
		{`["id"]`, `[]`, "removed: Run(out).id: always present"},
		{`"string"`, `"integer"`, "changed: Run(out).id"},
	})
}

func TestCommands(t *testing.T) {
	type form struct {
		name, flag, short, value string
		change                   func(*cobra.Command)
	}
	build := func(f form) Facts {
		root, cmd := &cobra.Command{Use: "hone"}, &cobra.Command{Use: f.name, Args: cobra.ExactArgs(1)}
		cmd.Flags().StringP(f.flag, f.short, f.value, "")
		root.AddCommand(cmd)
		if f.change != nil {
			f.change(cmd)
		}
		return Commands(root)
	}
	with := func(change func(*cobra.Command)) form { return form{"pull", "output", "o", "here", change} }
	for _, c := range []struct {
		form
		want string
	}{
		{with(func(c *cobra.Command) { c.Flags().Bool("new", false, "") }), ""},
		{with(func(c *cobra.Command) { c.Root().AddCommand(&cobra.Command{Use: "new"}) }), ""},
		{with(func(c *cobra.Command) { c.Args = cobra.RangeArgs(1, 2) }), ""},
		{with(func(c *cobra.Command) { c.Args = cobra.ExactArgs(2) }), "hone pull: takes 1 arguments; now takes 2"},
		{with(func(c *cobra.Command) { _ = c.MarkFlagRequired("output") }), `now requires the flags ["output"]`},
		{form{"fetch", "output", "o", "here", nil}, "removed: hone pull"},
		{form{"pull", "into", "o", "here", nil}, "removed: hone pull --output"},
		{form{"pull", "output", "", "here", nil}, "removed: hone pull -o"},
		{form{"pull", "output", "o", "there", nil}, `now string, by default "there"`},
	} {
		hold(t, build(with(nil)), build(c.form), c.want)
	}
}
