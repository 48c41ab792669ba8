package driver

import (
	"bytes"
	"encoding/binary"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
)

// In the order of patterns.cu. The numbers are the bytes that a lane moves.
const (
	shared2 = iota
	shared4
	shared8
	shared16
	ldmatrixTwice
	copyHalfWarp
	read2
	read4Thrice
	read32
	write2
	write16
	oddLanesThenAll
	mmaFiveTimes
)

func TestEmulatorCountsKnownPatterns(t *testing.T) {
	const warps = 6 // three blocks of two
	type traffic = emulator.Traffic
	cost := func(actual, ideal int) emulator.Cost {
		return emulator.Cost{Actual: warps * actual, Ideal: warps * ideal}
	}
	moved := func(sectors, ideal, bytes, instructions int) emulator.Transfers {
		return emulator.Transfers{Sectors: cost(sectors, ideal), Bytes: warps * bytes, Instructions: warps * instructions, Distinct: bytes}
	}
	overlapping := func(transfers emulator.Transfers, distinct int) emulator.Transfers {
		transfers.Distinct = distinct
		return transfers
	}
	stream := openPlanted(t, func() (string, error) { return emulator.BuildCountingFrom("testdata/traffic") })
	kernels, err := stream.LoadModule("// Code generated from patterns.cu\n.entry pattern()\n{\n}\n", []string{"pattern"})
	require.NoError(t, err)
	global, err := stream.Alloc(8 << 10)
	require.NoError(t, err)

	for name, c := range map[string]struct {
		pattern, stride int
		want            traffic
	}{
		"a row of words":             {shared4, 1, traffic{Wavefronts: cost(2, 2)}},
		"every other word":           {shared4, 2, traffic{Wavefronts: cost(4, 2)}},
		"a column of words":          {shared4, 32, traffic{Wavefronts: cost(64, 2)}},
		"a padded column":            {shared4, 33, traffic{Wavefronts: cost(2, 2)}},
		"a broadcast":                {shared4, 0, traffic{Wavefronts: cost(2, 2)}},
		"halves of words":            {shared2, 1, traffic{Wavefronts: cost(1, 1)}},
		"a column of halves":         {shared2, 64, traffic{Wavefronts: cost(32, 1)}},
		"a row of pairs":             {shared8, 1, traffic{Wavefronts: cost(2, 2)}},
		"every other pair":           {shared8, 2, traffic{Wavefronts: cost(4, 2)}},
		"a row of packs":             {shared16, 1, traffic{Wavefronts: cost(4, 4)}},
		"a column of packs":          {shared16, 8, traffic{Wavefronts: cost(32, 4)}},
		"ldmatrix from plain rows":   {ldmatrixTwice, 8, traffic{Wavefronts: cost(64, 8)}},
		"ldmatrix from padded rows":  {ldmatrixTwice, 9, traffic{Wavefronts: cost(8, 8)}},
		"a dense copy":               {copyHalfWarp, 1, traffic{Wavefronts: cost(4, 4), Reads: moved(8, 8, 256, 1)}},
		"a strided copy":             {copyHalfWarp, 2, traffic{Wavefronts: cost(8, 4), Reads: moved(16, 8, 256, 1)}},
		"dense reads of bfloat16":    {read2, 1, traffic{Reads: moved(2, 2, 64, 1)}},
		"dense reads in a loop":      {read4Thrice, 1, traffic{Reads: moved(12, 12, 384, 3)}},
		"strided reads in a loop":    {read4Thrice, 8, traffic{Reads: overlapping(moved(96, 12, 384, 3), 4*(32+2*4))}},
		"one address for all":        {read4Thrice, 0, traffic{Reads: moved(3, 3, 12, 3)}},
		"packs too wide for a lane":  {read32, 1, traffic{Reads: moved(64, 32, 1024, 2)}},
		"strided writes of bfloat16": {write2, 16, traffic{Writes: moved(32, 2, 64, 1)}},
		"dense writes of packs":      {write16, 1, traffic{Writes: moved(16, 16, 512, 1)}},
		"lanes that part and meet":   {oddLanesThenAll, 1, traffic{Reads: overlapping(moved(8+16, 4+16, 128+512, 2), 512)}},
		"products":                   {mmaFiveTimes, 0, traffic{MMAs: warps * 5}},
	} {
		arguments := &[3]uint64{global, uint64(c.pattern), uint64(c.stride)}
		stream.Launch(kernels[0], Launch{
			Grid: [3]int{warps / 2, 1, 1}, Threads: 64, Shared: 8 << 10,
			Arguments: unsafe.Slice((*byte)(unsafe.Pointer(arguments)), 24), Offsets: []int{0, 8, 16},
		})
		require.NoError(t, stream.Download(make([]byte, 4), global), name)
		assert.Equal(t, map[string]traffic{"pattern": c.want}, emulator.TakeTraffic(t), name)
	}
}

func TestEmulatorCountsWhatLiesJustPastAStack(t *testing.T) {
	const threads = 64
	stream := openPlanted(t, func() (string, error) { return emulator.BuildCountingFrom("testdata/traffic") })
	kernels, err := stream.LoadModule("// Code generated from stack.cu\n.entry past_the_stack()\n{\n}\n", []string{"past_the_stack"})
	require.NoError(t, err)
	global, err := stream.Alloc(4 * threads)
	require.NoError(t, err)

	stream.Launch(kernels[0], Launch{
		Grid: [3]int{1, 1, 1}, Threads: threads, Arguments: binary.LittleEndian.AppendUint64(nil, global), Offsets: []int{0},
	})
	reports := make([]byte, 4*threads)
	require.NoError(t, stream.Download(reports, global))
	emulator.TakeTraffic(t) // so that no other test gets it
	assert.Equal(t, bytes.Repeat([]byte{1, 0, 0, 0}, threads), reports, "of two accesses, only the one past the stack is reported")
}
