package chat

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
)

// The Jinja library differs from transformers in a few ways that it gives no option for, so a template's source is
// rewritten before it is compiled. Nothing here bounds a template: the renderer does, whatever the source holds.

const stringLiteral = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

	tagPattern     = regexp.MustCompile(`(?s)\{\{(?:` + stringLiteral + `|[^'"])*?\}\}|\{%(?:` + stringLiteral + `|[^'"])*?%\}|\{#.*?#\}`)
	keywordPattern = regexp.MustCompile(`(?s)^\{%-?\s*(\w+)\s*(.*?)\s*-?%\}$`)
	piecePattern   = regexp.MustCompile(`(?s)` + stringLiteral + `|\|\s*\w+|\+\s*message(?:\.content\b|\[['"]content['"]\])|\w+|.`)
)

// rewrite returns a source that the library renders as transformers does the original.
func rewrite(source string) (string, error) {
	source = strings.TrimSuffix(newlines.Replace(source), "\n")
	var out strings.Builder
	end, raw := 0, false
	for _, at := range tagPattern.FindAllStringIndex(source, -1) {
		out.WriteString(source[end:at[0]])
		tag := source[at[0]:at[1]]
		end = at[1]

		var keyword, argument string
		if match := keywordPattern.FindStringSubmatch(tag); match != nil {
			keyword, argument = match[1], match[2]
		}
		switch {
		case raw || keyword == "raw":
			raw = keyword != "endraw"
		case keyword == "filter" && argument != "trim" && argument != "lower" && argument != "upper":
			return "", errors.New("a filter block may use only trim, lower or upper") // the library skips most others
		case tag[1] != '#':
			tag = rewriteCode(tag)
		}
		if next := source[end:]; len(next) > 1 && next[0] == '{' && strings.ContainsRune("{%#", rune(next[1])) {
			tag = withGap(tag)
		}
		out.WriteString(tag)
	}
	return out.String() + source[end:], nil
}

// withGap puts a space after a tag, and has the tag strip it. Where two tags
// touch, the library would let each strip white space from the text beyond the other.
func withGap(tag string) string {
	opening, inside, closing := tag[:2], tag[2:len(tag)-2], tag[len(tag)-2:]
	if inside != "-" { // which belongs to the opening
		inside = strings.TrimSuffix(inside, "-")
	}
	return opening + cmp.Or(inside, " ") + "-" + closing + " "
}

// rewriteCode makes a tag call the functions in globals and those of sliceBounds.
func rewriteCode(tag string) string {
	type bracket struct {
		mark  string // the bracket itself, or the last colon of a slice
		after int    // where in out the mark ends
	}
	var out []byte
	open := []bracket{{}}
	for _, piece := range piecePattern.FindAllString(tag, -1) {
		tag = tag[len(piece):]
		switch inner := open[len(open)-1]; {
		case piece[0] == '|':
			// The library's own filters cannot be replaced, but it looks for any other among the variables.
			if name := ourPrefix + strings.TrimSpace(piece[1:]); globals[name].IsCallable() {
				piece = "|" + name
			}
		case piece[0] == '+' && len(piece) > 1:
			if next := strings.TrimSpace(tag); strings.IndexAny(next, ".[|") != 0 {
				piece += "|" + ourPrefix + "content"
			}
		case piece == ":" && inner.mark == "[", (piece == ":" || piece == "]") && inner.mark == ":":
			if bound := string(out[inner.after:]); strings.ContainsAny(bound, "(|") {
				out = append(out[:inner.after], "("+beginBound+"() or ("+bound+"))|"+endBound...)
			}
			open[len(open)-1] = bracket{":", len(out) + 1}
		}
		switch out = append(out, piece...); piece {
		case "(", "[", "{":
			open = append(open, bracket{piece, len(out)})
		case ")", "]", "}":
			open = open[:max(len(open)-1, 1)]
		}
	}
	return string(out)
}
