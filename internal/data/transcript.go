package data

import (
	"regexp"
	"strings"

	"hone/model/chat"
)

var speaker = regexp.MustCompile(`(?:^\s*|\n\n)(Human|Assistant):`)

// fromTranscript reads the text of a whole conversation as HH writes it, or returns nil. Where
// one speaker is named twice in a row, the second name is something that the speaker wrote.
func fromTranscript(text string) (messages []chat.Message) {
	if !strings.HasPrefix(strings.TrimSpace(text), "Human:") {
		return nil
	}
	from := 0
	for _, match := range speaker.FindAllStringSubmatchIndex(text, -1) {
		role := strings.ToLower(text[match[2]:match[3]])
		if role == "human" {
			role = "user"
		}
		if n := len(messages) - 1; n >= 0 && messages[n].Role == role {
			continue
		} else if n >= 0 {
			messages[n].Content = strings.TrimSpace(text[from:match[0]])
		}
		messages, from = append(messages, chat.Message{Role: role}), match[1]
	}
	if len(messages) < 2 {
		return nil
	}
	messages[len(messages)-1].Content = strings.TrimSpace(text[from:])
	return messages
}
