// Package document finds the text and the structure of Markdown, text, HTML and PDF files.
package document

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/klippa-app/go-pdfium"

	"hone/internal/textfile"
)

var kinds = map[string]string{
	".md": "markdown", ".markdown": "markdown", ".mdx": "markdown",
	".txt": "text", ".text": "text", ".rst": "text",
	".html": "html", ".htm": "html",
	".pdf": "pdf",
}

func kind(path string) string { return kinds[strings.ToLower(filepath.Ext(path))] }

// Known reports whether a file's name is that of a document.
func Known(path string) bool { return kind(path) != "" }

// Section is the text under a heading, or on a page.
type Section struct {
	// Headings lead from the top of the document to the section.
	Headings []string
	// Blocks are paragraphs, lists, tables and code.
	Blocks []string
}

// Reader reads documents one at a time. Its zero value works.
type Reader struct {
	// Textless names the pages of PDFs that gave no text, such as scanned ones.
	Textless []string

	pool pdfium.Pool // started by the first PDF
}

// Read returns a document's sections, in order. Its errors name the file.
func (r *Reader) Read(ctx context.Context, path string) ([]Section, error) {
	switch kind(path) {
	case "pdf":
		return r.readPDF(ctx, path)
	case "html":
		return readHTML(path)
	}
	text, err := textfile.Read(path)
	switch {
	case err != nil:
		return nil, err
	case bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%s: this is not text; remove it from the folder", path)
	case kind(path) == "markdown" && !costly(text):
		return markdownSections(text), nil
	}
	return []Section{{Blocks: paragraphBreak.Split(string(text), -1)}}, nil
}

var paragraphBreak = regexp.MustCompile(`\n(?:[ \t\f]*\n)+`)

// outline gathers blocks under the headings that are open.
type outline struct {
	sections []Section
	levels   []int // of the last section's headings
	titled   bool  // the last heading is only the file's title
}

// title stands until a heading of level 1 takes its place.
func (o *outline) title(text string) {
	o.heading(1, text)
	o.titled = o.sections != nil
}

func (o *outline) heading(level int, title string) {
	if title = strings.Join(strings.Fields(title), " "); title == "" {
		return
	}
	depth := 0
	for depth < len(o.levels) && o.levels[depth] < level {
		depth++
	}
	var above []string
	if depth > 0 {
		above = o.sections[len(o.sections)-1].Headings[:depth:depth]
	}
	// An empty section lives on in the headings of those below it.
	if last := len(o.sections) - 1; (o.titled || depth > 0 && depth == len(o.levels)) && o.sections[last].Blocks == nil {
		o.sections = o.sections[:last]
	}
	o.levels, o.titled = append(o.levels[:depth], level), false
	o.sections = append(o.sections, Section{Headings: append(above, title)})
}

func (o *outline) block(text string) {
	if strings.TrimSpace(text) == "" {
		return
	}
	if o.sections == nil {
		o.sections = []Section{{}}
	}
	last := &o.sections[len(o.sections)-1]
	last.Blocks = append(last.Blocks, text)
}
