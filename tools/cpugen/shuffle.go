package main

import "fmt"

// The shuffles are bound by memory, so they use 256-bit vectors at every width.

func ymm(number int) vec { return vec{number, 8} }

// loadHalves fills a register from two places.
func (a *assembler) loadHalves(low, high string, to vec) {
	a.op("VMOVUPS", low, to.narrowed(4))
	a.op("VINSERTF128", 1, high, to, to)
}

// transpose turns eight rows into columns, four at a time.
func (a *assembler) transpose() {
	a.begin("transpose", "(dst, src *float32, dstStride, srcStride, cols int)", 40)
	a.op("MOVQ", "dst+0(FP)", "DI")
	a.op("MOVQ", "src+8(FP)", "SI")
	a.op("MOVQ", "dstStride+16(FP)", "R8")
	a.op("MOVQ", "srcStride+24(FP)", "R9")
	a.op("MOVQ", "cols+32(FP)", "CX")
	a.op("SHLQ", 2, "R8")
	a.op("SHLQ", 2, "R9")
	a.op("LEAQ", "(R9)(R9*2)", "R10")
	a.op("LEAQ", "(SI)(R9*4)", "BX")
	a.label("loop")
	for row, index := range []string{"", "(R9*1)", "(R9*2)", "(R10*1)"} {
		a.loadHalves("0(SI)"+index, "0(BX)"+index, ymm(row))
	}
	for i := range 2 {
		a.op("VUNPCKLPS", ymm(2*i+1), ymm(2*i), ymm(4+i))
		a.op("VUNPCKHPS", ymm(2*i+1), ymm(2*i), ymm(6+i))
	}
	for col := range 4 {
		pair := 4 + col&2
		a.op("VSHUFPS", []int{0x44, 0xee}[col%2], ymm(pair+1), ymm(pair), ymm(0))
		a.op("VMOVUPS", ymm(0), "0(DI)")
		a.op("ADDQ", "R8", "DI")
	}
	a.op("ADDQ", 16, "SI")
	a.op("ADDQ", 16, "BX")
	a.op("SUBQ", 4, "CX")
	a.op("JGT", "loop")
	a.end()
}

// flip transposes a square of bfloat16 pairs. Each 2x2 piece is one quadword:
// the quadwords are transposed, four by four, and so is the inside of each.
func (a *assembler) flip() {
	side := a.lanes // in quadwords
	a.begin("flip", "(dst, src, ahead *byte)", 24)
	a.op("MOVQ", "dst+0(FP)", "DI")
	a.op("MOVQ", "src+8(FP)", "SI")
	a.op("MOVQ", "ahead+16(FP)", "BX")
	a.op("VMOVUPS", "swapMiddleWords<>+0(SB)", ymm(3))
	a.op("MOVQ", side/4, "CX")
	a.label("loop")
	for line := range side / 2 {
		a.op("PREFETCHT0", at(64*line, "BX"))
	}
	for col := 0; col < side; col += 2 {
		for row := range 2 {
			a.loadHalves(at(8*(row*side+col), "SI"), at(8*((row+2)*side+col), "SI"), ymm(row))
		}
		for i, half := range []string{"L", "H"} {
			a.op(fmt.Sprintf("VUNPCK%sPD", half), ymm(1), ymm(0), ymm(2))
			a.op("VPSHUFB", ymm(3), ymm(2), ymm(2))
			a.op("VMOVUPS", ymm(2), at(8*side*(col+i), "DI"))
		}
	}
	a.op("ADDQ", 32*side, "SI")
	a.op("ADDQ", 32*side, "BX")
	a.op("ADDQ", 32, "DI")
	a.op("DECQ", "CX")
	a.op("JNE", "loop")
	a.end()
}
