package document

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"

	"hone/internal/textfile"
)

var (
	// unseenTags hold no text of the document's own.
	unseenTags = strings.Fields("script style noscript template nav svg iframe button select")
	blockTags  = strings.Fields("p div section article main aside header footer blockquote figure details summary ul ol dl table hr address form")
	lineTags   = strings.Fields("li dt dd tr br caption figcaption")
)

func readHTML(path string) ([]Section, error) {
	raw, err := textfile.ReadRaw(path, textfile.MaxBytes)
	if err != nil {
		return nil, err
	}
	text, bad := textfile.Decode(raw)
	if bad != nil {
		return nil, fmt.Errorf("%s: %w", path, bad)
	}
	if !utf8.Valid(text) { // then in the encoding that it declares, as a browser would
		encoding, _, _ := charset.DetermineEncoding(text, "")
		if text, err = encoding.NewDecoder().Bytes(text); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	root, err := html.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var p page
	p.walk(root)
	p.endBlock()
	return p.sections, nil
}

// page turns elements into plain text: a line for each item or row, with " | " between cells.
type page struct {
	outline
	lines   []string // of the block in hand
	line    strings.Builder
	inItems int // the items and cells that are open, in which a block does not end the line
}

func (p *page) walk(n *html.Node) {
	switch tag := n.Data; {
	case n.Type == html.TextNode:
		p.line.WriteString(n.Data)
	case n.Type != html.ElementNode:
		p.children(n)
	case isUnseen(n):
	case tag == "title":
		p.title(innerText(n))
	case len(tag) == 2 && tag[0] == 'h' && tag[1] >= '1' && tag[1] <= '6':
		p.endBlock()
		p.heading(int(tag[1]-'0'), strings.TrimRight(innerText(n), "¶ \n"))
	case tag == "pre":
		p.endBlock()
		p.block(innerText(n))
	case tag == "td", tag == "th":
		p.line.WriteString("| ")
		p.item(n)
		p.line.WriteString(" ")
	case slices.Contains(lineTags, tag):
		if p.endLine(); tag == "li" {
			p.line.WriteString("- ")
		}
		p.item(n)
		p.endLine()
	case slices.Contains(blockTags, tag):
		p.pause()
		p.children(n)
		p.pause()
	default:
		p.children(n)
	}
}

func (p *page) children(n *html.Node) {
	for child := range n.ChildNodes() {
		p.walk(child)
	}
}

func (p *page) item(n *html.Node) {
	p.inItems++
	p.children(n)
	p.inItems--
}

func (p *page) pause() {
	if p.line.WriteString(" "); p.inItems == 0 {
		p.endBlock()
	}
}

func (p *page) endLine() {
	if line := strings.Join(strings.Fields(p.line.String()), " "); line != "" && line != "-" && line != "|" {
		p.lines = append(p.lines, line)
	}
	p.line.Reset()
}

func (p *page) endBlock() {
	p.endLine()
	p.block(strings.Join(p.lines, "\n"))
	p.lines = nil
}

func isUnseen(n *html.Node) bool {
	return slices.Contains(unseenTags, n.Data) || slices.ContainsFunc(n.Attr, func(a html.Attribute) bool {
		return a.Key == "hidden" && a.Val != "until-found" || a.Key == "role" && a.Val == "navigation"
	})
}

func innerText(n *html.Node) string {
	var text strings.Builder
	for child := range n.ChildNodes() {
		switch {
		case child.Type == html.TextNode:
			text.WriteString(child.Data)
		case child.Data == "br":
			text.WriteString("\n")
		case child.Data != "script" && child.Data != "style" && child.Data != "svg":
			text.WriteString(innerText(child))
		}
	}
	return text.String()
}
