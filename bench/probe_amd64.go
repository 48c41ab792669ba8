package bench

import (
	"golang.org/x/sys/cpu"

	"hone/kernels/cpu/amx"
)

// Each of these adds ones x ones to twelve vectors in each round, and returns the sum of their first lanes.
func fma256(rounds int, ones uint32) float32
func fma512(rounds int, ones uint32) float32
func dot512(rounds int, ones uint32) float32

// read256 reads four cache lines that lie apart, and moves them on by step, in each round.
//
//go:noescape
func read256(data *byte, rounds, apart, step int)

func arithmeticLoops(bf16 bool) []arithmeticLoop {
	const floatOne, bfloatOnes = 0x3f800000, 0x3f803f80
	var loops []arithmeticLoop
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		loops = append(loops, arithmeticLoop{"AVX2 float32", 8, 12, func(n int) float32 { return fma256(n, floatOne) }})
	}
	if cpu.X86.HasAVX512F {
		loops = append(loops, arithmeticLoop{"AVX-512 float32", 16, 12, func(n int) float32 { return fma512(n, floatOne) }})
	}
	if cpu.X86.HasAVX512BF16 && bf16 {
		loops = append(loops, arithmeticLoop{"AVX-512 bfloat16", 16, 24, func(n int) float32 { return dot512(n, bfloatOnes) }})
	}
	if bf16 && amx.Usable() {
		loops = append(loops, tileLoop())
	}
	return loops
}

func readLoops() []readLoop {
	if !cpu.X86.HasAVX2 {
		return []readLoop{plainRead}
	}
	return []readLoop{
		{"AVX2 loads in one stream", func(b []byte) { read256(&b[0], len(b)/(4*line), line, 4*line) }},
		{"AVX2 loads in four streams", func(b []byte) { read256(&b[0], len(b)/(4*line), len(b)/4, line) }},
	}
}
