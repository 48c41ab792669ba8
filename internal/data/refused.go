package data

import (
	"context"

	"hone/internal/usage"
)

// ConvertAll converts every row of a file. Its error names each row that was refused.
func ConvertAll[Row, Out any](ctx context.Context, path string, rows []Row, convert func(Row) (line int, out Out, err error)) ([]Out, error) {
	outs := make([]Out, len(rows))
	if path == "-" {
		path = "stdin"
	}
	refused := &Error{Path: path}
	for i, row := range rows {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		line, out, err := convert(row)
		if err != nil {
			refused.Problems = append(refused.Problems, Problem{Line: line, Message: err.Error()})
		}
		outs[i] = out
	}
	if len(refused.Problems) > 0 {
		return nil, usage.Wrap(refused)
	}
	return outs, nil
}
