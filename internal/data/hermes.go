package data

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hone/internal/model/chat"
)

// Hermes writes tools, calls and results as tagged text. Trained as text, they would teach
// its syntax to a model whose template and servers use another.
var (
	taggedCall  = regexp.MustCompile(`(?s)<tool_call>(?:\s|\\n)*([\[{].*?)(?:\s|\\n)*</tool_call>`)
	taggedTools = regexp.MustCompile(`(?s)(?:Here are the available tools:\s*)?<tools>\s*([\[{].*?)\s*</tools>`)
	// syntaxLesson matches the stock sentences, Hermes's and Qwen's, that teach that syntax.
	syntaxLesson = regexp.MustCompile(`(?i)(?:` + strings.Join([]string{
		`# Tools\s+You may call one or more functions to assist with the user query\.`,
		`You are provided with function signatures within <tools> ?</tools> XML tags[.:]`,
		`(?:Use|For each function call return a JSON object, with) the following pydantic model json schema[^:\n]*:\s*\{.*\}`,
		`(?:For each function call,? return a json object with function name and arguments|Each function call should be enclosed)` +
			` within <tool_call> ?</tool_call> (?:XML )?tags(?: as follows| with the following schema)?[.:]`,
		`(?:Example:\s*)?<tool_call>(?:\s|\\n)*\{.*<function-name>.*(?:\s|\\n)*</tool_call>`,
	}, "|") + `)\s*`)
)

// fromHermes turns tagged text into tools, calls and results.
func (c chatReader) fromHermes(conversation *chat.Conversation) {
	c.toolsFromSystem(conversation)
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
	if calls == nil && len(around) == 1 {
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

// toolsFromSystem takes the list of tools and the lesson in syntax out of Hermes's system
// message, since the model's template writes its own. The rest of the message stays.
func (c chatReader) toolsFromSystem(conversation *chat.Conversation) {
	if len(conversation.Messages) == 0 || conversation.Messages[0].Role != "system" {
		return
	}
	system := conversation.Messages[0].Content
	match := taggedTools.FindStringSubmatch(system)
	if match == nil || !syntaxLesson.MatchString(system) || strings.Contains(system, "<function=") { // which teaches another syntax
		return
	}
	list, err := parseLiteral(match[1])
	if err != nil || list.kind != kindList { // one on each line
		list, err = parseLiteral("[" + strings.ReplaceAll(match[1], "}\n{", "},{") + "]")
	}
	if err != nil && len(conversation.Tools) == 0 {
		c.addf(`the system message's <tools> are %v; mend them, or list them in the column "tools"`, err)
		return
	}
	if len(conversation.Tools) == 0 {
		conversation.Tools, _ = c.tools(list)
	}
	system = strings.TrimSpace(syntaxLesson.ReplaceAllString(strings.Replace(system, match[0], "", 1), ""))
	if conversation.Messages[0].Content = system; system == "" {
		conversation.Messages = slices.Delete(conversation.Messages, 0, 1)
	}
}
