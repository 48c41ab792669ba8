package main

// outer emits the update of a matrix by a product of depth one, for which a
// strip would spend most of its time in setting up its tiles.
func (a *assembler) outer() {
	const vectors = 4
	beta, element, bytes := a.vec(vectors), a.vec(vectors+1), 4*a.lanes*vectors
	a.begin("outer", "(c *float32, x, y []float32, beta float32)", 60)
	a.op("MOVQ", "c+0(FP)", "DI")
	a.op("MOVQ", "x_base+8(FP)", "AX")
	a.op("MOVQ", "x_len+16(FP)", "CX")
	a.op("MOVQ", "y_len+40(FP)", "BX")
	a.op("IMULQ", "CX", "BX")
	a.op("LEAQ", "(DI)(BX*4)", "BX")
	a.op("VBROADCASTSS", "beta+56(FP)", beta)
	a.label("row")
	a.op("VBROADCASTSS", "0(AX)", element)
	a.op("MOVQ", "y_base+32(FP)", "SI")
	a.op("MOVQ", "y_len+40(FP)", "DX")
	a.label("loop")
	for v := range vectors {
		a.op("VMULPS", at(4*a.lanes*v, "DI"), beta, a.vec(v))
		a.op("VFMADD231PS", at(4*a.lanes*v, "SI"), element, a.vec(v))
		a.op("VMOVUPS", a.vec(v), at(4*a.lanes*v, "DI"))
	}
	// Half a matrix is about what memory delivers meanwhile.
	for line := range bytes / 128 {
		a.op("PREFETCHT1", at(64*line, "BX"))
	}
	a.op("ADDQ", bytes/2, "BX")
	a.op("ADDQ", bytes, "DI")
	a.op("ADDQ", bytes, "SI")
	a.op("SUBQ", a.lanes*vectors, "DX")
	a.op("JGT", "loop")
	a.op("ADDQ", 4, "AX")
	a.op("DECQ", "CX")
	a.op("JNE", "row")
	a.end()
}
