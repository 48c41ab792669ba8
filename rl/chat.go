package rl

import "hone/internal/infer/completions"

// openChat answers chat on the run's socket until end is called.
func (t *trainer) openChat() (end func()) {
	if got, want := t.Engine.Plan().ChatTokens, t.Config.Train.ChatTokens; got < want {
		t.writer.Logf("memory is short, so chat has %d tokens of the %d in train.chat_tokens", got, want)
	}
	chat := t.Engine.OpenChat()
	t.writer.ServeChat(completions.Handler(completions.Model{
		Chat: chat, Dir: t.Model.Dir, Start: t.StartDir, Modules: t.Model.Checkpoint.Modules(),
		Remedy: "a run that is training has only train.chat_tokens for chat, and only where its memory allows that",
	}))
	if chat == nil {
		return func() {}
	}
	return chat.Close
}
