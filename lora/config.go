package lora

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"hone/internal/jsonfile"
	"hone/internal/usage"
)

// config is the part of PEFT's adapter_config.json that loading needs.
type config struct {
	Type    string  `json:"peft_type"`
	Rank    int     `json:"r"`
	Alpha   float64 `json:"lora_alpha"`
	RSLoRA  bool    `json:"use_rslora"`
	Bias    string  `json:"bias"`
	Init    any     `json:"init_lora_weights"`
	Targets any     `json:"target_modules"` // a list of suffixes, or a regular expression
	Exclude any     `json:"exclude_modules"`
	Layers  any     `json:"layers_to_transform"`
}

// unsupported are options that change what an adapter computes. PEFT names its
// variants use_X or X_config, and those are refused without being listed.
var unsupported = []string{
	"alora_invocation_tokens", "alpha_pattern", "layer_replication", "lora_bias",
	"modules_to_save", "rank_pattern", "target_parameters", "trainable_token_indices",
}

// harmless are the options named like variants that leave a plain adapter.
var harmless = []string{"use_rslora", "eva_config", "runtime_config"}

func readConfig(path string) (config, error) {
	c := config{Rank: 8, Alpha: 8, Bias: "none"} // PEFT's defaults
	var options map[string]any
	if err := jsonfile.Read(path, &c, &options); err != nil {
		return c, err
	}
	if err := c.check(options); err != nil {
		return c, usage.Errorf("%s: %w", path, err)
	}
	if c.RSLoRA { // its scale is alpha / sqrt(rank)
		c.Alpha *= math.Sqrt(float64(c.Rank))
	}
	return c, nil
}

func (c config) check(options map[string]any) error {
	const remedy = "train the adapter without it, or merge it into the base model with PEFT"
	if c.Type != "LORA" {
		return fmt.Errorf("peft_type is %q; only \"LORA\" is supported", c.Type)
	}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		variant := strings.HasPrefix(key, "use_") || strings.HasSuffix(key, "_config")
		if isSet(options[key]) && (slices.Contains(unsupported, key) || variant && !slices.Contains(harmless, key)) {
			return fmt.Errorf("the option %q is not supported; %s", key, remedy)
		}
	}
	if c.Bias != "none" {
		return fmt.Errorf("the option \"bias\" = %q is not supported; %s", c.Bias, remedy)
	}
	if method, ok := c.Init.(string); ok && !slices.Contains([]string{"gaussian", "eva", "orthogonal"}, strings.ToLower(method)) {
		return fmt.Errorf("init_lora_weights = %q is not supported, because it changes the base weights; convert the adapter to plain LoRA with PEFT", method)
	}
	return CheckScale(c.Rank, c.Alpha)
}

// CheckScale refuses a rank or an alpha that no adapter can have.
func CheckScale(rank int, alpha float64) error {
	if rank < 1 || rank > maxRank {
		return fmt.Errorf("the rank, r, is %d; it must be from 1 to %d", rank, maxRank)
	}
	if !(alpha > 0 && alpha <= math.MaxFloat32) {
		return errors.New("lora_alpha must be a positive, finite number")
	}
	return nil
}

// isSet reports whether a JSON value is other than null, false or empty.
func isSet(value any) bool {
	switch v := value.(type) {
	case bool:
		return v
	case []any:
		return len(v) > 0
	case map[string]any:
		return len(v) > 0
	}
	return value != nil
}

// targets reports whether PEFT adapts the module at a full path. The answer is
// known only for a plain list of names; otherwise the tensors alone decide.
func (c config) targets(path string) (targeted, known bool) {
	names, isList := c.Targets.([]any)
	if !isList {
		return false, false
	}
	targeted = slices.ContainsFunc(names, func(name any) bool {
		return strings.HasSuffix("."+path, fmt.Sprint(".", name))
	})
	return targeted, !isSet(c.Exclude) && !isSet(c.Layers)
}
