package pipeline

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"

	"hone/internal/random"
)

// Digest stands for a text. Equal digests mean equal texts.
type Digest [16]byte

// Sum returns the digest of b.
func Sum(b []byte) Digest {
	sum := sha256.Sum256(b)
	return Digest(sum[:16])
}

// Rank returns a digest's place in the random order that seed picks.
func (d Digest) Rank(seed int64) uint64 {
	return random.Hash(uint64(seed), binary.LittleEndian.Uint64(d[:]))
}

// Side is where a row goes.
type Side uint8

// The sides.
const (
	Unset Side = iota
	Train
	Eval
)

// Groups gathers items that must stay on one side. Its zero value is empty.
type Groups struct {
	parent  []int32
	digests []Digest
	named   map[Digest]int32 // the first item with each name
}

// Add appends an item, and joins it to the others that have one of the names.
func (g *Groups) Add(content Digest, names ...string) {
	i := int32(len(g.parent))
	g.parent, g.digests = append(g.parent, i), append(g.digests, content)
	if g.named == nil {
		g.named = map[Digest]int32{}
	}
	for _, name := range names {
		key := Sum([]byte(name))
		if first, ok := g.named[key]; ok {
			g.join(first, i)
		} else {
			g.named[key] = i
		}
	}
}

func (g *Groups) root(i int32) int32 {
	for g.parent[i] != i {
		g.parent[i] = g.parent[g.parent[i]]
		i = g.parent[i]
	}
	return i
}

func (g *Groups) join(a, b int32) {
	a, b = g.root(a), g.root(b)
	g.parent[max(a, b)] = min(a, b)
}

// Split gives each item a side, holding out whole groups until they come nearest to
// the fraction. Groups are drawn by their content, not their place. Items that
// dropped marks, unless it is nil, still join groups but do not count.
func (g *Groups) Split(seed int64, fraction float64, dropped []bool) []Side {
	size, rank := make([]int32, len(g.parent)), make([]uint64, len(g.parent))
	var roots []int32
	total := 0
	for i, digest := range g.digests {
		if dropped != nil && dropped[i] {
			continue
		}
		root := g.root(int32(i))
		if size[root] == 0 {
			roots = append(roots, root)
		}
		size[root]++
		total++
		// Added, not the least: that would favour large groups.
		rank[root] += digest.Rank(seed)
	}
	slices.SortFunc(roots, func(a, b int32) int { return cmp.Compare(rank[a], rank[b]) })

	sides := slices.Repeat([]Side{Train}, len(g.parent))
	want, held := int(math.Round(fraction*float64(total))), 0
	for _, root := range roots {
		if n := int(size[root]); n < 2*(want-held) && held+n < total {
			sides[root], held = Eval, held+n
		}
	}
	if held == 0 && fraction > 0 && len(roots) > 1 {
		sides[slices.MinFunc(roots, func(a, b int32) int { return cmp.Compare(size[a], size[b]) })] = Eval
	}
	for i := range sides {
		sides[i] = sides[g.root(int32(i))]
	}
	return sides
}
