package safetensors

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"hone/internal/bf16"
)

// DType is an element type, spelled as in the header.
type DType string

// The types that can be read. A file may hold others.
const (
	BF16 DType = "BF16"
	F16  DType = "F16"
	F32  DType = "F32"
)

// Readable reports whether tensors of this type can be read.
func (d DType) Readable() bool { return d == BF16 || d == F16 || d == F32 }

// width returns an element's bytes, or 0 for a packed or unknown type.
func (d DType) width() int {
	switch d {
	case "BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0":
		return 1
	case BF16, F16, "U16", "I16":
		return 2
	case F32, "U32", "I32":
		return 4
	case "F64", "U64", "I64", "C64":
		return 8
	}
	return 0
}

// decode fills dst from src, exactly.
func (d DType) decode(dst []float32, src []byte) {
	switch d {
	case BF16:
		for i := range dst {
			dst[i] = bf16.Float(binary.LittleEndian.Uint16(src[2*i:]))
		}
	case F16:
		for i := range dst {
			dst[i] = float16.Frombits(binary.LittleEndian.Uint16(src[2*i:])).Float32()
		}
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	}
}

// Append appends values to dst as a readable type, rounding to nearest even.
func (d DType) Append(dst []byte, values []float32) []byte {
	switch d {
	case BF16:
		for _, x := range values {
			dst = binary.LittleEndian.AppendUint16(dst, bf16.From(x))
		}
	case F16:
		for _, x := range values {
			dst = binary.LittleEndian.AppendUint16(dst, float16.Fromfloat32(x).Bits())
		}
	case F32:
		for _, x := range values {
			dst = binary.LittleEndian.AppendUint32(dst, math.Float32bits(x))
		}
	}
	return dst
}

// Finite reports whether data, whole elements of a readable type, is free of NaN and infinity.
func (d DType) Finite(data []byte) bool {
	// Adding one to an exponent carries into the sign's place only if all its bits
	// are set. That tests eight bytes at a time, which keeps up with the disk.
	var exponents, ones, signs uint64
	switch d {
	case BF16:
		exponents, ones, signs = 0x7f807f807f807f80, 0x0080008000800080, 0x8000800080008000
	case F16:
		exponents, ones, signs = 0x7c007c007c007c00, 0x0400040004000400, 0x8000800080008000
	case F32:
		exponents, ones, signs = 0x7f8000007f800000, 0x0080000000800000, 0x8000000080000000
	}
	var carries uint64
	for ; len(data) >= 8; data = data[8:] {
		carries |= binary.LittleEndian.Uint64(data)&exponents + ones
	}
	var tail [8]byte
	copy(tail[:], data)
	carries |= binary.LittleEndian.Uint64(tail[:])&exponents + ones
	return carries&signs == 0
}
