package document

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// breaks are the places to split a block that is too long, best first: after a
// paragraph, a line before a row or an item, a sentence, any line, and a word.
var breaks = []*regexp.Regexp{
	regexp.MustCompile(`(\n\s*\n)`),
	regexp.MustCompile(`(\n)(?:[-*+] |\||\d+\. )`),
	regexp.MustCompile(`([.!?]["'”’)]*\s+|[。！？।]\s*)`),
	regexp.MustCompile(`(\n)`),
	regexp.MustCompile(`(\s+)`),
}

// Cut packs the section's blocks into texts of at most size characters. Each starts
// with the headings, so that it can be found and understood alone.
func (s Section) Cut(size int) []string {
	title, blocks := strings.Join(s.Headings, " > "), s.Blocks
	// Headings that are all there is, or that would crowd out the text, are text.
	if len(blocks) == 0 || utf8.RuneCountInString(title) > size/2 {
		title, blocks = "", append([]string{title}, blocks...)
	} else if title != "" {
		title += "\n\n"
	}
	p := packer{title: title, limit: size - utf8.RuneCountInString(title)}
	for _, block := range blocks {
		if block = strings.TrimRightFunc(strings.TrimLeft(block, "\n"), unicode.IsSpace); block != "" {
			p.add(block+"\n\n", breaks)
		}
	}
	p.flush()
	return p.texts
}

type packer struct {
	title       string
	limit, used int // characters
	body        strings.Builder
	texts       []string
}

// add keeps text whole if one chunk can hold it.
func (p *packer) add(text string, breaks []*regexp.Regexp) {
	length := utf8.RuneCountInString(strings.TrimRightFunc(text, unicode.IsSpace))
	switch {
	case length <= p.limit:
		if p.used+length > p.limit {
			p.flush()
		}
		p.body.WriteString(text)
		p.used += utf8.RuneCountInString(text)
	case len(breaks) == 0:
		for _, r := range text {
			p.add(string(r), nil)
		}
	default:
		start := 0
		for _, match := range breaks[0].FindAllStringSubmatchIndex(text, -1) {
			p.add(text[start:match[3]], breaks[1:])
			start = match[3]
		}
		p.add(text[start:], breaks[1:])
	}
}

func (p *packer) flush() {
	if body := strings.TrimRightFunc(strings.TrimLeft(p.body.String(), "\n"), unicode.IsSpace); body != "" {
		p.texts = append(p.texts, p.title+body)
	}
	p.body.Reset()
	p.used = 0
}
