package data

import (
	"errors"
	"fmt"
	"io"
)

// Limits of every file. docs/operations.md states them.
const (
	maxRowText  = 64 << 20
	maxValues   = 1 << 21 // in a row; each takes about 100 bytes of memory
	maxDepth    = 64
	maxColumns  = 1 << 14
	maxProblems = 10_000

	// Beyond freeUnpacking, a file may unpack only to a multiple of its size.
	freeUnpacking   = 128 << 20
	maxGzipRatio    = 250
	maxParquetRatio = 2000 // it stores a repeated system prompt only once
)

// tooLarge is the breach of a limit, as opposed to damage.
type tooLarge struct{ error }

var (
	errLongRow    = tooLarge{fmt.Errorf("the row is longer than the limit of %d MiB; split it, or look for a quote or bracket that does not close", maxRowText>>20)}
	errManyTitles = tooLarge{fmt.Errorf("the header has more than %d title rows above it, which is the limit; delete them", maxTitleRows)}
	errWideRow    = tooLarge{fmt.Errorf("the row has more than %d columns, which is the limit; leave out those that are not needed", maxColumns)}
)

// HeaderOverLimit reports whether err says that a table's header is too wide or too far down.
func HeaderOverLimit(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Problems[0].Message == errWideRow.Error() || e.Problems[0].Message == errManyTitles.Error())
}

func checkUnpacking(packed, unpacked, ratio int64, remedy string) error {
	if unpacked > max(freeUnpacking, ratio*packed) {
		return tooLarge{fmt.Errorf("the file unpacks to more than %d times its size, which is the limit; if that is meant, %s", ratio, remedy)}
	}
	return nil
}

// countedReader counts the bytes that pass.
type countedReader struct {
	io.Reader
	count int64
}

func (r *countedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count += int64(n)
	return n, err
}

// unpackedReader stops a gzip bomb.
type unpackedReader struct {
	countedReader
	packed *countedReader
}

func (r *unpackedReader) Read(p []byte) (int, error) {
	if err := checkUnpacking(r.packed.count, r.count, maxGzipRatio, "unpack it first"); err != nil {
		return 0, err
	}
	return r.countedReader.Read(p)
}
