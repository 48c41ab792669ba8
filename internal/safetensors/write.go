package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"hone/internal/atomicfile"
)

// Write atomically writes a file, calling fill for each tensor's bytes. Tensors
// go widest type first, so that each is aligned, and then by name: the same
// tensors always give the same file.
func Write(path string, tensors []Info, metadata map[string]string, fill func(Info, io.Writer) error) error {
	tensors = slices.SortedFunc(slices.Values(tensors), func(a, b Info) int {
		return cmp.Or(cmp.Compare(b.DType.width(), a.DType.width()), cmp.Compare(a.Name, b.Name))
	})
	return atomicfile.Write(path, func(w io.Writer) error {
		header, sizes, err := encodeHeader(tensors, metadata)
		if err != nil {
			return err
		}
		if _, err := w.Write(header); err != nil {
			return err
		}
		for i, t := range tensors {
			counted := &counter{Writer: w}
			if err := fill(t, counted); err != nil {
				return err
			}
			if counted.bytes != sizes[i] {
				return fmt.Errorf("tensor %q got %d bytes, but %s %v takes %d", t.Name, counted.bytes, t.DType, t.Shape, sizes[i])
			}
		}
		return nil
	})
}

// WriteFloats atomically writes tensors as F32.
func WriteFloats(path string, tensors map[string]Floats, metadata map[string]string) error {
	var infos []Info
	for name, t := range tensors {
		infos = append(infos, Info{name, F32, t.Shape})
	}
	var buffer []byte
	return Write(path, infos, metadata, func(t Info, w io.Writer) error {
		for part := range slices.Chunk(tensors[t.Name].Data, chunkElements) {
			buffer = F32.Append(buffer[:0], part)
			if _, err := w.Write(buffer); err != nil {
				return err
			}
		}
		return nil
	})
}

// encodeHeader returns all that precedes the data, and each tensor's size in bytes.
func encodeHeader(tensors []Info, metadata map[string]string) (header []byte, sizes []int64, err error) {
	entries := map[string]any{}
	if len(metadata) > 0 {
		entries[metadataKey] = metadata
	}
	var offset int64
	for _, t := range tensors {
		count, err := elements(t.Shape)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		case t.DType.width() == 0:
			return nil, nil, fmt.Errorf("tensor %q: unknown type %q", t.Name, t.DType)
		case t.Name == metadataKey || entries[t.Name] != nil:
			return nil, nil, fmt.Errorf("tensor %q: the name is taken", t.Name)
		}
		size := int64(count * t.DType.width())
		// A scalar's shape must be [], not null.
		entries[t.Name] = entry{t.DType, append([]int{}, t.Shape...), []int64{offset, offset + size}}
		sizes = append(sizes, size)
		offset += size
	}
	text, err := json.Marshal(entries)
	if err != nil {
		return nil, nil, err
	}
	text = append(text, bytes.Repeat([]byte(" "), -len(text)&7)...)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), sizes, nil
}

type counter struct {
	io.Writer
	bytes int64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	c.bytes += int64(n)
	return n, err
}
