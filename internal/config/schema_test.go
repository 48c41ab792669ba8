package config

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

// schemaValidator checks TOML against the schema, which it first checks against the metaschema.
func schemaValidator(t *testing.T) func(config string) error {
	viaJSON := func(value any) any {
		text, err := json.Marshal(value)
		require.NoError(t, err)
		value, err = jsonschema.UnmarshalJSON(bytes.NewReader(text))
		require.NoError(t, err)
		return value
	}
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("hone.json", viaJSON(Schema())))
	schema, err := compiler.Compile("hone.json")
	require.NoError(t, err)
	return func(config string) error {
		var values map[string]any
		require.NoError(t, toml.Unmarshal([]byte(config), &values))
		return schema.Validate(viaJSON(values))
	}
}

func TestSchemaAcceptsEveryExample(t *testing.T) {
	validate, configs := schemaValidator(t), 0
	require.NoError(t, filepath.WalkDir(filepath.Join(fixture.Root(), "examples"), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".toml" {
			return err
		}
		text, err := os.ReadFile(path)
		if strings.Contains("\n"+string(text), "\nmethod = ") {
			configs++
			assert.NoError(t, validate(string(text)), path)
		}
		return err
	}))
	assert.GreaterOrEqual(t, configs, 4)
}

func TestSchemaAcceptsTheManualsTables(t *testing.T) {
	validate, tables := schemaValidator(t), 0
	pages, err := filepath.Glob(filepath.Join(fixture.Root(), "docs", "*.md"))
	require.NoError(t, err)
	for _, page := range pages {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, block := range regexp.MustCompile("(?s)```toml[^\n]*\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			config := block[1]
			if tables++; !strings.Contains(config, "method = ") {
				config = "method = 'grpo'\n" + config
			}
			assert.NoError(t, validate(config), "%s:\n%s", page, config)
		}
	}
	assert.NotZero(t, tables)
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	validate := schemaValidator(t)
	for config, valid := range map[string]bool{
		fixture.SFTConfig:                                true,
		fixture.GRPOConfig + "group_size = 2":            true,
		fixture.SFTConfig + "memory_limit = '14GB'":      true,
		fixture.SFTConfig + "memory_limit = 14000":       true,
		fixture.SFTConfig + "max_steps = 1e3":            true,
		"devices = ['cpu']\n" + fixture.SFTConfig:        true,
		fixture.SFTConfig + "group_size = 2":             false,
		fixture.GRPOConfig + "group_size = 1":            false,
		fixture.GRPOConfig + "loss = 'ppo'":              false,
		fixture.GRPOConfig + "top_p = 0.9":               false,
		fixture.SFTConfig + "learning_rate = 0":          false,
		fixture.SFTConfig + "learning_rate = 2":          false,
		fixture.SFTConfig + "max_steps = 1.5":            false,
		fixture.SFTConfig + "shuffle = 'no'":             false,
		fixture.SFTConfig + "memory_limit = 'plenty'":    false,
		fixture.GRPOConfig + "[[reward]]\nkin = 'f1'":    false,
		fixture.GRPOConfig + "[[tool]]\nkind = 'abacus'": false,
		"device = 'gpu'\n" + fixture.SFTConfig:           false,
		"method = 'ppo'":                                 false,
		"[data]\ntrain = 'train.jsonl'":                  false,
	} {
		_, err := Load(fixture.Project(t, config), nil, noRuns{})
		assert.Equal(t, valid, err == nil, "the loader on %s: %v", config, err)
		assert.Equal(t, valid, validate(config) == nil, "the schema on %s", config)
	}
}

func TestEveryKeyHasADescriptionAndEveryDescriptionAKey(t *testing.T) {
	var keys []string
	var walk func(path string, schema object)
	walk = func(path string, schema object) {
		if items, ok := schema["items"].(object); ok {
			schema = items
		}
		children, _ := schema["properties"].(object)
		for name, child := range children {
			keys = append(keys, join(path, name))
			assert.NotEmpty(t, child.(object)["description"], join(path, name))
			walk(join(path, name), child.(object))
		}
	}
	walk("", Schema())
	assert.ElementsMatch(t, keys, slices.Collect(maps.Keys(descriptions)))
}
