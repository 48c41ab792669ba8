package data

import (
	"context"
	"errors"

	"hone/internal/usage"
	"hone/model/chat"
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
		if errors.Is(err, chat.ErrNoRenderer) { // the row is not to blame
			return nil, err
		} else if err != nil {
			refused.Problems = append(refused.Problems, Problem{Line: line, Message: err.Error()})
		}
		outs[i] = out
	}
	if len(refused.Problems) > 0 {
		return nil, usage.Wrap(refused)
	}
	return outs, nil
}
