#include "textflag.h"

#define FLUSH_TO_ZERO 0x8000
#define DENORMALS_ARE_ZERO 0x40

// func flushDenormals() (mode uint32)
TEXT ·flushDenormals(SB), NOSPLIT, $8-4
	STMXCSR flushing-8(SP)
	MOVL flushing-8(SP), AX
	MOVL AX, mode+0(FP)
	ORL $(FLUSH_TO_ZERO|DENORMALS_ARE_ZERO), flushing-8(SP)
	LDMXCSR flushing-8(SP)
	RET

// func restoreDenormals(mode uint32)
TEXT ·restoreDenormals(SB), NOSPLIT, $0-4
	LDMXCSR mode+0(FP)
	RET

// func prefetch(first *float32, rows, stride, width int)
TEXT ·prefetch(SB), NOSPLIT, $0-32
	MOVQ first+0(FP), SI
	MOVQ rows+8(FP), CX
	MOVQ width+24(FP), DX

row:
	XORQ AX, AX

line:
	PREFETCHT0 (SI)(AX*1)
	ADDQ $64, AX
	CMPQ AX, DX
	JLT line
	ADDQ stride+16(FP), SI
	DECQ CX
	JNE row
	RET

// func pause()
TEXT ·pause(SB), NOSPLIT, $0-0
	PAUSE
	RET
