package infer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"hone/engine"
	"hone/internal/data"
	"hone/model/chat"
	"hone/model/token"
	"hone/rl/loss"
)

// scoreBatchRows is how many rows are scored before any is printed.
const scoreBatchRows = 64

// Scored is a row's log-probabilities: LogProbs[i] is ln P(IDs[i+1] | IDs[0..i]),
// and Mask[i] is 1 where SFT would train it.
type Scored struct {
	IDs      []int32   `json:"ids"`
	LogProbs []float32 `json:"logprobs"`
	Mask     []int     `json:"mask"`
	// Branches are the row's other trained sequences, where the template rewrites history.
	Branches []Scored `json:"branches,omitempty"`
}

// Score emits, in order, the log-probabilities of each row of a file.
func Score(ctx context.Context, o Options, path string, emit func(Scored) error) error {
	inputs, err := data.ReadInputs(path)
	if err != nil {
		return err
	}
	m, err := Open(ctx, o)
	if err != nil {
		return err
	}
	defer m.Close()
	// Rows of ids need no tokenizer.
	format := sync.OnceValues(m.format)
	longest := 0
	rows, err := data.ConvertAll(ctx, path, inputs, func(in data.Input) (int, []token.Sequence, error) {
		sequences, err := sequencesOf(in, format)
		for _, s := range sequences {
			longest = max(longest, len(s.IDs))
			err = errors.Join(err, m.checkInput(s.IDs, 0))
		}
		return in.Line, sequences, err
	})
	if err != nil {
		return err
	}
	if err := m.Start(ctx, engine.Options{Context: longest}); err != nil {
		return err
	}
	for batch := range slices.Chunk(rows, scoreBatchRows) {
		if err := m.scoreRows(ctx, batch, emit); err != nil {
			return err
		}
	}
	return nil
}

func sequencesOf(in data.Input, format func() (*chat.Format, error)) ([]token.Sequence, error) {
	if in.IDs != nil {
		return []token.Sequence{allTrained(in.IDs)}, nil
	}
	f, err := format()
	if err != nil {
		return nil, err
	}
	if in.Text != nil {
		return []token.Sequence{allTrained(f.Tokenizer().Encode(*in.Text))}, f.Tokenizer().Err()
	}
	return f.Sequences(*in.Conversation)
}

func allTrained(ids []int32) token.Sequence {
	return token.Sequence{IDs: ids, Trained: slices.Repeat([]bool{true}, len(ids))}
}

// checkInput refuses a row that the model cannot take, with room left for more tokens.
func (m *Model) checkInput(ids []int32, more int) error {
	if len(ids) == 0 {
		return errors.New("the row has no tokens; give it some text")
	}
	if positions := m.Positions(); len(ids)+more > positions {
		return fmt.Errorf("the row has %d tokens, too many for the model's %d positions; shorten it", len(ids), positions)
	}
	return m.CheckIDs(ids)
}

func (m *Model) scoreRows(ctx context.Context, rows [][]token.Sequence, emit func(Scored) error) error {
	var batch engine.Batch
	for _, s := range slices.Concat(rows...) {
		batch.Sequences = append(batch.Sequences, allTrained(s.IDs))
	}
	scores, err := m.Engine.Score(ctx, batch, m.Engine.Live())
	if err != nil {
		return err
	}
	for _, row := range rows {
		branches := make([]Scored, len(row))
		for i, s := range row {
			branches[i] = Scored{IDs: s.IDs, LogProbs: scores[i].LogProbs, Mask: make([]int, len(s.IDs)-1)}
			for j, logProb := range scores[i].LogProbs {
				if !loss.Finite(float64(logProb)) {
					return engine.ErrBrokenModel
				}
				if s.Trained[j+1] {
					branches[i].Mask[j] = 1
				}
			}
		}
		scores = scores[len(row):]
		last := branches[len(row)-1]
		last.Branches = branches[:len(row)-1]
		if err := emit(last); err != nil {
			return err
		}
	}
	return nil
}
