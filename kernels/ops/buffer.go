package ops

import (
	"fmt"
	"unsafe"
)

// Type is the type of a buffer's elements.
type Type uint8

// The element types. Byte is raw memory, to be cut up with View.
const (
	Byte Type = iota
	BF16
	F32
	I32
)

// Size returns the bytes in one element.
func (t Type) Size() int { return [...]int{Byte: 1, BF16: 2, F32: 4, I32: 4}[t] }

func (t Type) String() string {
	return [...]string{Byte: "byte", BF16: "bf16", F32: "f32", I32: "i32"}[t]
}

// Alignment is the alignment in bytes of every allocation. Callers keep it for
// weights, activations and pools; float32 parameters and their gradients are
// slices of one vector, and are aligned only to an element.
const Alignment = 256

// Block is one allocation. Only the back end that made it looks inside.
type Block struct {
	Host []byte // in host memory, or
	Addr uint64 // in a device's address space
}

// Buffer is a typed range of a block. Matrices are row-major and dense.
// The zero Buffer stands for an optional operand that is absent.
type Buffer struct {
	Block  *Block
	Offset int // in bytes
	Len    int // in elements
	Type   Type
}

// Present reports whether b is a buffer, not an absent operand.
func (b Buffer) Present() bool { return b.Block != nil }

// Bytes returns the size of b.
func (b Buffer) Bytes() int { return b.Len * b.Type.Size() }

// Slice returns n elements of b, from element start.
func (b Buffer) Slice(start, n int) Buffer { return b.View(start*b.Type.Size(), b.Type, n) }

// View returns n elements of type t, from offset bytes into b.
func (b Buffer) View(offset int, t Type, n int) Buffer {
	if offset < 0 || n < 0 || offset+n*t.Size() > b.Bytes() {
		panic(fmt.Sprintf("kernels: %d %v at byte %d lie outside a buffer of %d bytes", n, t, offset, b.Bytes()))
	}
	return Buffer{Block: b.Block, Offset: b.Offset + offset, Len: n, Type: t}
}

// Element is a Go type that buffers hold; bfloat16 travels as uint16.
type Element interface {
	byte | uint16 | int32 | float32
}

// AsBytes returns the memory of s, for Upload and Download.
func AsBytes[T Element](s []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(element)))
}

// Host returns the memory of a buffer that lives on the host, or nil for an absent one.
func Host[T Element](b Buffer) []T {
	if b.Len == 0 {
		return nil
	}
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(&b.Block.Host[b.Offset])), b.Bytes()/int(unsafe.Sizeof(element)))
}
