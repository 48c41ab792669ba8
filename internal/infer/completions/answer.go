package completions

import (
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"time"

	"hone/engine"
	"hone/internal/openai"
	"hone/model/chat"
)

// An answer turns tokens into a response. A whole one is the sum of the pieces that a streamed one sends.
type answer struct {
	w           http.ResponseWriter
	request     openai.Received
	id          string
	created     int64
	fingerprint string

	stopIDs  []int32
	readers  []*chat.Stream
	choices  []openai.Choice
	usage    openai.Usage
	streamed bool // the status has been sent
}

func (a *answer) begin(format *chat.Format, r engine.Request) {
	a.created, a.stopIDs = time.Now().Unix(), r.Stop
	a.usage = openai.Usage{PromptTokens: len(r.Prompt), TotalTokens: len(r.Prompt)}
	for i := range r.Seeds {
		a.readers = append(a.readers, format.NewStream(r.Prompt, a.request.Tools, a.request.Stop))
		a.choices = append(a.choices, openai.Choice{Index: i})
	}
}

// add reports whether the token's choice goes on.
func (a *answer) add(token engine.Token) bool {
	a.usage.CompletionTokens++
	a.usage.TotalTokens++
	gained, stopped := a.readers[token.Index].Add(token.ID, token.Last)
	choice, delta := &a.choices[token.Index], openai.Delta{Content: gained.Content, Reasoning: gained.Reasoning}
	m := &choice.Message
	if m.Role == "" {
		m.Role, delta.Role = "assistant", "assistant"
	}
	m.Content, m.Reasoning = m.Content+gained.Content, m.Reasoning+gained.Reasoning
	for i, call := range gained.ToolCalls {
		call.ID = "call_" + rand.Text() // clients match results by it, across turns
		m.ToolCalls, delta.ToolCalls = append(m.ToolCalls, call), append(delta.ToolCalls, openai.ToolCallDelta{Index: i, ToolCall: openai.WireCall(call)})
	}
	if delta.Role+delta.Content+delta.Reasoning != "" || delta.ToolCalls != nil {
		a.send(nil, openai.ChunkChoice{Index: token.Index, Delta: delta})
	}
	switch {
	case !token.Last && !stopped:
		return true
	case !stopped && !slices.Contains(a.stopIDs, token.ID):
		choice.FinishReason = "length"
	case m.ToolCalls != nil:
		choice.FinishReason = "tool_calls"
	default:
		choice.FinishReason = "stop"
	}
	a.send(nil, openai.ChunkChoice{Index: token.Index, FinishReason: &choice.FinishReason})
	return false
}

func (a *answer) send(usage *openai.Usage, choices ...openai.ChunkChoice) {
	if !a.request.Stream {
		return
	}
	a.streamed = true
	a.w.Header().Set("Content-Type", "text/event-stream")
	openai.WriteEvent(a.w, openai.Chunk{
		ID: a.id, Object: "chat.completion.chunk", Created: a.created, Model: a.request.Model, Fingerprint: a.fingerprint,
		Choices: append([]openai.ChunkChoice{}, choices...), Usage: usage, // never null
	})
}

func (a *answer) end() {
	if !a.request.Stream {
		openai.WriteJSON(a.w, http.StatusOK, openai.Response{
			ID: a.id, Object: "chat.completion", Created: a.created, Model: a.request.Model, Fingerprint: a.fingerprint, Choices: a.choices, Usage: a.usage,
		})
		return
	}
	if o := a.request.StreamOptions; o != nil && o.IncludeUsage {
		a.send(&a.usage)
	}
	_, _ = io.WriteString(a.w, "data: [DONE]\n\n")
}

func (a *answer) fail(err error) {
	if a.streamed {
		openai.WriteEvent(a.w, err)
	} else {
		openai.WriteError(a.w, err)
	}
}
