package rl

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"hone/engine"
	"hone/model/chat"
	"hone/model/token"
)

// TrainedRow is an SFT row as the model will see it.
type TrainedRow struct {
	// Sequences has several entries where the template rewrites history.
	Sequences [][]chat.Span `json:"sequences"`
	// Loss is the mean over the row's trained tokens, before any training.
	Loss float64 `json:"loss"`
}

func (s *sft) screen(_ context.Context, j *Job, v *Validation) error {
	warnOfOverlap(v, s.train, s.eval, lastPrompt, func(row []token.Sequence) string {
		reply, within := "", false
		for _, span := range s.format.Spans(row[len(row)-1]) {
			if span.Trained && within {
				reply += span.Text
			} else if span.Trained {
				reply = span.Text
			}
			within = span.Trained
		}
		return fmt.Sprintf("the one whose last reply is %.60q", reply)
	})
	if len(s.train) < j.config.Train.GlobalBatchSize {
		v.warnf("train has %d rows, fewer than a batch of %d, so every step repeats some; add rows", len(s.train), j.config.Train.GlobalBatchSize)
	}
	return nil
}

// lastPrompt identifies all that comes before a row's last trained turn.
func lastPrompt(row []token.Sequence) [sha256.Size]byte {
	s, start := row[len(row)-1], 0
	for i := 1; i < len(s.IDs); i++ {
		if s.Trained[i] && !s.Trained[i-1] {
			start = i
		}
	}
	ids, _ := binary.Append(nil, binary.LittleEndian, s.IDs[:start]) // it fails only for other types
	return sha256.Sum256(ids)
}

func (s *sft) validate(ctx context.Context, j *Job, o ValidateOptions, v *Validation) error {
	if err := s.screen(ctx, j, v); err != nil {
		return err
	}
	rows := spread(s.train, o.Examples)
	sequences, started := slices.Concat(rows...), time.Now()
	scores, err := j.engine.Backward(ctx, engine.Batch{Sequences: sequences}, meanLikelihood(sequences))
	if err != nil {
		return err
	}
	perToken := time.Since(started).Seconds() / float64(countTokens(sequences))
	for _, row := range rows {
		var totals tokenTotals
		totals.add(scores[:len(row)])
		scores = scores[len(row):]
		shown := TrainedRow{Loss: totals.scalars()["loss"]}
		if !finite(shown.Loss) {
			return fmt.Errorf("the model's loss is %g before any training; check its weights and the adapter's", shown.Loss)
		}
		for _, sequence := range row {
			shown.Sequences = append(shown.Sequences, s.format.Spans(sequence))
		}
		v.Rows = append(v.Rows, shown)
	}

	t := j.config.Train
	steps := totalSteps(t, len(s.train))
	tokens := float64(steps) * float64(t.GlobalBatchSize) * float64(countTokens(slices.Concat(s.train...))) / float64(len(s.train))
	tokens += evaluations(t, steps) * float64(countTokens(slices.Concat(s.eval...))) / 2 // forward is half of the work
	v.Estimate = &Estimate{Steps: steps, LowSeconds: tokens * perToken, HighSeconds: tokens * perToken}
	return nil
}
