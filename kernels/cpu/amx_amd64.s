#include "textflag.h"

// Go's assembler lacks the tile instructions. A test has objdump read each line of bytes as its comment.
// The index register of a tile's address is its stride.

#define B_ROW 128     // a pair from each of a panel's 32 columns
#define B_SQUARE 2048 // 16 such rows
#define A_SQUARE 64   // as many pairs, along a row of A

// func multiplyAMX(job amxJob)
TEXT ·multiplyAMX(SB), NOSPLIT, $0-160
	LEAQ job_config+0(FP), AX
	BYTE $0xc4; BYTE $0xe2; BYTE $0x78; BYTE $0x49; BYTE $0x00 // ldtilecfg (%rax)
	MOVQ job_aRow+88(FP), DX
	MOVQ $B_ROW, R8
	MOVQ job_cRow+96(FP), R9
	MOVQ job_ahead+144(FP), R14

strip:
	// SI and DI point at the upper and lower tiles of A, BX and CX at the left and right
	// tiles of B, and R10 to R13 at the four of C.
	MOVQ  job_a+64(FP), SI
	MOVQ  job_lower+112(FP), DI
	IMULQ DX, DI
	ADDQ  SI, DI
	MOVQ  job_c+80(FP), R10
	MOVQ  job_lower+112(FP), R12
	IMULQ R9, R12
	ADDQ  R10, R12
	MOVQ  job_b+72(FP), BX
	MOVQ  job_right+104(FP), AX
	LEAQ  (BX)(AX*1), CX
	LEAQ  (R10)(AX*1), R11
	LEAQ  (R12)(AX*1), R13
	MOVQ  job_squares+128(FP), R15
	CMPB  job_add+136(FP), $0
	JEQ   zero
	BYTE $0xc4; BYTE $0x82; BYTE $0x7b; BYTE $0x4b; BYTE $0x04; BYTE $0x0a // tileloadd (%r10,%r9,1),%tmm0
	BYTE $0xc4; BYTE $0x82; BYTE $0x7b; BYTE $0x4b; BYTE $0x0c; BYTE $0x0b // tileloadd (%r11,%r9,1),%tmm1
	BYTE $0xc4; BYTE $0x82; BYTE $0x7b; BYTE $0x4b; BYTE $0x14; BYTE $0x0c // tileloadd (%r12,%r9,1),%tmm2
	BYTE $0xc4; BYTE $0x82; BYTE $0x7b; BYTE $0x4b; BYTE $0x5c; BYTE $0x0d; BYTE $0x00 // tileloadd 0x0(%r13,%r9,1),%tmm3
	JMP   square

zero:
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x49; BYTE $0xc0 // tilezero %tmm0
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x49; BYTE $0xc8 // tilezero %tmm1
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x49; BYTE $0xd0 // tilezero %tmm2
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x49; BYTE $0xd8 // tilezero %tmm3

square:
	// A is loaded with the hint that it streams, so that B stays in the first-level cache.
	BYTE $0xc4; BYTE $0xe2; BYTE $0x79; BYTE $0x4b; BYTE $0x24; BYTE $0x16 // tileloaddt1 (%rsi,%rdx,1),%tmm4
	BYTE $0xc4; BYTE $0xa2; BYTE $0x7b; BYTE $0x4b; BYTE $0x34; BYTE $0x03 // tileloadd (%rbx,%r8,1),%tmm6
	BYTE $0xc4; BYTE $0xe2; BYTE $0x4a; BYTE $0x5c; BYTE $0xc4 // tdpbf16ps %tmm6,%tmm4,%tmm0
	BYTE $0xc4; BYTE $0xa2; BYTE $0x7b; BYTE $0x4b; BYTE $0x3c; BYTE $0x01 // tileloadd (%rcx,%r8,1),%tmm7
	BYTE $0xc4; BYTE $0xe2; BYTE $0x42; BYTE $0x5c; BYTE $0xcc // tdpbf16ps %tmm7,%tmm4,%tmm1
	BYTE $0xc4; BYTE $0xe2; BYTE $0x79; BYTE $0x4b; BYTE $0x2c; BYTE $0x17 // tileloaddt1 (%rdi,%rdx,1),%tmm5
	BYTE $0xc4; BYTE $0xe2; BYTE $0x4a; BYTE $0x5c; BYTE $0xd5 // tdpbf16ps %tmm6,%tmm5,%tmm2
	BYTE $0xc4; BYTE $0xe2; BYTE $0x42; BYTE $0x5c; BYTE $0xdd // tdpbf16ps %tmm7,%tmm5,%tmm3
	MOVQ  job_aheadLines+152(FP), AX
	TESTQ AX, AX
	JEQ   advance

line:
	PREFETCHT1 (R14)
	ADDQ       $64, R14
	DECQ       AX
	JNE        line

advance:
	ADDQ $A_SQUARE, SI
	ADDQ $A_SQUARE, DI
	ADDQ $B_SQUARE, BX
	ADDQ $B_SQUARE, CX
	DECQ R15
	JNE  square
	BYTE $0xc4; BYTE $0x82; BYTE $0x7a; BYTE $0x4b; BYTE $0x04; BYTE $0x0a // tilestored %tmm0,(%r10,%r9,1)
	BYTE $0xc4; BYTE $0x82; BYTE $0x7a; BYTE $0x4b; BYTE $0x0c; BYTE $0x0b // tilestored %tmm1,(%r11,%r9,1)
	BYTE $0xc4; BYTE $0x82; BYTE $0x7a; BYTE $0x4b; BYTE $0x14; BYTE $0x0c // tilestored %tmm2,(%r12,%r9,1)
	BYTE $0xc4; BYTE $0x82; BYTE $0x7a; BYTE $0x4b; BYTE $0x5c; BYTE $0x0d; BYTE $0x00 // tilestored %tmm3,0x0(%r13,%r9,1)
	DECQ job_strips+120(FP)
	JEQ  done

	// The next strip is 32 rows down.
	IMUL3Q $32, DX, AX
	ADDQ   AX, job_a+64(FP)
	IMUL3Q $32, R9, AX
	ADDQ   AX, job_c+80(FP)
	JMP    strip

done:
	BYTE $0xc4; BYTE $0xe2; BYTE $0x78; BYTE $0x49; BYTE $0xc0 // tilerelease
	RET
