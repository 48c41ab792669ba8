// Package gguf writes version 3 of llama.cpp's file format, as far as an adapter needs it.
package gguf

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"hone/internal/safetensors"
)

const (
	version   = 3
	alignment = 32 // of the data, and of each tensor in it

	valueFloat32 = 6
	valueString  = 8
	tensorF32    = 0
)

var little = binary.LittleEndian

// Write writes metadata, whose values are strings or float32, and tensors, each in order of name.
func Write(w io.Writer, metadata map[string]any, tensors map[string]safetensors.Floats) error {
	b := little.AppendUint32([]byte("GGUF"), version)
	b = little.AppendUint64(little.AppendUint64(b, uint64(len(tensors))), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		b = appendString(b, key)
		switch value := metadata[key].(type) {
		case string:
			b = appendString(little.AppendUint32(b, valueString), value)
		case float32:
			b = little.AppendUint32(little.AppendUint32(b, valueFloat32), math.Float32bits(value))
		default:
			return fmt.Errorf("gguf: the key %s has a value of type %T", key, value)
		}
	}
	names, offset := slices.Sorted(maps.Keys(tensors)), 0
	for _, name := range names {
		t := tensors[name]
		b = little.AppendUint32(appendString(b, name), uint32(len(t.Shape)))
		for _, n := range slices.Backward(t.Shape) { // the fastest axis comes first
			b = little.AppendUint64(b, uint64(n))
		}
		b = little.AppendUint64(little.AppendUint32(b, tensorF32), uint64(offset))
		offset += 4*len(t.Data) + padding(4*len(t.Data))
	}
	err := writePadded(w, b)
	for _, name := range names {
		if err == nil {
			b = safetensors.F32.Append(b[:0], tensors[name].Data)
			err = writePadded(w, b)
		}
	}
	return err
}

func appendString(b []byte, text string) []byte {
	return append(little.AppendUint64(b, uint64(len(text))), text...)
}

func padding(size int) int { return -size & (alignment - 1) }

func writePadded(w io.Writer, b []byte) error {
	_, err := w.Write(append(b, make([]byte, padding(len(b)))...))
	return err
}
