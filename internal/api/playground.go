package api

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"hone/internal/rl"
	"hone/internal/runs"
)

// Both routes run the bundle's code, so both are a POST, which the read-only token cannot make.
// They serve only the dashboard and change with it, so /openapi.json leaves them out.
func (s *server) playgroundRoutes() {
	hidden := func(action string) huma.Operation {
		return huma.Operation{Method: http.MethodPost, Path: "/v1/runs/{id}/playground/" + action, OperationID: "playground-" + action, Hidden: true}
	}
	route(s, hidden("prompts"), func(ctx context.Context, p *RunPath) (*reply[rl.Prompts], error) {
		return play[rl.Prompts](ctx, s, p.ID, "prompts", nil)
	})
	route(s, hidden("turn"), func(ctx context.Context, r *turnRequest) (*reply[rl.Continuation], error) {
		return play[rl.Continuation](ctx, s, r.ID, "turn", r.Body)
	})
}

type turnRequest struct {
	RunPath
	Body rl.Script
}

func play[T any](ctx context.Context, s *server, id, action string, body any) (*reply[T], error) {
	run, err := runs.Find(id)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	var result T
	err = s.command(ctx, input{text: text}, &result, "runs", "playground", action, run.ID())
	return respond(result, err)
}
