package rl

import (
	"context"
	"net/http"

	"hone/engine"
	"hone/internal/usage"
	"hone/rl/internal/completions"
)

// servedChatTokens is the cache of a model that is loaded only for chat, where the memory allows it.
const servedChatTokens = 32768

// openChat answers chat on the run's socket until end is called.
func (t *trainer) openChat() (end func()) {
	if got, want := t.engine.Plan().ChatTokens, t.config.Train.ChatTokens; got < want {
		t.writer.Logf("memory is short, so chat has %d tokens of the %d in train.chat_tokens", got, want)
	}
	chat := t.engine.OpenChat()
	t.writer.ServeChat(completions.Handler(completions.Model{
		Chat: chat, Dir: t.dir, Start: t.adapterDir, Modules: t.checkpoint.Modules(),
		Remedy: "a run that is training has only train.chat_tokens for chat, and only where its memory allows that",
	}))
	if chat == nil {
		return func() {}
	}
	return chat.Close
}

// leaveToChat gives chat the device until something comes on a channel.
func leaveToChat[T any](ctx context.Context, e *engine.Engine, until <-chan T) error {
	return e.Serve(ctx, func(ctx context.Context, _ *engine.Sampler) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-until:
			return nil
		}
	})
}

// ServeChat loads a model, with room for adapters up to rank, and calls serve with its folder and a
// handler of chat completions. It frees the model once serve returns, which it must when its context ends.
func ServeChat(ctx context.Context, o ModelOptions, rank int, serve func(ctx context.Context, dir string, h http.Handler) error) error {
	b, err := openBase(ctx, o)
	if err != nil {
		return err
	}
	defer b.close()
	// The engine's own batches are never run, so they are planned as small as chat's passes allow.
	if err := b.start(ctx, engine.Options{Context: 1, BatchTokens: 256, ChatTokens: servedChatTokens, ChatRank: rank}); err != nil {
		return err
	}
	chat := b.engine.OpenChat()
	if chat == nil {
		return usage.Errorf("the model fits on %s, but leaves too little memory for a conversation; free some, or use another --device", b.device.Info().Name)
	}
	defer chat.Close()
	handler := completions.Handler(completions.Model{Chat: chat, Dir: b.dir, Modules: b.checkpoint.Modules(), Remedy: "shorten them"})
	return b.engine.Serve(ctx, func(ctx context.Context, _ *engine.Sampler) error { return serve(ctx, b.dir, handler) })
}
