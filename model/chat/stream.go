package chat

import (
	"encoding/json"
	"strings"
	"unicode"
)

// Stream reads an assistant turn as it is sampled, and parts it into thinking, content and calls.
// It holds back whatever may yet turn out to be a tag, a call, a stop text or half a character.
type Stream struct {
	format *Format
	tools  []json.RawMessage
	stops  []string

	ids     []int32 // not yet decoded
	text    string  // decoded, but perhaps the start of a stop text
	rest    string  // past that check, but not yet handed out
	content string  // handed out
	part    part
	trim    bool // space that follows a tag is dropped
}

type part int

const (
	opening part = iota
	thinking
	answering
)

// NewStream starts the turn that follows prompt. It ends before the first of stops that the model writes.
func (f *Format) NewStream(prompt []int32, tools []json.RawMessage, stops []string) *Stream {
	s := &Stream{format: f, tools: tools, stops: stops}
	if f.OpensThinking(prompt) {
		s.part, s.trim = thinking, true
	}
	return s
}

// Add takes the next token, and returns what the turn has gained for certain. Calls come only at its end,
// which is the last token or a stop text.
func (s *Stream) Add(id int32, last bool) (gained Message, stopped bool) {
	s.ids = append(s.ids, id)
	piece := s.format.decodeReply(s.ids)
	if !last && strings.HasSuffix(piece, string(unicode.ReplacementChar)) {
		return gained, false
	}
	s.ids, s.text = nil, s.text+piece
	end := len(s.text)
	for _, stop := range s.stops {
		if at := strings.Index(s.text, stop); at >= 0 {
			end, stopped = min(end, at), true
		}
	}
	if last = last || stopped; !last {
		end = settled(s.text, s.stops...)
	}
	s.rest, s.text = s.rest+s.text[:end], s.text[end:]

	if s.part == opening {
		s.open(last)
	}
	if s.part == thinking {
		gained.Reasoning = s.think(last)
	}
	if s.part == answering {
		gained.Content, gained.ToolCalls = s.answer(last)
	}
	return gained, stopped
}

// settled returns the length of text without an ending that one of tags starts with.
func settled(text string, tags ...string) int {
	end := len(text)
	for _, tag := range tags {
		for at := max(len(text)-len(tag), 0); at < end; at++ {
			if strings.HasPrefix(tag, text[at:]) {
				end = at
			}
		}
	}
	return end
}

func (s *Stream) open(last bool) {
	start := trimLeft(s.rest)
	if rest, found := strings.CutPrefix(start, thinkOpen); found {
		s.rest, s.part, s.trim = rest, thinking, true
	} else if last || !strings.HasPrefix(thinkOpen, start) {
		s.part = answering
	}
}

func (s *Stream) think(last bool) string {
	s.dropSpace()
	thought, rest, closed := strings.Cut(s.rest, thinkClose)
	if closed {
		s.rest, s.part, s.trim = rest, answering, true
		return trimRight(thought)
	}
	if last {
		return trimRight(thought)
	}
	return s.takeBefore(settled(s.rest, thinkClose))
}

func (s *Stream) answer(last bool) (content string, calls []ToolCall) {
	s.dropSpace()
	switch {
	case len(s.tools) == 0:
		content, s.rest = s.rest, ""
	case last:
		r := s.format.parseText(s.content+s.rest, s.tools)
		if calls = r.Message.ToolCalls; calls == nil {
			return s.rest, nil
		}
		return strings.TrimPrefix(r.Message.Content, trimLeft(s.content)), calls
	case s.format.bareCalls && s.content == "" && strings.HasPrefix(trimLeft(s.rest), "{"):
	case strings.Contains(s.rest, callOpen):
		content = s.takeBefore(strings.Index(s.rest, callOpen))
	default:
		content = s.takeBefore(settled(s.rest, callOpen))
	}
	s.content += content
	return content, nil
}

func (s *Stream) dropSpace() {
	if s.trim {
		s.rest = trimLeft(s.rest)
		s.trim = s.rest == ""
	}
}

// takeBefore hands out the text before a place where a tag may start, less the space that a tag would drop.
func (s *Stream) takeBefore(at int) string {
	taken := trimRight(s.rest[:at])
	s.rest = s.rest[len(taken):]
	return taken
}

func trimLeft(text string) string  { return strings.TrimLeftFunc(text, unicode.IsSpace) }
func trimRight(text string) string { return strings.TrimRightFunc(text, unicode.IsSpace) }
