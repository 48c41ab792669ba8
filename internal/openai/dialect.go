package openai

import (
	"net/http"
	"strings"
	"sync/atomic"

	"hone/internal/web"
)

// Dialect remembers which fields a model refuses. No one request suits all servers: reasoning models refuse
// max_tokens, and older servers ignore max_completion_tokens without a word. It is safe for concurrent use.
type Dialect struct {
	// AnyTemperature lets a model that refuses the request's temperature use its own.
	AnyTemperature bool

	noMaxTokens, noTemperature, noSeed atomic.Bool
}

func (d *Dialect) reword(body map[string]any) {
	if limit, ok := body["max_tokens"]; ok && d.noMaxTokens.Load() {
		body["max_completion_tokens"] = limit
		delete(body, "max_tokens")
	}
	if d.noTemperature.Load() {
		delete(body, "temperature")
	}
	if d.noSeed.Load() {
		delete(body, "seed")
	}
}

// learn reports whether err refuses a field of body that reword will now mend.
func (d *Dialect) learn(body map[string]any, err error) bool {
	if status := web.Status(err); status != http.StatusBadRequest && status != http.StatusUnprocessableEntity || IsTooLong(err) {
		return false
	}
	switch text := err.Error(); {
	case body["max_tokens"] != nil && strings.Contains(text, "max_completion_tokens"):
		d.noMaxTokens.Store(true)
	case body["temperature"] != nil && d.AnyTemperature && strings.Contains(text, "temperature"):
		d.noTemperature.Store(true)
	case body["seed"] != nil && strings.Contains(text, "seed"): // Gemini and Mistral have none
		d.noSeed.Store(true)
	default:
		return false
	}
	return true
}
