package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"hone/internal/bf16"
	"hone/kernels/ops"
)

// probe is a kernel of probe.cu.
type probe struct {
	name   string // of the wrapper
	entry  string
	shared int
	// words returns an input, and the output that NVIDIA's documentation leads to.
	words func(random *rand.Rand) (in, want []int32)
}

var probes = []probe{
	{name: "pack_bf16", entry: "probe_pack_bf16", words: packWords},
	{name: "store_words", entry: "probe_store_words", words: sameWords},
	{name: "shuffle", entry: "probe_shuffle", words: shuffleWords},
	{name: "dynamic_shared", entry: "probe_dynamic_shared", words: reversedWords, shared: maxShared},
	{name: "cp_async", entry: "probe_cp_async", words: copyWords},
	{name: "ldmatrix", entry: "probe_ldmatrix", words: matrixWords(false)},
	{name: "ldmatrix_trans", entry: "probe_ldmatrix_trans", words: matrixWords(true)},
	{name: "mma", entry: "probe_mma", words: mmaWords},
}

// Wrappers names the wrappers of PTX instructions that every kernel is built on.
func Wrappers() (names []string) {
	for _, p := range probes {
		names = append(names, p.name)
	}
	return names
}

// CheckWrapper tests one of Wrappers on a GPU, bit for bit.
func CheckWrapper(gpu ops.Backend, name string) error {
	return gpu.(*backend).runProbe(probes[slices.Index(Wrappers(), name)])
}

func (b *backend) runProbe(p probe) error {
	in, want := p.words(rand.New(rand.NewPCG(1, 2)))
	inBytes := len(ops.AsBytes(in))
	memory, err := b.Alloc(inBytes + len(ops.AsBytes(want)))
	if err != nil {
		return err
	}
	defer b.Free(memory)
	out := memory.View(inBytes, ops.I32, len(want))
	b.Upload(memory, ops.AsBytes(in))
	b.Zero(out)
	b.launch(kernel{name: p.entry, grid: grid{1}, shared: p.shared}, out, memory)
	got := make([]int32, len(want))
	if err := b.Download(ops.AsBytes(got), out); err != nil {
		return err
	}
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("word %d of %d is %#08x, not %#08x", i, len(want), uint32(got[i]), uint32(want[i]))
		}
	}
	return nil
}

func randomWords(random *rand.Rand, n int) []int32 {
	words := make([]int32, n)
	for i := range words {
		words[i] = int32(random.Uint32())
	}
	return words
}

func floatWord(x float32) int32 { return int32(math.Float32bits(x)) }

func pairWord(low, high uint16) int32 { return int32(uint32(low) | uint32(high)<<16) }

// scrambled is the order in which the probes' lanes pick their sources.
func scrambled(lane int) int { return (7*lane + 3) % warpSize }

func packWords(random *rand.Rand) (in, want []int32) {
	// Ties in both directions, an overflow and an infinity, then ordinary numbers.
	values := []float32{1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x1p-8, -1 - 0x3p-8, math.MaxFloat32, float32(math.Inf(-1))}
	for len(values) < 2*warpSize {
		values = append(values, float32(random.NormFloat64()))
	}
	for pair := range slices.Chunk(values, 2) {
		in = append(in, floatWord(pair[0]), floatWord(pair[1]))
		want = append(want, pairWord(bf16.From(pair[0]), bf16.From(pair[1])))
	}
	return in, want
}

func sameWords(random *rand.Rand) (in, want []int32) {
	in = randomWords(random, (4+2)*warpSize)
	return in, in
}

func shuffleWords(random *rand.Rand) (in, want []int32) {
	in = randomWords(random, warpSize)
	var votes int32
	for l, word := range in {
		if uint32(word)%3 == 0 {
			votes |= 1 << l
		}
	}
	for l := range warpSize {
		neighbour := func(other int) int32 {
			if other < 0 || other >= warpSize {
				return in[l]
			}
			return in[other]
		}
		want = append(want, in[scrambled(l)], in[l^5], neighbour(l-3), neighbour(l+3), votes)
	}
	return in, want
}

func reversedWords(random *rand.Rand) (in, want []int32) {
	in = randomWords(random, warpSize)
	want = slices.Clone(in)
	slices.Reverse(want)
	return in, want
}

func copyWords(random *rand.Rand) (in, want []int32) {
	const rowBytes = 16
	in = randomWords(random, 2*warpSize*rowBytes/4)
	want = slices.Clone(in)
	for l := range warpSize {
		clear(ops.AsBytes(want)[(warpSize+l)*rowBytes:][l%17 : rowBytes])
	}
	return in, want
}

func matrixWords(transposed bool) func(*rand.Rand) (in, want []int32) {
	return func(random *rand.Rand) (in, want []int32) {
		in = randomWords(random, 4*warpSize)
		element := func(matrix, row, column int) uint16 {
			if transposed {
				row, column = column, row
			}
			return uint16(in[4*scrambled(8*matrix+row)+column/2] >> (16 * (column % 2)))
		}
		for l := range warpSize {
			g, t := l/4, l%4
			for r := range 4 {
				want = append(want, pairWord(element(r, g, 2*t), element(r, g, 2*t+1)))
			}
		}
		return in, want
	}
}

// mmaWords multiplies small integers, so that no rounding hides or mimics a wrong layout.
func mmaWords(random *rand.Rand) (in, want []int32) {
	matrix := func() (m [16][16]float32) {
		for i := range 16 * 16 {
			m[i/16][i%16] = float32(random.IntN(31) - 15)
		}
		return m
	}
	a, b, c := matrix(), matrix(), matrix() // [row][k], [column][k] and [row][column]
	pair := func(row [16]float32, k int) int32 { return pairWord(bf16.From(row[k]), bf16.From(row[k+1])) }
	for l := range warpSize {
		g, t := l/4, l%4
		for r := range 4 {
			in = append(in, pair(a[g+8*(r%2)], 2*t+8*(r/2)))
		}
		in = append(in, pair(b[g], 2*t), pair(b[g], 2*t+8))
		for r := range 4 {
			row, column := g+8*(r/2), 2*t+r%2
			sum := c[row][column]
			in = append(in, floatWord(sum))
			for k := range 16 {
				sum += a[row][k] * b[column][k]
			}
			want = append(want, floatWord(sum))
		}
	}
	return in, want
}
