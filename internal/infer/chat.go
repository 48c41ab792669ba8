package infer

import (
	"context"
	"net/http"

	"hone/engine"
	"hone/internal/infer/completions"
	"hone/internal/usage"
)

// servedChatTokens is the cache of a model that is loaded only for chat, where the memory allows it.
const servedChatTokens = 32768

// ServeChat loads a model, with room for adapters up to rank, and calls serve with its folder and a
// handler of chat completions. It frees the model once serve returns, which it must when its context ends.
func ServeChat(ctx context.Context, o Options, rank int, serve func(ctx context.Context, dir string, h http.Handler) error) error {
	m, err := Open(ctx, o)
	if err != nil {
		return err
	}
	defer m.Close()
	// The engine's own batches are never run, so they are planned as small as chat's passes allow.
	if err := m.Start(ctx, engine.Options{Context: 1, BatchTokens: 256, ChatTokens: servedChatTokens, ChatRank: rank}); err != nil {
		return err
	}
	chat := m.Engine.OpenChat()
	if chat == nil {
		return usage.Errorf("the model fits on %s, but leaves too little memory for a conversation; free some, or use another --device", m.Device.Info().Name)
	}
	defer chat.Close()
	handler := completions.Handler(completions.Model{Chat: chat, Dir: m.Dir, Modules: m.Checkpoint.Modules(), Remedy: "shorten them"})
	return m.Engine.Serve(ctx, func(ctx context.Context, _ *engine.Sampler) error { return serve(ctx, m.Dir, handler) })
}
