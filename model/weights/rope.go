package weights

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// rope is rope_parameters, or the older rope_scaling.
type rope struct {
	Type     string   `json:"rope_type"`
	OldType  string   `json:"type"`
	Theta    *float64 `json:"rope_theta"`
	Fraction *float64 `json:"partial_rotary_factor"`

	Factor            float64 `json:"factor"`
	Low               float64 `json:"low_freq_factor"`
	High              float64 `json:"high_freq_factor"`
	OriginalPositions float64 `json:"original_max_position_embeddings"`

	Fast            float64  `json:"beta_fast"`
	Slow            float64  `json:"beta_slow"`
	Truncate        *bool    `json:"truncate"`
	AttentionFactor *float64 `json:"attention_factor"`
	Strength        float64  `json:"mscale"`
	CommonStrength  float64  `json:"mscale_all_dim"`
}

// setRope rounds to float32 where transformers does: late positions multiply any difference.
func (s settings) setRope(c *Config) error {
	r := cmp.Or(s.RopeScaling, s.RopeParameters)
	theta, fraction := *cmp.Or(r.Theta, &s.RopeTheta), *cmp.Or(r.Fraction, &s.RotaryFraction)
	dims := int(float64(c.HeadDim) * fraction)
	switch {
	case theta < 1 || theta > math.MaxFloat32:
		return fmt.Errorf("rope_theta is %g; it must be at least 1 and fit a float32", theta)
	case fraction > 1 || dims < 1:
		return fmt.Errorf("partial_rotary_factor is %g; it must select from 1 to all %d of a head's dimensions", fraction, c.HeadDim)
	case fraction != 1 && c.Family != "qwen3_5":
		return errors.New("partial_rotary_factor is supported only for qwen3_5")
	}
	for i := 0; i < dims; i += 2 {
		exponent := float32(i) / float32(dims)
		c.RopeFreqs = append(c.RopeFreqs, 1/float32(math.Pow(float64(float32(theta)), float64(exponent))))
	}
	c.RopeScale, r.OriginalPositions = 1, cmp.Or(s.OriginalPositions, r.OriginalPositions, float64(s.Positions))
	switch kind := cmp.Or(r.Type, r.OldType, "default"); kind {
	case "default":
		return nil
	case "llama3":
		return r.scaleAsLlama3(c.RopeFreqs)
	case "yarn":
		return r.scaleAsYaRN(c, theta, dims)
	default:
		return fmt.Errorf("rope_type %q is not supported; only default, llama3 and yarn are", kind)
	}
}

// scaleAsLlama3 slows the long wavelengths by Factor, keeps the short ones, and blends those between.
func (r rope) scaleAsLlama3(freqs []float32) error {
	if r.Factor < 1 || r.Low <= 0 || r.High < r.Low || r.OriginalPositions < 1 {
		return errors.New("rope_type llama3 needs factor >= 1, 0 < low_freq_factor <= high_freq_factor, and original_max_position_embeddings >= 1")
	}
	for i, f := range freqs {
		switch turns := r.OriginalPositions * float64(f) / (2 * math.Pi); {
		case turns <= r.Low:
			freqs[i] = f / float32(r.Factor)
		case turns < r.High:
			kept := (turns - r.Low) / (r.High - r.Low)
			freqs[i] = float32(float64(f) * (kept + (1-kept)/r.Factor))
		}
	}
	return nil
}

// scaleAsYaRN slows by Factor the pairs that turn fewer than Slow times in the original context, keeps those
// that turn more than Fast times, and blends those between. It also sharpens attention, and extends the context.
func (r rope) scaleAsYaRN(c *Config, theta float64, dims int) error {
	factor, fast, slow := cmp.Or(r.Factor, float64(c.Positions)/r.OriginalPositions), cmp.Or(r.Fast, 32), cmp.Or(r.Slow, 1)
	sharpening := func(strength float64) float64 { return 1 + 0.1*strength*math.Log(factor) }
	scale := sharpening(1)
	if r.Strength != 0 && r.CommonStrength != 0 {
		scale = sharpening(r.Strength) / sharpening(r.CommonStrength)
	}
	c.RopeScale = float32(*cmp.Or(r.AttentionFactor, &scale))
	if !(factor >= 1 && r.OriginalPositions >= 1 && slow > 0 && fast >= slow && theta > 1 && c.RopeScale > 0 && c.RopeScale <= 100) {
		return errors.New("rope_type yarn needs factor >= 1, original_max_position_embeddings >= 1, 0 < beta_slow <= beta_fast, " +
			"rope_theta > 1, and an attention_factor above 0 and at most 100")
	}
	pairTurning := func(times float64) float64 {
		return float64(dims) * math.Log(r.OriginalPositions/(2*math.Pi*times)) / (2 * math.Log(theta))
	}
	first, last := pairTurning(fast), pairTurning(slow)
	if r.Truncate == nil || *r.Truncate {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, float64(dims-1))
	for i, f := range c.RopeFreqs {
		slowed := min(max((float64(i)-first)/cmp.Or(last-first, 0.001), 0), 1)
		c.RopeFreqs[i] = float32(float64(f) * (1 - slowed + slowed/factor))
	}
	// Qwen's instructions add rope_scaling, and leave max_position_embeddings as it was.
	c.Positions = max(c.Positions, int(min(factor*r.OriginalPositions, maxPositions)))
	return nil
}
