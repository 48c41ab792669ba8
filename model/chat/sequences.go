package chat

import (
	"reflect"
	"slices"
	"strings"
	"unicode"

	"hone/internal/usage"
	"hone/model/token"
)

// Sequences renders a conversation for supervised training. Each assistant turn of weight 1
// follows exactly the ids that Prompt gives for the messages before it, with thinking on if
// the turn has reasoning, and carries loss from there through its end-of-turn token.
//
// Turns share a sequence for as long as each extends the last; a template that rewrites
// history gives several. The last sequence runs to the end of the conversation. It alone
// may have nothing trained: when no turn is, or when later messages rewrite the last that is.
//
// It is an error if the template leaves out any part of the conversation but the thinking of earlier turns.
func (f *Format) Sequences(c Conversation) (_ []token.Sequence, err error) {
	defer f.overrule(&err)
	c = f.asMeant(c)
	whole, err := f.render(c, options{thinking: Last(c.Messages, "assistant").thinks()})
	endsTrained := err == nil && IsTrained(c.Messages[len(c.Messages)-1])
	if err == nil && !endsTrained {
		err = f.checkContext(c, whole, false)
	}
	if err != nil {
		return nil, usage.Wrap(err)
	}

	var done []token.Sequence
	var current token.Sequence
	var currentText string
	for i, m := range c.Messages {
		if !IsTrained(m) {
			continue
		}
		through := whole
		if i < len(c.Messages)-1 {
			through, err = f.render(c.first(i+1), options{thinking: m.thinks()})
		}
		var prompt, reply string
		if err == nil {
			prompt, reply, err = f.splitTurn(c.first(i+1), through)
		}
		if err != nil {
			return nil, usage.Errorf("message %d cannot be trained: %w", i+1, err)
		}
		if err := f.checkTurn(c.first(i+1), prompt, reply); err != nil {
			return nil, usage.Wrap(err)
		}
		// Ids decide, not text: in a later prompt, tokens may merge across an earlier prompt's end.
		context := f.encode(prompt)
		if len(context) < len(current.IDs) || !slices.Equal(context[:len(current.IDs)], current.IDs) {
			done, current = append(done, current), token.Sequence{}
		}
		current.Append(context[len(current.IDs):], false)
		current.Append(f.encode(reply), true)
		currentText = prompt + reply
	}
	if rest, extends := strings.CutPrefix(whole, currentText); extends {
		current.Append(f.encode(rest), false)
	} else if !endsTrained {
		done, current = append(done, current), token.Continuation(f.encode(whole), nil)
	}
	return append(done, current), f.tokenizer.Err()
}

// Pair returns the trained sequences of two replies to one prompt. Where only one of them thinks, the template
// gives them prompts that end differently. Those endings are the choice to think, so they carry loss too.
func (f *Format) Pair(chosen, rejected Conversation) (sides [2][]token.Sequence, err error) {
	defer f.overrule(&err)
	var histories [2][]Message
	var prompts [2][]int32
	for i, c := range [...]Conversation{chosen, rejected} {
		if sides[i], err = f.Sequences(c); err != nil {
			return sides, err
		}
		first := sides[i][0]
		sides[i] = slices.DeleteFunc(sides[i], func(s token.Sequence) bool { return !slices.Contains(s.Trained, true) })
		histories[i] = c.Messages[:max(0, slices.IndexFunc(c.Messages, IsTrained))]
		prompts[i] = first.IDs[:max(0, slices.Index(first.Trained, true))]
	}
	if len(sides[0]) == 0 || len(sides[1]) == 0 || slices.Equal(prompts[0], prompts[1]) || !reflect.DeepEqual(histories[0], histories[1]) {
		return sides, nil
	}
	shared := 0
	for shared < min(len(prompts[0]), len(prompts[1])) && prompts[0][shared] == prompts[1][shared] {
		shared++
	}
	if trimTags(f.spell(prompts[0])) != trimTags(f.spell(prompts[1])) {
		if f.lenient {
			return sides, nil
		}
		return sides, usage.Errorf("only one reply has reasoning, and the chat template words the whole prompt differently for it; give both replies reasoning, or neither")
	}
	for i, prompt := range prompts {
		for j := shared; j < len(prompt); j++ {
			sides[i][0].Trained[j] = true
		}
	}
	return sides, nil
}

// asMeant respells a row's assistant turns so that this model's template writes what they mean.
func (f *Format) asMeant(c Conversation) Conversation {
	c.Messages = slices.Clone(c.Messages)
	for i, m := range c.Messages {
		if m.Role != "assistant" {
			continue
		}
		m.Content = f.withoutStops(m.Content)
		if m = f.withOneThought(m); !f.readsReasoning {
			m = m.withThoughtInContent()
		}
		c.Messages[i] = m
	}
	return c
}

// withoutStops takes spelled stop tokens off the end of a reply, since the template writes the real one there.
func (f *Format) withoutStops(content string) string {
	for {
		trimmed := strings.TrimRightFunc(content, unicode.IsSpace)
		i := slices.IndexFunc(f.stopIDs, func(id int32) bool {
			text, special := f.specials.texts[id]
			return special && strings.HasSuffix(trimmed, text)
		})
		if i < 0 {
			return content
		}
		content = strings.TrimSuffix(trimmed, f.specials.texts[f.stopIDs[i]])
	}
}

func (c Conversation) first(n int) Conversation {
	c.Messages = c.Messages[:n]
	return c
}
