package infer

import (
	"context"

	"hone/engine"
	"hone/internal/data"
	"hone/internal/random"
	"hone/internal/usage"
)

// GenerateOptions says how to sample.
type GenerateOptions struct {
	MaxNewTokens int
	Temperature  float64 // 0 is greedy
	TopK         int     // 0 is off
	TopP         float64 // 0 or 1 is off
	Seed         int64
	IgnoreEOS    bool
	Thinking     bool
}

// Generated is a row's continuation. IDs keep the stop token, and Text omits it.
type Generated struct {
	IDs          []int32 `json:"ids"`
	Text         string  `json:"text"`
	FinishReason string  `json:"finish_reason"` // "stop" or "length"
}

// Generate emits, in order, a continuation of each row of a file. A row's
// result depends on its place in the file and the seed, never on the other rows.
func Generate(ctx context.Context, o Options, s GenerateOptions, path string, emit func(Generated) error) error {
	if !(s.MaxNewTokens >= 1 && s.Temperature >= 0 && s.TopK >= 0 && s.TopP >= 0 && s.TopP <= 1) {
		return usage.Errorf("max-new-tokens must be at least 1, temperature and top-k at least 0, and top-p from 0 to 1")
	}
	// Either setting leaves only the likeliest token, and may be too small for float32.
	if s.Temperature < 1e-6 || (s.TopP > 0 && s.TopP < 1e-9) {
		s.Temperature = 0
	}
	inputs, err := data.ReadInputs(path)
	if err != nil {
		return err
	}
	m, err := Open(ctx, o)
	if err != nil {
		return err
	}
	defer m.Close()
	format, err := m.format()
	if err != nil {
		return err
	}
	prompts, err := data.ConvertAll(ctx, path, inputs, func(in data.Input) (line int, ids []int32, err error) {
		switch {
		case in.Text != nil:
			ids, err = format.Tokenizer().Encode(*in.Text), format.Tokenizer().Err()
		case in.Conversation != nil:
			ids, err = format.Prompt(*in.Conversation, s.Thinking)
		default:
			ids = in.IDs
		}
		if err == nil {
			err = m.checkInput(ids, 1)
		}
		return in.Line, ids, err
	})
	if err != nil {
		return err
	}

	requests, longest := make([]engine.Request, len(prompts)), 0
	for i, prompt := range prompts {
		requests[i] = engine.Request{
			Prompt: prompt, Seeds: []uint64{random.Hash(uint64(s.Seed), uint64(i))},
			MaxTokens:   min(s.MaxNewTokens, m.Positions()-len(prompt)),
			Temperature: float32(s.Temperature), TopK: s.TopK, TopP: float32(s.TopP),
		}
		if !s.IgnoreEOS {
			requests[i].Stop = format.StopIDs()
		}
		longest = max(longest, len(prompt)+requests[i].MaxTokens)
	}
	if err := m.Start(ctx, engine.Options{Context: longest, NewTokens: s.MaxNewTokens, Lanes: len(requests)}); err != nil {
		return err
	}

	// Samples finish in any order, and wait here for their turn.
	early, next := map[int]engine.Sample{}, 0
	return m.Engine.Generate(ctx, requests, m.Engine.Live(), func(finished engine.Sample) error {
		early[finished.Request] = finished
		for sample, ok := early[next]; ok; sample, ok = early[next] {
			delete(early, next)
			next++
			g := Generated{IDs: sample.IDs, Text: format.Tokenizer().Decode(sample.Content()), FinishReason: "length"}
			if sample.Stopped {
				g.FinishReason = "stop"
			}
			if err := emit(g); err != nil {
				return err
			}
		}
		return nil
	})
}
