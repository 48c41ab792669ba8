package suggest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNearest(t *testing.T) {
	options := []string{"learning_rate", "num_epochs", "max_steps", "seed", "lora_rank", "lora_alpha", "k"}
	for word, want := range map[string]string{
		"learning_rte": "learning_rate",
		"LearningRate": "learning_rate",
		"sede":         "seed",
		"max_step":     "max_steps",
		"epochs":       "num_epochs",
		"rank":         "lora_rank",
		"lora_alhpa":   "lora_alpha",
		"banana":       "",
		"x":            "",
		"":             "",
	} {
		assert.Equal(t, want, Nearest(word, options), word)
	}
}
