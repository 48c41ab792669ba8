#include "textflag.h"

// Go's assembler lacks the tile instructions. A test has objdump read each line of bytes as its comment.

// func dotTiles(config *amx.Config, times int, ones *uint16, sums *[4]tileOfSums)
TEXT ·dotTiles(SB), NOSPLIT, $0-32
	MOVQ config+0(FP), AX
	MOVQ times+8(FP), CX
	MOVQ ones+16(FP), SI
	MOVQ sums+24(FP), DI
	MOVQ $64, DX

	// Configuring also clears the sums. Four that do not wait for one another hide the latency.
	BYTE $0xc4; BYTE $0xe2; BYTE $0x78; BYTE $0x49; BYTE $0x00 // ldtilecfg (%rax)
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x4b; BYTE $0x24; BYTE $0x16 // tileloadd (%rsi,%rdx,1),%tmm4
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x4b; BYTE $0x2c; BYTE $0x16 // tileloadd (%rsi,%rdx,1),%tmm5
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x4b; BYTE $0x34; BYTE $0x16 // tileloadd (%rsi,%rdx,1),%tmm6
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x4b; BYTE $0x3c; BYTE $0x16 // tileloadd (%rsi,%rdx,1),%tmm7

loop:
	BYTE $0xc4; BYTE $0xe2; BYTE $0x4a; BYTE $0x5c; BYTE $0xc4 // tdpbf16ps %tmm6,%tmm4,%tmm0
	BYTE $0xc4; BYTE $0xe2; BYTE $0x42; BYTE $0x5c; BYTE $0xcc // tdpbf16ps %tmm7,%tmm4,%tmm1
	BYTE $0xc4; BYTE $0xe2; BYTE $0x4a; BYTE $0x5c; BYTE $0xd5 // tdpbf16ps %tmm6,%tmm5,%tmm2
	BYTE $0xc4; BYTE $0xe2; BYTE $0x42; BYTE $0x5c; BYTE $0xdd // tdpbf16ps %tmm7,%tmm5,%tmm3
	DECQ CX
	JNZ  loop
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7a; BYTE $0x4b; BYTE $0x04; BYTE $0x17 // tilestored %tmm0,(%rdi,%rdx,1)
	ADDQ $1024, DI
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7a; BYTE $0x4b; BYTE $0x0c; BYTE $0x17 // tilestored %tmm1,(%rdi,%rdx,1)
	ADDQ $1024, DI
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7a; BYTE $0x4b; BYTE $0x14; BYTE $0x17 // tilestored %tmm2,(%rdi,%rdx,1)
	ADDQ $1024, DI
	BYTE $0xc4; BYTE $0xe2; BYTE $0x7a; BYTE $0x4b; BYTE $0x1c; BYTE $0x17 // tilestored %tmm3,(%rdi,%rdx,1)
	BYTE $0xc4; BYTE $0xe2; BYTE $0x78; BYTE $0x49; BYTE $0xc0 // tilerelease
	RET
