package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"hone/internal/usage"
)

// Reply is an assistant turn, read from the ids that the model sampled.
type Reply struct {
	Message Message
	// Malformed says, in words meant for the model, what is wrong with each call that
	// could not be read. The text of such a call stays in the message's content.
	Malformed []string
}

// ParseReply reads the turn that the model sampled after prompt. Its content keeps the thinking,
// with the opening tag even if the prompt wrote that. Calls are numbered call_1, call_2 and so on;
// their arguments are always a JSON object, but neither they nor the name are checked against tools.
//
// A call inside thinking is text, as is every call when there are no tools.
func (f *Format) ParseReply(prompt, sampled []int32, tools []json.RawMessage) Reply {
	text := f.decodeReply(sampled)
	if f.OpensThinking(prompt) {
		text = thinkOpen + "\n" + text
	}
	return f.parseText(text, tools)
}

func (f *Format) parseText(text string, tools []json.RawMessage) Reply {
	r := Reply{Message: Message{Role: "assistant", Content: text}}
	if len(tools) == 0 {
		return r
	}
	if !f.bareCalls {
		r.Message.Content = r.takeCalls(text, tools)
	} else if call, ok := parseBareCall(text); ok {
		r.Message.Content = ""
		r.add(call)
	}
	return r
}

func (r *Reply) add(call Function) {
	id := fmt.Sprintf("call_%d", len(r.Message.ToolCalls)+1)
	r.Message.ToolCalls = append(r.Message.ToolCalls, ToolCall{ID: id, Type: "function", Function: call})
}

// takeCalls adds the calls in text to r, and returns the text around them.
func (r *Reply) takeCalls(text string, tools []json.RawMessage) string {
	var content strings.Builder
	keep := func(size int) {
		content.WriteString(text[:size])
		text = text[size:]
	}
	for {
		at := strings.Index(text, callOpen)
		if at < 0 {
			break
		}
		if thought := strings.Index(text[:at], thinkOpen); thought >= 0 {
			size := strings.Index(text[thought:], thinkClose)
			if size < 0 {
				r.Malformed = append(r.Malformed, "a tool call must come after "+thinkClose)
				break
			}
			keep(thought + size + len(thinkClose))
			continue
		}
		call, rest, err := parseCall(text[at+len(callOpen):], tools)
		if err != nil {
			r.Malformed = append(r.Malformed, err.Error())
			keep(at + len(callOpen))
			continue
		}
		r.add(call)
		content.WriteString(strings.TrimRightFunc(text[:at], unicode.IsSpace))
		text = rest
	}
	keep(len(text))
	if len(r.Message.ToolCalls) > 0 {
		return strings.TrimSpace(content.String())
	}
	return content.String()
}

// decodeReply drops special tokens, but for the tags of thinking and calls, which some models call special.
func (f *Format) decodeReply(ids []int32) string {
	tags := map[int32]string{}
	for _, tag := range [...]string{thinkOpen, thinkClose, callOpen, callClose} {
		if id, special := f.specials.ids[tag]; special {
			tags[id] = tag
		}
	}
	if len(ids) > 0 && slices.Contains(f.stopIDs, ids[len(ids)-1]) {
		ids = ids[:len(ids)-1]
	}
	return f.decodeWith(tags, ids)
}

// decodeWith spells out these special tokens, and drops the others.
func (f *Format) decodeWith(specials map[int32]string, ids []int32) string {
	var text strings.Builder
	start := 0
	for i, id := range ids {
		if special, ok := specials[id]; ok {
			text.WriteString(f.tokenizer.Decode(ids[start:i]) + special)
			start = i + 1
		}
	}
	return text.String() + f.tokenizer.Decode(ids[start:])
}

// Extend returns the prompt for the next turn of an episode. context holds every id so far, through
// the sampled turn c.Messages[from-1], and is kept as it is, even where the template would now write
// that history differently. The ids of c.Messages[from:] and the generation prompt follow it, after
// the template's end-of-turn token if the model did not write that. context is not modified.
func (f *Format) Extend(context []int32, c Conversation, from int, thinking bool) (_ []int32, err error) {
	defer f.overrule(&err)
	if from < 2 || from > len(c.Messages) || c.Messages[from-1].Role != "assistant" {
		return nil, usage.Errorf("a conversation can be extended only after an assistant's reply, and message %d is not one", from)
	}
	end, added, err := f.afterTurn(c, from-1, options{generationPrompt: true, thinking: thinking})
	if err == nil {
		err = checkTexts(c.Messages, from, added)
	}
	if err != nil {
		return nil, usage.Wrap(err)
	}
	ids := slices.Clone(context)
	if len(ids) == 0 || ids[len(ids)-1] != end {
		ids = append(ids, end)
	}
	return append(ids, f.encode(added)...), nil
}

// afterTurn returns the token that ends c.Messages[turn], and the marked text after it. It finds
// the place by counting stop tokens, which no message can forge and no rewriting of history moves.
func (f *Format) afterTurn(c Conversation, turn int, o options) (end int32, rest string, err error) {
	before, err := f.render(c.first(turn), o)
	if err != nil {
		return 0, "", err
	}
	if rest, err = f.render(c, o); err != nil {
		return 0, "", err
	}
	for more := true; more; {
		_, before, more = f.nextStop(before)
		var found bool
		if end, rest, found = f.nextStop(rest); !found {
			return 0, "", errors.New("the chat template does not end a turn with a stop token, so an episode can have only one turn")
		}
	}
	return end, rest, nil
}

// nextStop returns the first stop token of marked text, and what follows it.
func (f *Format) nextStop(marked string) (id int32, rest string, found bool) {
	for rest = marked; ; {
		if _, id, rest, found = f.specials.cut(rest); !found || slices.Contains(f.stopIDs, id) {
			return id, rest, found
		}
	}
}
