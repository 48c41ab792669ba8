// Package bf16 converts between float32 and bfloat16, its upper 16 bits.
package bf16

import "math"

// From rounds x to the nearest bfloat16, ties to even. NaN stays NaN.
func From(x float32) uint16 {
	bits := math.Float32bits(x)
	if bits&0x7fffffff > 0x7f800000 {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float widens a bfloat16, exactly.
func Float(b uint16) float32 { return math.Float32frombits(uint32(b) << 16) }

// Round returns the float32 nearest to x that bfloat16 can hold.
func Round(x float32) float32 { return Float(From(x)) }
