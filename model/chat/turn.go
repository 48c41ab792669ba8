package chat

import (
	"errors"
	"slices"
	"strings"
	"unicode"
)

var errNoContinuation = errors.New("the chat template does not write it as a continuation of its generation prompt; " +
	"correct the template, or use another model")

// splitTurn returns the prompt before the last message of c, and what the model
// would have to write there, through its stop token. through is the rendering of c.
func (f *Format) splitTurn(c Conversation, through string) (prompt, reply string, err error) {
	history, m := c.first(len(c.Messages)-1), c.Messages[len(c.Messages)-1]
	if len(history.Messages) == 0 {
		return "", "", errors.New("no message comes before it; add one, or give it the weight 0")
	}
	if prompt, err = f.render(history, options{generationPrompt: true, thinking: m.thinks()}); err != nil {
		return "", "", err
	}
	reply, found := f.replyIn(through, prompt, history, m.thinks())
	// Some templates have a generation prompt only after a user's message.
	if rest, ok := strings.CutPrefix(reply, f.header); ok && !strings.HasSuffix(trimTags(prompt), trimTags(f.header)) {
		prompt, reply = prompt+f.header, rest
	}
	if thought, answer, opened := cutThought(strings.TrimPrefix(reply, marker)); opened && !m.thinks() && isBlank(unmark(thought)) && !endsWith(prompt, thinkOpen) {
		reply = strings.TrimLeft(answer, "\n") // an empty block of the template's own, which the row does not have
	}
	if found && holdsReply(reply, m) && keepsIndent(reply, m) && !m.isCutOff() {
		return prompt, reply, nil
	}
	if whole, ok := f.writeReply(prompt, history, m); ok {
		return prompt, whole, nil
	} else if !found {
		return "", "", errNoContinuation
	}
	return prompt, reply, nil
}

// keepsIndent reports whether reply has the indentation that m's answer starts with, as a completion
// of code does. Many templates trim it. A space or two is not indentation, and may go.
func keepsIndent(reply string, m Message) bool {
	_, answer, _ := cutThought(m.Content)
	line, _, _ := strings.Cut(strings.TrimLeft(answer, "\r\n"), "\n")
	line = strings.TrimRightFunc(line, unicode.IsSpace)
	return !strings.HasPrefix(line, "    ") && !strings.HasPrefix(line, "\t") || strings.Contains(reply, line)
}

// replyIn finds the reply to prompt in the text that the template writes for history and that reply.
func (f *Format) replyIn(through, prompt string, history Conversation, thinking bool) (reply string, found bool) {
	if rest, ok := strings.CutPrefix(through, prompt); ok && prompt != "" {
		reply, _ = f.cutAfterStop(rest)
		return reply, true
	}
	// The turn's presence changed how earlier ones are written, so look for its own opening.
	closed, err := f.render(history, options{thinking: thinking})
	if opening, ok := strings.CutPrefix(prompt, closed); err == nil && ok && strings.Contains(opening, marker) {
		if at := strings.LastIndex(through, opening); at >= 0 {
			reply, rest := f.cutAfterStop(through[at+len(opening):])
			return reply, isBlank(rest)
		}
	}
	return "", false
}

// writeReply serves a template that drops or rewrites a reply's text, as those of the R1 distills do its
// thinking. The text goes in as the row has it, and the template supplies only the calls and the end of the turn.
func (f *Format) writeReply(prompt string, history Conversation, m Message) (reply string, ok bool) {
	m = m.withThoughtInContent()
	history.Messages = append(slices.Clip(history.Messages), Message{Role: m.Role, Content: probeText, ToolCalls: m.ToolCalls})
	frame, err := f.render(history, options{thinking: m.thinks()})
	turn, extends := strings.CutPrefix(frame, trimTags(prompt))
	before, after, found := strings.Cut(turn, probeText)
	if err != nil || !extends || !found || trimTags(before) != "" {
		return "", false
	}
	switch opened := endsWith(prompt, thinkOpen); {
	case opened && m.thinks():
		m.Content = strings.TrimLeft(strings.TrimPrefix(strings.TrimLeft(m.Content, " \t\r\n"), thinkOpen), "\r\n")
	case opened:
		m.Content = "\n" + thinkClose + "\n\n" + m.Content
	case m.thinks() && endsWith(prompt, thinkClose):
		return "", false // the model never gets to think
	}
	after, _ = f.cutAfterStop(after)
	return restoreTags(f.content(m)) + after, true
}

// cutAfterStop slices marked text after its first stop token, or at its end.
func (f *Format) cutAfterStop(marked string) (through, rest string) {
	_, rest, _ = f.nextStop(marked)
	return marked[:len(marked)-len(rest)], rest
}
