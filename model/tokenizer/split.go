package tokenizer

import (
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// gpt2Pattern is the split that a ByteLevel pre-tokenizer applies by itself.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// A splitter cuts valid UTF-8 into pieces that add up to it, and appends them.
type splitter func(pieces []string, text string) []string

// preTokenizer is the pre_tokenizer of tokenizer.json, or one of its steps.
type preTokenizer struct {
	Type             string                 `json:"type"`
	Steps            []preTokenizer         `json:"pretokenizers"`
	Pattern          struct{ Regex string } `json:"pattern"`
	Behavior         string                 `json:"behavior"`
	Invert           bool                   `json:"invert"`
	IndividualDigits bool                   `json:"individual_digits"`
	AddPrefixSpace   bool                   `json:"add_prefix_space"`
	UseRegex         *bool                  `json:"use_regex"`
}

func (p preTokenizer) flatten() []preTokenizer {
	if p.Type != "Sequence" {
		return []preTokenizer{p}
	}
	var steps []preTokenizer
	for _, step := range p.Steps {
		steps = append(steps, step.flatten()...)
	}
	return steps
}

// splitters returns the steps in order. ByteLevel must be the last: any after it would see other characters.
func (p preTokenizer) splitters() ([]splitter, error) {
	var splitters []splitter
	steps := p.flatten()
	for i, step := range steps {
		var pattern string
		switch step.Type {
		case "Split":
			if step.Behavior != "Isolated" || step.Invert || step.Pattern.Regex == "" {
				return nil, unsupported("a Split pre-tokenizer other than a regex with behavior Isolated")
			}
			pattern = step.Pattern.Regex
		case "Digits":
			if step.IndividualDigits {
				splitters = append(splitters, splitDigits)
				continue
			}
			pattern = `\p{N}+`
		case "ByteLevel":
			switch {
			case step.AddPrefixSpace:
				return nil, unsupported("a ByteLevel pre-tokenizer with add_prefix_space")
			case i != len(steps)-1:
				return nil, unsupported("pre-tokenizer %q after ByteLevel", steps[i+1].Type)
			case step.UseRegex != nil && !*step.UseRegex:
				return splitters, nil
			}
			split, err := splitMatches(gpt2Pattern)
			return append(splitters, split), err
		case "":
			continue
		default:
			return nil, unsupported("pre-tokenizer %q", step.Type)
		}
		split, err := splitMatches(pattern)
		if err != nil {
			return nil, err
		}
		splitters = append(splitters, split)
	}
	return nil, errors.New("there is no ByteLevel pre-tokenizer; " + onlyByteLevel)
}

// splitMatches makes a piece of each match, and of the text between matches.
func splitMatches(pattern string) (splitter, error) {
	re, err := regexp2.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("the pre-tokenizer's pattern: %w", err)
	}
	return func(pieces []string, text string) []string {
		if len(text) == 1 {
			return append(pieces, text)
		}
		// Matching fails only at a limit of the engine; the text then stays one piece.
		matches, _ := re.FindAllStringIndex(text, -1)
		start := 0
		for _, match := range matches {
			for _, end := range match[:2] {
				if end > start {
					pieces, start = append(pieces, text[start:end]), end
				}
			}
		}
		if start < len(text) {
			pieces = append(pieces, text[start:])
		}
		return pieces
	}, nil
}

// splitDigits makes a piece of each digit, and of the text between digits.
func splitDigits(pieces []string, text string) []string {
	start := 0
	for i, r := range text {
		if !unicode.IsNumber(r) {
			continue
		}
		if i > start {
			pieces = append(pieces, text[start:i])
		}
		start = i + utf8.RuneLen(r)
		pieces = append(pieces, text[i:start])
	}
	if start < len(text) {
		pieces = append(pieces, text[start:])
	}
	return pieces
}
