package tool

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// encode returns JSON as a model should read it, with <, > and & as they are. It is empty where value has no JSON form.
func encode(value any) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return append(json.RawMessage{}, bytes.TrimSpace(out.Bytes())...)
}

// resultText returns a JSON string's content, and any other result as it is.
func resultText(result []byte) string {
	var text string
	if json.Unmarshal(result, &text) == nil {
		return text
	}
	return string(result)
}

func compile(parameters json.RawMessage) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(parameters))
	if fields, _ := document.(map[string]any); err != nil || fields["type"] != "object" {
		return nil, errors.New(`the schema must be JSON, with type = "object" and the arguments under properties`)
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // A $ref reads no file and no URL.
	compiler.UseRegexpEngine(compilePattern)
	const name = "tool:///parameters"
	if err := compiler.AddResource(name, document); err != nil {
		return nil, err
	}
	return compiler.Compile(name)
}

// compilePattern leaves a pattern that needs backtracking, which could hang on a model's text, for the tool to enforce.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear, nil
	}
	_, err := regexp2.Compile(pattern)
	return regexp.MustCompile(""), err
}

// hugeExponent finds a number such as 1e999999, which the validator would write out in full.
var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d{3}`)

// checkArguments returns the arguments as a JSON object that fits the schema, or what is wrong with them.
func checkArguments(schema *jsonschema.Schema, arguments json.RawMessage) (json.RawMessage, error) {
	arguments = bytes.TrimSpace([]byte(resultText(arguments))) // OpenAI's protocol wraps the object in a string.
	if len(arguments) == 0 {
		arguments = json.RawMessage("{}")
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(arguments))
	if _, ok := value.(map[string]any); err != nil || !ok {
		return nil, errors.New("they must be a JSON object")
	}
	if hasHugeNumber(value) {
		return nil, errors.New("a number is out of range")
	}
	err = schema.Validate(value)
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		problems := causes(invalid)
		slices.Sort(problems) // Their order is a map's, and a run must repeat.
		return nil, errors.New(strings.Join(slices.Compact(problems), "; "))
	}
	return arguments, err
}

func hasHugeNumber(value any) bool {
	switch v := value.(type) {
	case json.Number:
		return hugeExponent.MatchString(string(v))
	case []any:
		return slices.ContainsFunc(v, hasHugeNumber)
	case map[string]any:
		for _, field := range v {
			if hasHugeNumber(field) {
				return true
			}
		}
	}
	return false
}

func causes(e *jsonschema.ValidationError) (problems []string) {
	for _, cause := range e.Causes {
		problems = append(problems, causes(cause)...)
	}
	if len(problems) > 0 {
		return problems
	}
	if extra, ok := e.ErrorKind.(*kind.AdditionalProperties); ok {
		slices.Sort(extra.Properties)
	}
	problem := e.ErrorKind.LocalizedString(message.NewPrinter(language.English))
	if len(e.InstanceLocation) > 0 {
		problem = strings.Join(e.InstanceLocation, ".") + ": " + problem
	}
	return []string{problem}
}
