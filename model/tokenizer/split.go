package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// gpt2Pattern is the split that a ByteLevel pre-tokenizer applies by itself.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

const (
	maxSplitters    = 16
	maxPatternBytes = 4096
)

// matchTimeout is far beyond what a real pattern takes for one match, even on a busy machine.
var matchTimeout = 5 * time.Second

// A splitter cuts valid UTF-8 into pieces that add up to it, and appends them.
// It gives up at the deadline, since a pattern can backtrack without end.
type splitter func(pieces []string, text string, deadline time.Time) ([]string, error)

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
	if len(steps) > maxSplitters {
		return nil, unsupported("a pre-tokenizer of more than %d steps", maxSplitters)
	}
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
	if len(pattern) > maxPatternBytes {
		return nil, unsupported("a pre-tokenizer's pattern of more than %d bytes", maxPatternBytes)
	}
	re, err := regexp2.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("the pre-tokenizer's pattern: %w", err)
	}
	re.MatchTimeout = matchTimeout
	return func(pieces []string, text string, deadline time.Time) ([]string, error) {
		if len(text) == 1 {
			return append(pieces, text), nil
		}
		at := 0 // where text starts, in runes
		match, err := re.FindRunesMatch([]rune(text))
		for ; match != nil; match, err = re.FindNextMatch(match) {
			for _, end := range [2]int{match.RuneIndex, match.RuneIndex + match.RuneLength} {
				size := 0
				for ; at < end; at++ {
					_, width := utf8.DecodeRuneInString(text[size:])
					size += width
				}
				if size > 0 {
					pieces, text = append(pieces, text[:size]), text[size:]
				}
			}
			if err := late(deadline); err != nil {
				return nil, err
			}
		}
		if text != "" {
			pieces = append(pieces, text)
		}
		return pieces, cmp.Or(err, late(deadline))
	}, nil
}

func late(deadline time.Time) error {
	if time.Until(deadline) < 0 {
		return regexp2.ErrMatchTimeout
	}
	return nil
}

// splitDigits makes a piece of each digit, and of the text between digits.
func splitDigits(pieces []string, text string, _ time.Time) ([]string, error) {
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
	return pieces, nil
}
