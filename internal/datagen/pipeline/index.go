package pipeline

import "slices"

// Index finds near duplicates among pairs of texts, in 256 bytes a pair and the
// time of a few dozen sorts. Its zero value is empty.
type Index struct{ prompts, replies sketches }

// Add appends an item.
func (x *Index) Add(prompt, reply string) {
	x.prompts.add(shingles(prompt))
	x.replies.add(shingles(reply))
}

// Duplicates marks each item whose prompt and reply are both like those of an earlier, unmarked one.
func (x *Index) Duplicates(similarity float64) (duplicate []bool) {
	for i, original := range x.originals(similarity) {
		duplicate = append(duplicate, int(original) != i)
	}
	return duplicate
}

func (x *Index) alike(a, b int32, similarity float64) bool {
	return x.prompts.at(a).like(x.prompts.at(b), similarity) && x.replies.at(a).like(x.replies.at(b), similarity)
}

// originals gives for each item the one that it repeats, or else itself.
func (x *Index) originals(similarity float64) []int32 {
	x.prompts.settle()
	x.replies.settle()
	original := make([]int32, x.prompts.n)
	for i := range original {
		original[i] = int32(i)
	}
	key := func(i int32, band int) uint32 {
		return x.prompts.at(i).band(band) + 0x9e3779b1*x.replies.at(i).band(band)
	}
	candidates(len(original), key, func(earlier, later int32) {
		if earlier < original[later] && x.alike(earlier, later, similarity) {
			original[later] = earlier
		}
	})
	for i := range int32(len(original)) {
		// Likeness is not passed on: the end of a chain may be nothing like its start.
		if kept := original[original[i]]; x.alike(kept, i, similarity) {
			original[i] = kept
		} else {
			original[i] = i
		}
	}
	return original
}

// Link joins the groups of items whose prompts are alike. g holds the same items in the same order.
func (x *Index) Link(similarity float64, g *Groups) {
	x.prompts.settle()
	key := func(i int32, band int) uint32 { return x.prompts.at(i).band(band) }
	candidates(x.prompts.n, key, func(a, b int32) {
		if g.root(a) != g.root(b) && x.prompts.at(a).like(x.prompts.at(b), similarity) {
			g.join(a, b)
		}
	})
}

// candidates visits pairs of items that agree in a band. In a crowded bucket an item meets
// only the first and its nearest few, which bounds the work; true matches share other bands too.
func candidates(n int, key func(i int32, band int) uint32, visit func(earlier, later int32)) {
	const window = 6
	order := make([]uint64, n)
	for band := range bands {
		for i := range order {
			order[i] = uint64(key(int32(i), band))<<32 | uint64(i)
		}
		slices.Sort(order)
		first := 0
		for i, item := range order {
			if item>>32 != order[first]>>32 {
				first = i
			}
			if i-first > window {
				visit(int32(order[first]), int32(item))
			}
			for _, other := range order[max(first, i-window):i] {
				visit(int32(other), int32(item))
			}
		}
	}
}
