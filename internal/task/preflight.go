package rl

import (
	"cmp"
	"context"
	"errors"

	"hone/internal/config"
	"hone/internal/data"
	"hone/internal/usage"
)

// preflight reads and renders the train file and the eval file, if there is one.
// Its error names every row of either that the reader or render refused.
func preflight[Row, Out any](
	ctx context.Context, files config.Data, render func(Row) (Out, error), read func(path string, accept func(Row) error) ([]Row, error),
) (train, eval []Out, err error) {
	load := func(path string) (outs []Out, err error) {
		_, err = read(path, func(row Row) error {
			if ctx.Err() != nil {
				return nil
			}
			out, err := render(row)
			outs = append(outs, out)
			return err
		})
		return outs, cmp.Or(ctx.Err(), err)
	}
	train, err = load(files.Train)
	if files.Eval == "" || (err != nil && files.Eval == files.Train) {
		return train, nil, err
	}
	eval, evalErr := load(files.Eval)
	return train, eval, errors.Join(err, evalErr)
}

// convertAll converts every row of a file. Its error names each row that was refused.
func convertAll[Row, Out any](ctx context.Context, path string, rows []Row, convert func(Row) (line int, out Out, err error)) ([]Out, error) {
	outs := make([]Out, len(rows))
	if path == "-" {
		path = "stdin"
	}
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
