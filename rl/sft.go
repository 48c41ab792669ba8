package rl

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"hone/engine"
	"hone/internal/config"
	"hone/internal/data"
	"hone/model/chat"
	"hone/model/token"
)

// evalBatchRows bounds the host's memory during an evaluation.
const evalBatchRows = 1024

// sft imitates conversations. A row is several sequences where its template rewrites history.
type sft struct {
	train, eval [][]token.Sequence
	batchSize   int
	format      *chat.Format
}

func newSFT(ctx context.Context, b *base, format *chat.Format, c config.Config) (method, error) {
	format, limit := b.rulesFor(format, c)
	if err := format.CheckEnding(); err != nil {
		return nil, err
	}
	render := func(row data.SFTRow) ([]token.Sequence, error) {
		return b.renderTrained(format, row.Conversation, limit)
	}
	train, eval, err := preflight(ctx, c.Data, render, func(path string, accept func(data.SFTRow) error) ([]data.SFTRow, error) {
		o, skipped := c.Data.SFTOptions(accept), 0
		o.Skip = func(int) { skipped++ }
		rows, err := data.ReadSFT(path, o)
		if skipped > 0 && err == nil {
			b.notef("%s: %d of %d rows are marked as not to be trained, and are left out", filepath.Base(path), skipped, skipped+len(rows))
		}
		return rows, err
	})
	if err != nil {
		return nil, err
	}
	return &sft{train: train, eval: evalRows(eval, c.Eval.MaxRows), batchSize: c.Train.GlobalBatchSize, format: format}, nil
}

// rulesFor returns the format of a config's rows, and their limit of tokens. A run that began before
// rows were checked must resume, even where a row has grown by the reasoning that it used to lose.
func (b *base) rulesFor(format *chat.Format, c config.Config) (_ *chat.Format, limit int) {
	if c.Data.Legacy {
		return format.Lenient(), b.checkpoint.Config.Positions
	}
	return format, c.Train.MaxContextTokens
}

// renderTrained returns the sequences of a conversation that has something to train, within a limit of tokens.
func (b *base) renderTrained(format *chat.Format, c chat.Conversation, limit int) ([]token.Sequence, error) {
	sequences, err := format.Sequences(c)
	if err != nil {
		return nil, err
	}
	return sequences, b.checkTrainable(sequences, limit)
}

func (b *base) checkTrainable(sequences []token.Sequence, limit int) error {
	for _, s := range sequences {
		if len(s.IDs) > limit {
			return fmt.Errorf("the row has %d tokens, above the limit of %d; shorten it, or raise train.max_context_tokens",
				len(s.IDs), limit)
		}
		if err := b.checkIDs(s.IDs); err != nil {
			return err
		}
	}
	if trainedTokens(sequences) == 0 {
		return errors.New("the row has no token to train on; give it an assistant turn of weight 1")
	}
	return nil
}

func (s *sft) rows() (train, eval int) { return len(s.train), len(s.eval) }

func (s *sft) close() {}

func (s *sft) needs() engine.Options {
	var o engine.Options
	for _, row := range slices.Concat(s.train, s.eval) {
		for _, sequence := range row {
			o.Context = max(o.Context, len(sequence.IDs))
		}
		o.BatchTokens = max(o.BatchTokens, s.batchSize*countTokens(row))
		o.BatchSequences = max(o.BatchSequences, s.batchSize*len(row))
	}
	return o
}

func (s *sft) step(ctx context.Context, t *trainer, batch []int) (outcome, error) {
	t.report("training", false)
	split := t.team.splitRows(take(s.train, batch))
	scores, _, err := t.team.backward(ctx, split, meanObjective(split.Sequences))
	if err != nil {
		return outcome{}, err
	}
	var totals tokenTotals
	totals.add(scores)
	out := outcome{scalars: totals.scalars(), tokens: split.tokens()}
	return out, t.update(out.scalars["loss"])
}

// trainedTokens counts the tokens that carry loss.
func trainedTokens(sequences []token.Sequence) int {
	n := 0
	for _, s := range sequences {
		for _, trained := range s.Trained[1:] {
			if trained {
				n++
			}
		}
	}
	return n
}

// meanSlope is each token's slope where the loss is one mean, over every trained token, of -ln p.
func meanSlope(sequences []token.Sequence) float32 { return -1 / float32(trainedTokens(sequences)) }

// meanObjective is that loss for a team.
func meanObjective(sequences []token.Sequence) objective {
	return objective{Slopes: slices.Repeat([]float32{meanSlope(sequences)}, len(sequences))}
}

// meanLikelihood is that loss for a single engine.
func meanLikelihood(sequences []token.Sequence) engine.Objective {
	slope := []float32{meanSlope(sequences)}
	return func(_ int, s engine.Scores) []float32 { return slices.Repeat(slope, len(s.LogProbs)) }
}

func (s *sft) evaluate(ctx context.Context, t *trainer) (outcome, error) {
	var totals tokenTotals
	for rows := range slices.Chunk(s.eval, evalBatchRows) {
		scores, err := t.team.score(ctx, t.team.splitRows(rows), false)
		if err != nil {
			return outcome{}, err
		}
		totals.add(scores)
	}
	return outcome{scalars: totals.scalars()}, nil
}

func countTokens(sequences []token.Sequence) int {
	n := 0
	for _, s := range sequences {
		n += len(s.IDs)
	}
	return n
}

// tokenTotals sums scores over trained tokens.
type tokenTotals struct{ tokens, logProb, entropy float64 }

func (t *tokenTotals) add(scores []engine.Scores) {
	for _, s := range scores {
		for i := range s.LogProbs {
			t.tokens++
			t.logProb += float64(s.LogProbs[i])
			t.entropy += float64(s.Entropies[i])
		}
	}
}

func (t *tokenTotals) scalars() map[string]float64 {
	return map[string]float64{"loss": -t.logProb / t.tokens, "entropy": t.entropy / t.tokens}
}
