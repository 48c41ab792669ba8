package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const (
	callOpen  = "<tool_call>"
	callClose = "</tool_call>"
)

var (
	functionOpen  = regexp.MustCompile(`^\s*<function=([^<>\n]+)>`)
	functionClose = regexp.MustCompile(`^\s*</function>`)
	parameterOpen = regexp.MustCompile(`^\s*<parameter=([^<>\n]+)>`)
	// Nothing in a value is escaped, so a closing tag counts only before a tag that may follow it.
	parameterClose = regexp.MustCompile(`(</parameter>)\s*(?:<parameter=|</function>)`)
)

// parseCall reads the call that follows an opening tag, through its closing tag.
func parseCall(text string, tools []json.RawMessage) (call Function, rest string, err error) {
	if text = strings.TrimLeftFunc(text, unicode.IsSpace); strings.HasPrefix(text, "<function") {
		call, rest, err = parseXMLCall(text, tools)
	} else {
		call, rest, err = parseJSONCall(text)
	}
	if err != nil {
		return call, "", err
	}
	rest, closed := strings.CutPrefix(strings.TrimLeftFunc(rest, unicode.IsSpace), callClose)
	if !closed {
		return call, "", fmt.Errorf("the call of %s must end with %s", call.Name, callClose)
	}
	return call, rest, nil
}

// parseJSONCall reads the Hermes form. Llama 3 says "parameters" for its "arguments".
func parseJSONCall(text string) (call Function, rest string, err error) {
	var written struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&written); err != nil || written.Name == "" {
		return call, "", errors.New("the tool call is incomplete, or not in the format that was described")
	}
	arguments := written.Arguments
	if arguments == nil {
		arguments = written.Parameters
	}
	if arguments = unquoteArguments(arguments); arguments[0] != '{' || !json.Valid(arguments) {
		return call, "", fmt.Errorf("the arguments of %s must be a JSON object", written.Name)
	}
	return Function{Name: written.Name, Arguments: arguments}, text[decoder.InputOffset():], nil
}

// parseBareCall reads Llama 3's form: the whole reply is the call, without tags.
func parseBareCall(text string) (Function, bool) {
	var keys struct{ Parameters json.RawMessage }
	if json.Unmarshal([]byte(text), &keys) != nil || keys.Parameters == nil {
		return Function{}, false
	}
	call, _, err := parseJSONCall(text)
	return call, err == nil
}

// parseXMLCall reads Qwen3.5's form, whose values get their types from the tool's schema.
func parseXMLCall(text string, tools []json.RawMessage) (call Function, rest string, err error) {
	name, rest, ok := cutTag(functionOpen, text)
	if !ok || name == "" {
		return call, "", errors.New("a tool call must start with <function=NAME>")
	}
	parameters := parametersOf(name, tools)
	var members [][]byte
	given := map[string]bool{}
	for {
		key, after, ok := cutTag(parameterOpen, rest)
		if !ok {
			break
		}
		end := parameterClose.FindStringSubmatchIndex(after)
		if end == nil {
			return call, "", fmt.Errorf("the parameter %s of %s must end with </parameter>, and the call with </function>", key, name)
		}
		if given[key] {
			return call, "", fmt.Errorf("the parameter %s of %s is given twice", key, name)
		}
		given[key] = true
		value := strings.TrimSuffix(strings.TrimPrefix(after[:end[2]], "\n"), "\n")
		members = append(members, fmt.Appendf(nil, "%s:%s", quote(key), parameters.typed(key, value)))
		rest = after[end[3]:]
	}
	if _, rest, ok = cutTag(functionClose, rest); !ok {
		return call, "", fmt.Errorf("the call of %s must hold only <parameter=NAME> blocks, and end with </function>", name)
	}
	return Function{Name: name, Arguments: fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))}, rest, nil
}

// cutTag removes a leading tag from text, and returns the name in it.
func cutTag(tag *regexp.Regexp, text string) (name, rest string, found bool) {
	match := tag.FindStringSubmatch(text)
	if match == nil {
		return "", text, false
	}
	return strings.TrimSpace(match[len(match)-1]), text[len(match[0]):], true
}

// quote writes text as a JSON string, leaving <, > and & as they are.
func quote(text string) []byte {
	var w jsonWriter
	w.quote(text)
	return w.out
}
