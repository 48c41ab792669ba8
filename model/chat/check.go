package chat

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"hone/internal/usage"
)

// A template may leave out any part of a conversation without a word. Two checks find that. One looks for each
// message's own text. But a short text may occur by chance, and calls and tools are respelled, so the other renders
// a stand-in of the same outline, whose every part is a unique word. A file has few outlines, so that is seldom done.

// Lenient returns a Format that does not refuse what the template leaves
// out. It is for the rows of a run that has begun, which cannot be changed.
func (f *Format) Lenient() *Format {
	lenient := *f
	lenient.lenient = true
	return &lenient
}

// CheckedPrompt is Prompt, but refuses a conversation of which the template leaves
// out a part. Only the thinking of earlier turns may go, where the template forgets it.
func (f *Format) CheckedPrompt(c Conversation, thinking bool) (_ []int32, err error) {
	defer f.overrule(&err)
	text, err := f.render(c, options{generationPrompt: true, thinking: thinking})
	if err == nil {
		err = f.checkContext(c, text, true)
	}
	if i := slices.IndexFunc(c.Messages, func(m Message) bool { return !isBlank(m.Reasoning) }); i >= 0 && err == nil && !f.readsReasoning && !f.lenient {
		err = fmt.Errorf("the chat template leaves out the reasoning_content of message %d; put it in the content, as %s...%s, or remove it", i+1, thinkOpen, thinkClose)
	}
	if err == nil && len(c.Tools) > 0 && f.foreignCalls && !f.lenient {
		err = fmt.Errorf("the chat template writes tool calls in a syntax that hone cannot read, so none would run or score; use a model or a chat_template.jinja whose calls are in %s tags", callOpen)
	}
	if err != nil {
		return nil, usage.Wrap(err)
	}
	return f.encode(text), f.tokenizer.Err()
}

// CheckEnding refuses a template that ends a reply with no stop token. Trained on it, a model would not learn to stop.
func (f *Format) CheckEnding() (err error) {
	defer f.overrule(&err)
	text, err := f.render(exchange(Message{Content: probeText}), options{})
	_, after, found := strings.Cut(text, probeText)
	if f.lenient || err != nil || !found || slices.ContainsFunc(f.encode(after), func(id int32) bool { return slices.Contains(f.stopIDs, id) }) {
		return nil //nolint:nilerr // each row is checked for what the template refuses or leaves out
	}
	return usage.Errorf("the chat template ends a reply with no stop token, so the model would never learn to stop; " +
		"put a chat_template.jinja in the model's folder that writes {{ eos_token }} after each reply")
}

func leftOut(format string, args ...any) error {
	return fmt.Errorf("the chat template leaves out %s; use a model whose template supports that, or remove it from the data", fmt.Sprintf(format, args...))
}

// checkContext checks that text, the rendering of c, holds all of it.
func (f *Format) checkContext(c Conversation, text string, generationPrompt bool) error {
	if f.lenient {
		return nil
	}
	if err := f.outlines.check(fmt.Sprint("context ", generationPrompt), c, func(s standIn) error {
		text, err := f.render(s.Conversation, options{generationPrompt: generationPrompt})
		if err != nil {
			return nil //nolint:nilerr // the template takes the row, and wants something of it that a stand-in lacks
		}
		return s.missingFrom(text, 0)
	}); err != nil {
		return err
	}
	return checkTexts(c.Messages, 0, text)
}

// checkTexts checks that text holds that of each message from one on, less its thinking.
func checkTexts(messages []Message, from int, text string) error {
	in := search{text: text}
	for i, m := range messages[from:] {
		if m.Role == "assistant" {
			_, m.Content, _ = cutThought(m.Content)
		}
		if !in.next(m.Content) && !in.anywhere(m.Content) {
			return leftOut("some of the text of message %d", from+i+1)
		}
	}
	return nil
}

// checkTurn checks that reply holds the last message of c, and prompt all the others.
func (f *Format) checkTurn(c Conversation, prompt, reply string) error {
	last := len(c.Messages) - 1
	if err := f.checkContext(c.first(last), prompt, true); err != nil || f.lenient {
		return err
	}
	thinking := c.Messages[last].thinks()
	if err := f.outlines.check(fmt.Sprint("reply ", thinking), c, func(s standIn) error {
		if thinking {
			s.Messages[last].Reasoning = "Think."
		}
		s.Conversation = f.asMeant(s.Conversation)
		through, err := f.render(s.Conversation, options{thinking: thinking})
		if err != nil {
			return nil //nolint:nilerr // as in checkContext
		}
		_, reply, err := f.splitTurn(s.Conversation, through)
		if err != nil {
			return fmt.Errorf("message %d cannot be trained: %w", last+1, err)
		}
		for _, p := range s.parts {
			if p.message <= last && strings.Contains(reply, p.word) {
				return fmt.Errorf("the chat template does not set message %d apart from those before it, which would be trained too; use another model", last+1)
			}
		}
		return s.missingFrom(reply, last+1)
	}); err != nil {
		return err
	}
	if !holdsReply(reply, c.Messages[last]) {
		return leftOut("some of the reasoning or the text of message %d", last+1)
	}
	return nil
}

