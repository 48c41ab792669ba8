package document

import (
	"bytes"
	"regexp"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
)

var (
	frontMatter      = regexp.MustCompile(`^---[ \t]*\n[\w-]+:.*\n(?s:.*?\n)??---[ \t]*(?:\n|$)`)
	frontMatterTitle = regexp.MustCompile(`(?m)^title:[ \t]*["']?(.*?)["']?[ \t]*$`)
)

// markdownSections keeps each block as it is written.
func markdownSections(source []byte) []Section {
	var o outline
	front := frontMatter.Find(source)
	if title := frontMatterTitle.FindSubmatch(front); title != nil {
		o.title(string(title[1]))
	}
	source = source[len(front):]
	start, blocks := 0, parser.NewParser(parser.WithBlockParsers(parser.DefaultBlockParsers()...))
	for node := blocks.Parse(text.NewReader(source)).FirstChild(); node != nil; node = node.NextSibling() {
		end := len(source)
		if next := node.NextSibling(); next != nil {
			end = max(start, lineStart(source, next))
		}
		if heading, ok := node.(*ast.Heading); ok {
			var title []byte
			for i := range heading.Lines().Len() {
				line := heading.Lines().At(i)
				title = append(append(title, line.Value(source)...), ' ')
			}
			o.heading(heading.Level, string(title))
		} else if node.Kind() != ast.KindThematicBreak {
			o.block(string(source[start:end]))
		}
		start = end
	}
	return o.sections
}

// lineStart returns the offset of the line on which a block begins.
func lineStart(source []byte, node ast.Node) int {
	at := node.Pos()
	if lines := node.Lines(); lines.Len() > 0 && (at < 0 || lines.At(0).Start < at) {
		at = lines.At(0).Start
	}
	return bytes.LastIndexByte(source[:min(max(at, 0), len(source))], '\n') + 1
}

// The parser visits every open quote and list on every line, and keeps a node for each mark.
const (
	maxMarkBytes = 1024
	maxVisits    = 1 << 22
)

// marks are those of the quotes and lists that start a line. Their length bounds the depth.
var marks = regexp.MustCompile(`^(?:[ \t]*(?:>|(?:[-+*]|\d+[.)])\s))+`)

// costly reports whether parsing might take far more time and memory than any real document does.
func costly(source []byte) bool {
	longest, visits := 0, 0
	for line := range bytes.Lines(source) {
		longest = max(longest, len(marks.Find(line)))
		if visits += 1 + longest; longest > maxMarkBytes || visits > maxVisits {
			return true
		}
	}
	return false
}
