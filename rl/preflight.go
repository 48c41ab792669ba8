package rl

import (
	"context"
	"errors"

	"hone/data"
	"hone/internal/usage"
)

// convertAll converts every row of a file. Its error names each row that was refused.
func convertAll[Row, Out any](ctx context.Context, path string, rows []Row, convert func(Row) (line int, out Out, err error)) ([]Out, error) {
	outs := make([]Out, len(rows))
	refused := &data.Error{Path: path}
	for i, row := range rows {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		line, out, err := convert(row)
		if err != nil {
			refused.Problems = append(refused.Problems, data.Problem{Line: line, Message: err.Error()})
		}
		outs[i] = out
	}
	if len(refused.Problems) > 0 {
		return nil, usage.Wrap(refused)
	}
	return outs, nil
}

// loadSplits loads the train file and, if there is one, the eval file, and reports the faults of both.
func loadSplits[Row any](trainPath, evalPath string, load func(path string) ([]Row, error)) (train, eval []Row, err error) {
	train, err = load(trainPath)
	if evalPath == "" || (err != nil && evalPath == trainPath) {
		return train, nil, err
	}
	eval, evalErr := load(evalPath)
	return train, eval, errors.Join(err, evalErr)
}
