package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"hone/internal/infer"
	"hone/internal/runs"
)

// Both routes run the bundle's code, so both are a POST, which the read-only token cannot make.
// They serve only the dashboard and change with it, so /openapi.json leaves them out.
func (s *server) playgroundRoutes(serving context.Context) {
	hidden := func(action string) huma.Operation {
		return huma.Operation{Method: http.MethodPost, Path: "/v1/runs/{id}/playground/" + action, OperationID: "playground-" + action, Hidden: true}
	}
	route(s, hidden("prompts"), func(ctx context.Context, p *RunPath) (*reply[infer.Prompts], error) {
		run, err := runs.Find(p.ID)
		if err != nil {
			return nil, err
		}
		var prompts infer.Prompts
		err = s.command(ctx, input{}, &prompts, "runs", "playground", "prompts", run.ID())
		return respond(prompts, err)
	})
	route(s, hidden("turn"), func(ctx context.Context, r *turnRequest) (*reply[turnResult], error) {
		run, err := runs.Find(r.ID)
		if err != nil {
			return nil, err
		}
		return respond(s.playTurn(ctx, serving, run.ID(), r.Body))
	})
}

type turnRequest struct {
	RunPath
	Body turn
}
