package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"reflect"
	"slices"

	"hone/internal/paths"
)

// Questions is the [questions] table. Training ignores it.
type Questions struct {
	Count        int                `toml:"count" json:"count"`
	Mix          map[string]float64 `toml:"mix" json:"mix"`
	MaxHops      int                `toml:"max_hops" json:"max_hops"`
	MinChars     int                `toml:"min_chars" json:"min_chars"`
	Instructions string             `toml:"instructions" json:"instructions,omitempty"`
	Attempts     int                `toml:"attempts" json:"attempts"`

	Grounding  string  `toml:"grounding" json:"grounding"`
	MaxOverlap float64 `toml:"max_overlap" json:"max_overlap"`
	Similarity float64 `toml:"similarity" json:"similarity"`

	EvalFraction float64 `toml:"eval_fraction" json:"eval_fraction"`
	SplitBy      string  `toml:"split_by" json:"split_by"`
	Seed         int64   `toml:"seed" json:"seed"`

	BaseURL     string `toml:"base_url" json:"base_url,omitempty"`
	Model       string `toml:"model" json:"model"`
	APIKeyEnv   string `toml:"api_key_env" json:"api_key_env,omitempty"`
	Concurrency int    `toml:"concurrency" json:"-"`
}

// LoadQuestions is Load for making questions. It reads only [questions], [corpus], the
// model and the device, so that the files to train on need not exist yet.
func LoadQuestions(path string, sets []string) (Config, error) {
	d, err := readDocument(path, sets)
	if err != nil {
		return Config{}, err
	}
	c := defaults(GRPO)
	c.Questions = Questions{
		Count: 200, MaxHops: 2, MinChars: 200, Attempts: 4, Grounding: "model", MaxOverlap: 0.5,
		Similarity: 0.7, EvalFraction: 0.2, SplitBy: "document", Seed: 42, Concurrency: 8,
	}
	if c.Dir, err = filepath.Abs(filepath.Dir(path)); err != nil {
		return Config{}, err
	}
	for key := range tomlFields(reflect.TypeFor[Config]()) {
		if !slices.Contains([]string{"questions", "corpus", "model", "device"}, key) {
			delete(d.values, key)
		}
	}
	delete(d.values, "devices")
	if d.fill(&c); d.err() != nil {
		return Config{}, d.err()
	}
	d.checkValues(&c)
	if !d.has("corpus") {
		d.fail("corpus", `[corpus] is missing; add it, with path = "FOLDER"`)
	}
	d.checkEnvironment(&c) // without a method, only the corpus

	q := &c.Questions
	if !d.has("questions.mix") {
		q.Mix = map[string]float64{"single_hop": 0.4, "multi_hop": 0.4, "comparison": 0.2}
	}
	key := "questions.model"
	switch {
	case q.BaseURL != "" && q.Model == "":
		d.fail("questions.base_url", "questions.base_url needs questions.model, the name of a model there")
	case q.Model == "" && !d.has("model"):
		d.fail(key, "questions.model is missing; name a folder or a hub model, or set it with questions.base_url")
	case q.Model == "":
		key = "model"
	}
	if q.Model = cmp.Or(q.Model, c.Model); q.BaseURL == "" && paths.IsDir(d.absolute(key, q.Model, c.Dir)) {
		q.Model = d.absolute(key, q.Model, c.Dir)
	}
	return c, d.err()
}

func (d *document) checkQuestions(q Questions) {
	d.within("questions.count", float64(q.Count), 1, 1e6)
	d.within("questions.max_hops", float64(q.MaxHops), 2, 4)
	d.count("questions.min_chars", q.MinChars, 1)
	d.within("questions.attempts", float64(q.Attempts), 1, 100)
	d.oneOf("questions.grounding", q.Grounding, "model", "words", "off")
	d.within("questions.max_overlap", q.MaxOverlap, 0, 1)
	d.within("questions.similarity", q.Similarity, 0.5, 1)
	d.within("questions.eval_fraction", q.EvalFraction, 0, 0.9)
	d.oneOf("questions.split_by", q.SplitBy, "document", "chunk")
	d.within("questions.concurrency", float64(q.Concurrency), 1, 1024)
	total := 0.0
	for _, kind := range slices.Sorted(maps.Keys(q.Mix)) {
		key := join("questions.mix", kind)
		if !slices.Contains([]string{"single_hop", "multi_hop", "comparison"}, kind) {
			d.fail(key, "unknown key %s; the keys here are single_hop, multi_hop and comparison", key)
		}
		d.within(key, q.Mix[kind], 0, maxCount)
		total += q.Mix[kind]
	}
	if d.has("questions.mix") && total == 0 {
		d.fail("questions.mix", "questions.mix needs a weight above 0")
	}
}
