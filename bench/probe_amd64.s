#include "textflag.h"

// Twelve sums that do not wait for one another fill two pipes with a latency of up to six cycles.
#define EACH(op, a, b, c, d, e, f, g, h, i, j, k, l) op(a); op(b); op(c); op(d); op(e); op(f); op(g); op(h); op(i); op(j); op(k); op(l)
#define CLEAR(r) VXORPS r, r, r
#define ADD(r) VADDSS r, X0, X0
#define FMA256(r) VFMADD231PS Y0, Y1, r
#define FMA512(r) VFMADD231PS Z0, Z1, r

// DOT512 is VDPBF16PS Z1, Z0, Zn, which Go's assembler lacks.
#define DOT512(n) BYTE $0x62; BYTE $(0xf2-((n&8)<<4)); BYTE $0x7e; BYTE $0x48; BYTE $0x52; BYTE $(0xc1+((n&7)<<3))

// func fma256(rounds int, ones uint32) float32
TEXT ·fma256(SB), NOSPLIT, $0-20
	MOVQ rounds+0(FP), CX
	MOVL ones+8(FP), AX
	VMOVD AX, X0
	VBROADCASTSS X0, Y0
	VMOVAPS Y0, Y1
	EACH(CLEAR, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13)

loop:
	EACH(FMA256, Y2, Y3, Y4, Y5, Y6, Y7, Y8, Y9, Y10, Y11, Y12, Y13)
	DECQ CX
	JNZ  loop
	CLEAR(X0)
	EACH(ADD, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13)
	VZEROUPPER
	MOVSS X0, ret+16(FP)
	RET

// func fma512(rounds int, ones uint32) float32
TEXT ·fma512(SB), NOSPLIT, $0-20
	MOVQ rounds+0(FP), CX
	MOVL ones+8(FP), AX
	VMOVD AX, X0
	VBROADCASTSS X0, Z0
	VMOVAPS Z0, Z1
	EACH(CLEAR, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13)

loop:
	EACH(FMA512, Z2, Z3, Z4, Z5, Z6, Z7, Z8, Z9, Z10, Z11, Z12, Z13)
	DECQ CX
	JNZ  loop
	CLEAR(X0)
	EACH(ADD, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13)
	VZEROUPPER
	MOVSS X0, ret+16(FP)
	RET

// func dot512(rounds int, ones uint32) float32
TEXT ·dot512(SB), NOSPLIT, $0-20
	MOVQ rounds+0(FP), CX
	MOVL ones+8(FP), AX
	VMOVD AX, X0
	VBROADCASTSS X0, Z0
	VMOVAPS Z0, Z1
	EACH(CLEAR, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13)

loop:
	EACH(DOT512, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13)
	DECQ CX
	JNZ  loop
	CLEAR(X0)
	EACH(ADD, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13)
	VZEROUPPER
	MOVSS X0, ret+16(FP)
	RET

#define LINE(at, r) VORPS (at), r, r; VORPS 32(at), r, r

// func read256(data *byte, rounds, apart, step int)
TEXT ·read256(SB), NOSPLIT, $0-32
	MOVQ data+0(FP), AX
	MOVQ rounds+8(FP), CX
	MOVQ apart+16(FP), DX
	MOVQ step+24(FP), R8
	LEAQ (AX)(DX*1), BX
	LEAQ (BX)(DX*1), SI
	LEAQ (SI)(DX*1), DI

loop:
	LINE(AX, Y0)
	LINE(BX, Y1)
	LINE(SI, Y2)
	LINE(DI, Y3)
	ADDQ R8, AX
	ADDQ R8, BX
	ADDQ R8, SI
	ADDQ R8, DI
	DECQ CX
	JNZ  loop
	VZEROUPPER
	RET
