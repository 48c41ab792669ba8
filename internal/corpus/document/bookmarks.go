package document

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/klippa-app/go-pdfium"
	"github.com/klippa-app/go-pdfium/references"
	"github.com/klippa-app/go-pdfium/requests"
)

// An outline may run in a circle, on which the library's own walk would never end.
const (
	maxBookmarks     = 20_000
	maxBookmarkLevel = 32
)

// A bookmark is an entry of a PDF's outline.
type bookmark struct {
	title       string
	level, page int
}

type bookmarkReader struct {
	pdfium   pdfium.Pdfium
	document references.FPDF_DOCUMENT
	found    []bookmark
	visits   int
}

// walk gathers the bookmarks under parent, and reports whether they could all be read.
func (r *bookmarkReader) walk(parent *references.FPDF_BOOKMARK, level int) bool {
	first, err := r.pdfium.FPDFBookmark_GetFirstChild(&requests.FPDFBookmark_GetFirstChild{Document: r.document, Bookmark: parent})
	if err != nil || level > maxBookmarkLevel {
		return false
	}
	for mark := first.Bookmark; mark != nil; {
		if r.visits++; r.visits > maxBookmarks || r.add(*mark, level) != nil || !r.walk(mark, level+1) {
			return false
		}
		next, err := r.pdfium.FPDFBookmark_GetNextSibling(&requests.FPDFBookmark_GetNextSibling{Document: r.document, Bookmark: *mark})
		if err != nil {
			return false
		}
		mark = next.Bookmark
	}
	return true
}

// add passes over a bookmark that leads to no page.
func (r *bookmarkReader) add(mark references.FPDF_BOOKMARK, level int) error {
	dest, err := r.pdfium.FPDFBookmark_GetDest(&requests.FPDFBookmark_GetDest{Document: r.document, Bookmark: mark})
	if err != nil || dest.Dest == nil {
		return err
	}
	page, err := r.pdfium.FPDFDest_GetDestPageIndex(&requests.FPDFDest_GetDestPageIndex{Document: r.document, Dest: *dest.Dest})
	if err != nil || page.Index < 0 {
		return nil //nolint:nilerr // the library gives an error for a page that is gone
	}
	title, err := r.pdfium.FPDFBookmark_GetTitle(&requests.FPDFBookmark_GetTitle{Bookmark: mark})
	if err == nil && len(title.Title) <= 1000 {
		r.found = append(r.found, bookmark{pdfText.Replace(title.Title), level, page.Index})
	}
	return err
}

// pdfSections starts a section at the line that spells a bookmark's title, or else as early
// on its page as it can. Without bookmarks, each page is a section.
func pdfSections(pages []string, marks []bookmark) []Section {
	var o outline
	byPage := len(marks) == 0
	slices.SortStableFunc(marks, func(a, b bookmark) int { return cmp.Compare(a.page, b.page) })
	add := func(lines []string) {
		for _, block := range paragraphBreak.Split(strings.Join(lines, "\n"), -1) {
			o.block(block)
		}
	}
	for number, page := range pages {
		if byPage && strings.TrimSpace(page) != "" {
			o.sections = append(o.sections, Section{})
		}
		lines := strings.Split(page, "\n")
		for ; len(marks) > 0 && marks[0].page == number; marks = marks[1:] {
			if at := slices.IndexFunc(lines, marks[0].isSpelledBy); at >= 0 {
				add(lines[:at])
				marks[0].title, lines = lines[at], lines[at+1:]
			}
			o.heading(marks[0].level, marks[0].title)
		}
		add(lines)
	}
	return o.sections
}

// isSpelledBy ignores case, spacing, punctuation and a section's number.
func (b bookmark) isSpelledBy(line string) bool {
	bare := func(text string) string {
		return strings.Map(func(r rune) rune {
			if !unicode.IsLetter(r) && !unicode.IsNumber(r) {
				return -1
			}
			return unicode.ToLower(r)
		}, strings.TrimLeft(text, "0123456789. "))
	}
	return bare(b.title) != "" && bare(line) == bare(b.title)
}