// holdsReply reports whether reply has the reasoning and then the text of m.
func holdsReply(reply string, m Message) bool {
	thought, answer, _ := cutThought(m.Content)
	if in := (search{text: reply}); in.next(m.Reasoning) && in.next(thought) && in.next(answer) {
		return true
	}
	in := search{text: squeeze(unmark(reply))}
	return in.next(squeeze(m.Reasoning)) && in.next(squeeze(thought)) && in.next(squeeze(answer))
}

// search finds the parts of a conversation in its marked text. Most templates keep their order, so it takes linear time.
type search struct {
	text     string
	at       int
	squeezed string
}

// next looks for part, as it is or as a JSON string, after the last that it found.
func (s *search) next(part string) bool {
	part = strings.TrimSpace(part)
	at := strings.Index(s.text[s.at:], part)
	if at < 0 {
		quoted := quote(part)
		part = string(quoted[1 : len(quoted)-1])
		at = strings.Index(s.text[s.at:], part)
	}
	if at >= 0 {
		s.at += at + len(part)
	}
	return at >= 0
}

// anywhere looks for part in all of the text, whatever the template has done to its white space.
func (s *search) anywhere(part string) bool {
	if s.squeezed == "" {
		s.squeezed = squeeze(unmark(s.text))
	}
	quoted := quote(strings.TrimSpace(part))
	return strings.Contains(s.squeezed, squeeze(part)) || strings.Contains(s.squeezed, squeeze(string(quoted[1:len(quoted)-1])))
}

func squeeze(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.IsControl(r) {
			return -1
		}
		return r
	}, strings.ToValidUTF8(text, "\uFFFD"))
}

// standIn is a conversation in which each part is a unique word.
type standIn struct {
	Conversation
	parts []standInPart
}

type standInPart struct {
	word, name string
	message    int // from 1; the tools have 0
}

func newStandIn(c Conversation) (s standIn) {
	word := func(message int, name string) string {
		s.parts = append(s.parts, standInPart{fmt.Sprintf("part%dof%s", len(s.parts), probeText), name, message})
		return s.parts[len(s.parts)-1].word
	}
	for range c.Tools {
		s.Tools = append(s.Tools, probeTool(word(0, "the tools")))
	}
	for i, m := range c.Messages {
		stand := Message{Role: m.Role, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			call.Function.Name = word(i+1, fmt.Sprintf("a tool call in message %d", i+1))
			call.Function.Arguments = json.RawMessage(`{"x": "` + word(i+1, fmt.Sprintf("the arguments of a call in message %d", i+1)) + `"}`)
			stand.ToolCalls = append(stand.ToolCalls, call)
		}
		switch {
		case !hasText(m):
		case len(m.ToolCalls) > 0:
			stand.Content = word(i+1, fmt.Sprintf("the text or reasoning beside the tool call in message %d", i+1))
		default:
			stand.Content = word(i+1, fmt.Sprintf("the role %q in message %d", m.Role, i+1))
		}
		s.Messages = append(s.Messages, stand)
	}
	return s
}

// hasText counts an empty result too, since it says that a call has returned.
func hasText(m Message) bool { return m.Role == "tool" || !isBlank(m.Content) }

// missingFrom names the first part, from a message on, that text lacks.
func (s standIn) missingFrom(text string, message int) error {
	in := search{text: text}
	for _, p := range s.parts {
		if p.message >= message && !in.next(p.word) && !strings.Contains(text, p.word) {
			return leftOut("%s", p.name)
		}
	}
	return nil
}

// outlines remembers the verdict on each outline of a conversation, and forgets them all when it is full.
type outlines struct {
	mu       sync.Mutex
	verdicts map[string]error
	bytes    int
}

const outlineBytes = 8 << 20

// check returns the verdict of a test on the stand-in for c.
func (o *outlines) check(name string, c Conversation, test func(standIn) error) error {
	outline := binary.AppendUvarint([]byte(name), uint64(len(c.Tools)))
	for _, m := range c.Messages {
		outline = binary.AppendUvarint(append(outline, m.Role...), uint64(len(m.ToolCalls)))
		outline = strconv.AppendBool(outline, hasText(m))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	verdict, known := o.verdicts[string(outline)]
	if !known {
		if o.verdicts == nil || o.bytes > outlineBytes {
			o.verdicts, o.bytes = map[string]error{}, 0
		}
		verdict = test(newStandIn(c))
		o.verdicts[string(outline)], o.bytes = verdict, o.bytes+len(outline)
	}
	return verdict
}
