package engine

import (
	"slices"

	"hone/kernels"
)

// pageRows is the number of keys in a page of the sampler's cache.
const pageRows = kernels.MaxSpan

func pagesFor(tokens int) int { return (tokens + pageRows - 1) / pageRows }

// spansOf lists the first keys of a sequence that fills these pages in order.
func spansOf(pages []int, tokens int) []kernels.Span {
	spans := make([]kernels.Span, pagesFor(tokens))
	for i := range spans {
		spans[i] = kernels.Span{Row: pages[i] * pageRows, Len: min(pageRows, tokens-i*pageRows), Position: i * pageRows}
	}
	return spans
}

// freeList holds unused pages or slots. The last given back is the first taken,
// so that a light load touches little memory.
type freeList []int

func newFreeList(n int) freeList {
	list := make(freeList, n)
	for i := range list {
		list[i] = n - 1 - i
	}
	return list
}

func (l *freeList) take(n int) []int {
	rest := len(*l) - n
	taken := slices.Clone((*l)[rest:])
	*l = (*l)[:rest]
	return taken
}

func (l *freeList) give(items ...int) { *l = append(*l, items...) }
