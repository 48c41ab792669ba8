package reward

import (
	"maps"
	"regexp/syntax"
	"slices"
	"strings"

	"hone/model/chat"
)

const (
	thinkOpen  = "<think>"
	thinkClose = "</think>"
)

var withoutTags = strings.NewReplacer(thinkOpen, "", thinkClose, "")

// Apart returns an assistant's turn with the reply alone in Content, and the thinking in Reasoning.
// The reply is what follows the last </think>, and is empty if the thinking never closed.
func Apart(m chat.Message) chat.Message {
	if !isAssistant(m) || !hasThinkTag(m.Content) {
		return m
	}
	reply := afterLast(m.Content, thinkClose)
	if strings.Contains(reply, thinkOpen) {
		reply = ""
	}
	thinking := strings.TrimSpace(withoutTags.Replace(strings.TrimSuffix(m.Content, reply)))
	m.Content, m.Reasoning = strings.TrimSpace(reply), strings.TrimSpace(m.Reasoning+"\n"+thinking)
	return m
}

// AllApart is Apart for each message of a transcript.
func AllApart(messages []chat.Message) []chat.Message {
	messages = slices.Clone(messages)
	for i, m := range messages {
		messages[i] = Apart(m)
	}
	return messages
}

func hasThinkTag(text string) bool {
	return strings.Contains(text, thinkOpen) || strings.Contains(text, thinkClose)
}

// finalReply returns the reply of the last assistant turn, trimmed.
func finalReply(messages []chat.Message) string {
	return strings.TrimSpace(Apart(chat.Last(messages, "assistant")).Content)
}

// replyIn returns the reply in an assistant's text.
func replyIn(text string) string {
	return finalReply([]chat.Message{{Role: "assistant", Content: text}})
}

// wholeTurn returns the last assistant turn with its thinking between tags, which a server may have taken off.
func wholeTurn(messages []chat.Message) string {
	m := chat.Last(messages, "assistant")
	switch text := strings.TrimSpace(m.Content); {
	case m.Reasoning != "" && text == "" && m.ToolCalls == nil:
		return thinkOpen + "\n" + m.Reasoning
	case m.Reasoning != "":
		return thinkOpen + "\n" + strings.TrimSpace(m.Reasoning) + "\n" + thinkClose + "\n\n" + text
	case strings.Contains(text, thinkClose) && !strings.Contains(text, thinkOpen): // the prompt opened it
		return thinkOpen + "\n" + text
	default:
		return text
	}
}

// sentMessage is a message as Python and HTTP rewards get it.
type sentMessage struct {
	chat.Message
	// Reasoning is in every assistant's turn, so that one without thinking cannot make a reward raise.
	Reasoning *string `json:"reasoning_content,omitempty"`
}

func (e Episode) sentMessages() []sentMessage {
	sent := make([]sentMessage, len(e.Messages))
	for i, m := range AllApart(e.Messages) {
		if sent[i].Message = m; isAssistant(m) {
			sent[i].Reasoning = &m.Reasoning
		}
	}
	return sent
}

// readsThinking reports whether the spec looks for text that has a tag of thinking in it, which no reply has.
func (s Spec) readsThinking() bool {
	return hasThinkTag(s.Value) || needsThinkTag(s.Pattern) || needsThinkTag(s.Extract)
}

func needsThinkTag(pattern string) bool {
	re, err := syntax.Parse(pattern, syntax.Perl)
	return err == nil && len(avoidTags(re, map[string]bool{"": true})) == 0
}

// avoidTags follows each way through re that takes no optional part, and keeps those that spell no tag.
// A way is known by the start of a tag in which it ends, or else by "".
func avoidTags(re *syntax.Regexp, ways map[string]bool) map[string]bool {
	next := map[string]bool{}
	switch re.Op {
	case syntax.OpLiteral:
		for way := range ways {
			if text := way + strings.ToLower(string(re.Rune)); !hasThinkTag(text) {
				if text = text[max(0, strings.LastIndex(text, "<")):]; !strings.HasPrefix(thinkOpen, text) && !strings.HasPrefix(thinkClose, text) {
					text = ""
				}
				next[text] = true
			}
		}
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		if len(ways) > 0 {
			next[""] = true
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			maps.Copy(next, avoidTags(sub, ways))
		}
	default:
		next = ways
		if optional := re.Op == syntax.OpStar || re.Op == syntax.OpQuest || re.Op == syntax.OpRepeat && re.Min == 0; !optional {
			for _, sub := range re.Sub {
				next = avoidTags(sub, next)
			}
		}
	}
	return next
}
