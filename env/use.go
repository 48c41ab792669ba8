package env

import (
	"context"
	"encoding/json"
	"fmt"

	"hone/internal/data"
	"hone/rollout"
	"hone/rollout/reward"
	"hone/rollout/tool"
)

// Use sets the program's environment. Call it before cli.Main.
func Use(e Environment) {
	extension := rollout.Extension{Rewards: map[string]reward.Func{}}
	for _, t := range e.Tools {
		extension.Tools = append(extension.Tools, t.internal())
	}
	for name, score := range e.Rewards {
		extension.Rewards[name] = func(ctx context.Context, episode reward.Episode) (float64, error) {
			return score(ctx, Episode{Example: exampleOf(episode.Example), Messages: episode.Messages, Tokens: episode.Tokens})
		}
	}
	if e.Play != nil {
		extension.Driver = func(loop *rollout.Loop) rollout.Driver { return driver{loop, e.Play} }
	}
	if e.Rows != nil {
		extension.Source = source(e.Rows)
	}
	rollout.Extend(extension)
}

func exampleOf(e data.Example) Example { return Example{Answer: e.Answer, Row: e.Row} }

func (t Tool) internal() tool.Func {
	f := tool.Func{Name: t.Name, Description: t.Description, Parameters: t.Parameters}
	if t.Call != nil { // a nil one is refused by name when the tools open
		f.Call = func(ctx context.Context, e data.Example, arguments json.RawMessage) (string, error) {
			return t.Call(ctx, exampleOf(e), arguments)
		}
	}
	return f
}

type source func(context.Context, string) ([]any, error)

// Examples implements rollout.Source.
func (s source) Examples(ctx context.Context, split string) ([]data.Example, error) {
	rows, err := s(ctx, split)
	if err != nil {
		return nil, err
	}
	examples := make([]data.Example, len(rows))
	for i, row := range rows {
		if examples[i], err = readRow(row); err != nil {
			return nil, fmt.Errorf("row %d of the environment's %s rows: %w", i+1, split, err)
		}
	}
	return examples, nil
}

func readRow(row any) (data.Example, error) {
	text, err := json.Marshal(row)
	if err != nil {
		return data.Example{}, err
	}
	return data.Row{JSON: text}.AsExample("", "")
}
