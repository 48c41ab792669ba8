package tokenizer

import (
	"cmp"
	"container/heap"
	"fmt"
)

const none = -1

// bpe merges the bytes of a piece into tokens.
type bpe struct {
	byteIDs [256]int32 // none for a byte that the vocabulary lacks
	merges  map[[2]int32]merge
	whole   map[string]int32 // with ignore_merges, the pieces that are one token as they stand
}

type merge struct{ rank, id int32 }

func newBPE(vocab map[string]int32, merges []mergeRule, ignoreMerges bool) (*bpe, error) {
	b := &bpe{merges: make(map[[2]int32]merge, len(merges))}
	for r, value := range byteOf {
		id, ok := vocab[string(r)]
		if !ok {
			id = none
		}
		b.byteIDs[value] = id
	}
	for rank, rule := range merges {
		var ids [3]int32
		for i, token := range [3]string{rule[0], rule[1], rule[0] + rule[1]} {
			id, ok := vocab[token]
			if !ok {
				return nil, fmt.Errorf("merge %d needs the token %q, which is not in the vocabulary", rank+1, token)
			}
			ids[i] = id
		}
		b.merges[[2]int32{ids[0], ids[1]}] = merge{rank: int32(rank), id: ids[2]}
	}
	if ignoreMerges {
		b.whole = make(map[string]int32, len(vocab))
		for token, id := range vocab {
			if text, ok := tokenBytes(token); ok {
				b.whole[text] = id
			}
		}
	}
	return b, nil
}

// append adds the tokens of a piece to ids. It applies the merge of lowest rank,
// leftmost first, until none is left; a heap over a linked list makes that O(n log n).
func (b *bpe) append(ids []int32, piece string) []int32 {
	if id, ok := b.whole[piece]; ok {
		return append(ids, id)
	}
	type symbol struct {
		id         int32
		prev, next int
	}
	symbols := make([]symbol, 0, len(piece))
	for _, value := range []byte(piece) {
		// SmolLM2 has no token for some control bytes, and was trained with them left out.
		if id := b.byteIDs[value]; id != none {
			symbols = append(symbols, symbol{id: id, prev: len(symbols) - 1, next: len(symbols) + 1})
		}
	}
	mergeAt := func(left int) (merge, bool) {
		if left == none || symbols[left].next == len(symbols) {
			return merge{}, false
		}
		m, ok := b.merges[[2]int32{symbols[left].id, symbols[symbols[left].next].id}]
		return m, ok
	}
	var queue candidates
	offer := func(left int) {
		if m, ok := mergeAt(left); ok {
			heap.Push(&queue, candidate{rank: m.rank, left: left})
		}
	}
	for left := range symbols {
		offer(left)
	}
	for len(queue) > 0 {
		best := heap.Pop(&queue).(candidate)
		m, ok := mergeAt(best.left)
		if !ok || m.rank != best.rank {
			continue // an earlier merge took one of the pair
		}
		left := &symbols[best.left]
		right := &symbols[left.next]
		left.id, left.next, right.id = m.id, right.next, none
		if left.next < len(symbols) {
			symbols[left.next].prev = best.left
		}
		offer(left.prev)
		offer(best.left)
	}
	for i := 0; i < len(symbols); i = symbols[i].next {
		ids = append(ids, symbols[i].id)
	}
	return ids
}

type candidate struct {
	rank int32
	left int
}

// candidates is a heap of the merges that may apply.
type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)   { *c = append(*c, x.(candidate)) }

func (c candidates) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(c[i].rank, c[j].rank), cmp.Compare(c[i].left, c[j].left)) < 0
}

func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}

// byteOf is the alphabet in which a vocabulary spells bytes: visible Latin-1
// characters stand for themselves, and those from U+0100 on for the rest, in order.
var byteOf = func() map[rune]byte {
	alphabet := make(map[rune]byte, 256)
	spare := rune(0x100)
	for r := range rune(256) {
		if '!' <= r && r <= '~' || r >= 0xA1 && r != 0xAD {
			alphabet[r] = byte(r)
		} else {
			alphabet[spare] = byte(r)
			spare++
		}
	}
	return alphabet
}()

// tokenBytes returns the bytes that a token spells, or the token itself if it is not in the alphabet.
func tokenBytes(token string) (text string, ok bool) {
	spelled := make([]byte, 0, len(token))
	for _, r := range token {
		value, ok := byteOf[r]
		if !ok {
			return token, false
		}
		spelled = append(spelled, value)
	}
	return string(spelled), true
}
