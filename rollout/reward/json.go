package reward

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// noLoader keeps a schema's $ref from reading files or the network.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a $ref may point only inside the schema; put the definition under $defs")
}

// compileSchema reads the spec's schema. Without one, any object or list will do.
func (s Spec) compileSchema() (*jsonschema.Schema, error) {
	document, err := parseJSON(cmp.Or(s.Schema, `{"type": ["object", "array"]}`))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	} else if hasVastNumber(document) {
		return nil, errVastNumber
	}
	const address = "hone:///schema.json"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.AssertFormat()
	if err := compiler.AddResource(address, document); err != nil {
		return nil, err
	}
	return compiler.Compile(address)
}

var errVastNumber = errors.New("a number in it has too many digits")

// unfenced returns what is in a text's only code fence, or else the text.
func unfenced(text string) string {
	if blocks := codeBlock.FindAllStringSubmatch(text, 2); len(blocks) == 1 {
		return blocks[0][3]
	}
	return fenced.ReplaceAllString(text, "$1")
}

func (c component) validJSON(e Episode) verdict {
	reply := c.reply(e)
	value, err := parseJSON(reply)
	if err != nil && !c.Exact {
		value, err = parseJSON(unfenced(reply))
	}
	if err == nil && hasVastNumber(value) {
		err = errVastNumber
	}
	if err != nil {
		return verdict{note: "the reply is not JSON: " + err.Error()}
	}
	if err := c.schema.Validate(value); err != nil {
		_, causes, _ := strings.Cut(err.Error(), "\n") // the first line only names the schema
		return verdict{note: fmt.Sprintf("%.1000s", causes)}
	}
	return verdict{value: 1}
}
