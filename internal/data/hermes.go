package data

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hone/model/chat"
)

const hermesOpening = "You are a function calling AI model."

// Hermes writes tools, calls and results as tagged text. Trained as text, they would teach
// its syntax to a model whose template and servers use another.
var (
	taggedCall   = regexp.MustCompile(`(?s)<tool_call>(?:\s|\\n)*([\[{].*?)(?:\s|\\n)*</tool_call>`)
	taggedTools  = regexp.MustCompile(`(?s)(?:Here are the available tools:\s*)?<tools>\s*([\[{].*?|null)\s*</tools>`)
	betweenTools = regexp.MustCompile(`\}\s+\{`)
	// syntaxLesson matches the stock sentences, Hermes's and Qwen's, that teach that syntax.
	syntaxLesson = regexp.MustCompile(strings.ReplaceAll(`(?i)(?:`+strings.Join([]string{
		`# Tools You may call one or more functions to assist with the user query\.`,
		`You are provided with function signatures within <tools>\s?</tools> XML tags[.:]`,
		`(?:Use|For each function call return a JSON object, with) the following pydantic model json schema[^:\n]*:\s*\{.*\}`,
		`(?:For each (?:extraction )?function call,? return a json object with function name and arguments|Each function call should be enclosed)` +
			` (?:within <tool_call>\s?</tool_call> (?:XML )?tags|followed by a <tool_call> tag)(?: as follows| with the following schema)?[.:]`,
		`(?:Example:\s*)?<tool_call>(?:\s|\\n)*\{(?:.*<function-name>.*|tool_call\})(?:\s|\\n)*</tool_call>`,
	}, "|")+`)\s*`, " ", `\s+`))
)

// fromHermes turns tagged text into tools, calls and results.
func (c chatReader) fromHermes(conversation *chat.Conversation) {
	if c.toolsFromPrompt(conversation); hasOwnSyntax(conversation) {
		return
	}
	var messages []chat.Message
	for i, m := range conversation.Messages {
		if m.Role == "assistant" && len(m.ToolCalls) == 0 && makesCalls(conversation, i) {
			thought, rest := cutThought(m.Content)
			c.addReasoning(fmt.Sprintf("messages[%d]", i), &m, thought)
			m.Content, m.ToolCalls = c.taggedCalls(fmt.Sprintf("messages[%d]", i), rest)
		}
		results := taggedResults(m.Content)
		if results == nil || m.Role != "tool" && (m.Role != "user" || i == 0 || len(messages[len(messages)-1].ToolCalls) == 0) {
			messages = append(messages, m)
			continue
		}
		if m.Role = "tool"; len(results) > 1 {
			m.ToolCallID = ""
		}
		for _, m.Content = range results {
			messages = append(messages, m)
		}
	}
	conversation.Messages = messages
}

// hasOwnSyntax reports whether a row has no tools or results, and its prompt says how to write the
// tags. Its replies do as they are told, so they stay text.
func hasOwnSyntax(conversation *chat.Conversation) (teaches bool) {
	for _, m := range conversation.Messages {
		if m.Role == "tool" {
			return false
		}
		teaches = teaches || m.Role != "assistant" && strings.Contains(m.Content, "<tool_call>")
	}
	return teaches && len(conversation.Tools) == 0
}

// makesCalls tells a turn that calls from one that talks about the tags.
func makesCalls(conversation *chat.Conversation, i int) bool {
	messages := conversation.Messages
	if !strings.Contains(messages[i].Content, "</tool_call>") {
		return false
	}
	_, text := cutThought(messages[i].Content)
	text = strings.TrimSpace(text)
	answered := i+1 < len(messages) && (messages[i+1].Role == "tool" || taggedResults(messages[i+1].Content) != nil)
	return taggedCall.MatchString(text) &&
		(answered || strings.HasPrefix(text, "<tool_call>") || len(conversation.Tools) > 0 && strings.HasSuffix(text, "</tool_call>"))
}

// taggedCalls returns the calls that end a text, and what comes before them.
func (c chatReader) taggedCalls(at, text string) (content string, calls []chat.ToolCall) {
	around := taggedCall.Split(text, -1)
	for _, match := range taggedCall.FindAllStringSubmatch(text, -1) {
		calls = append(calls, c.textCalls(at, match[1])...)
	}
	if len(around) == 1 {
		c.addf(`%s has no call; write {"name": ..., "arguments": {...}} between the tags`, at)
	} else if after := strings.Join(around[1:], ""); !isBlank(after) {
		c.addf("%s has the text %s after a call; move it before the calls", at, quote(strings.TrimSpace(after)))
	}
	return strings.TrimSpace(around[0]), calls
}

// isBlank also passes a spelled \n, which some of Hermes's files have for a line's end.
func isBlank(text string) bool { return strings.TrimSpace(strings.ReplaceAll(text, `\n`, "")) == "" }

// taggedResults returns the results of a text that holds nothing else, or nil.
func taggedResults(text string) (results []string) {
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
		inside, opens := strings.CutPrefix(text, "<tool_response>")
		if !opens {
			return nil
		}
		result, rest, closes := strings.Cut(inside, "</tool_response>")
		if !closes {
			return nil
		}
		results, text = append(results, strings.TrimSuffix(strings.TrimPrefix(result, "\n"), "\n")), rest
	}
	return results
}

// toolsFromPrompt takes the list of tools and the lesson in syntax out of Hermes's first message,
// since the model's template writes its own. The rest of the message stays.
func (c chatReader) toolsFromPrompt(conversation *chat.Conversation) {
	if len(conversation.Messages) == 0 {
		return
	}
	first := &conversation.Messages[0]
	match := taggedTools.FindStringSubmatch(first.Content)
	if match == nil || !syntaxLesson.MatchString(first.Content) || strings.Contains(first.Content, "<function=") { // which teaches another syntax
		return
	}
	// For models with no system role, the user's first turn opens with the same text.
	if first.Role != "system" && !strings.HasPrefix(first.Content, hermesOpening) {
		return
	}
	list, err := parseLiteral(match[1])
	if err != nil || list.kind == kindObject { // one after another
		list, err = parseLiteral("[" + betweenTools.ReplaceAllString(match[1], "},{") + "]")
	}
	switch {
	case err == nil:
		tools, names := c.tools(list)
		for i, tool := range tools {
			if !toolNamed(conversation, names[i]).given() {
				conversation.Tools = append(conversation.Tools, tool)
			}
		}
	case len(conversation.Tools) == 0:
		c.addf(`the first message's <tools> are %v; mend them, or list them in the column "tools"`, err)
		return
	}
	first.Content = strings.TrimSpace(syntaxLesson.ReplaceAllStringFunc(strings.Replace(first.Content, match[0], "", 1), func(lesson string) string {
		if strings.HasSuffix(lesson, "\n\n") { // what follows is a paragraph of its own
			return "\n\n"
		}
		return ""
	}))
	if first.Content == "" {
		conversation.Messages = slices.Delete(conversation.Messages, 0, 1)
	}
}
