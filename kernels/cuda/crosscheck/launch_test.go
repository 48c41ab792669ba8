package crosscheck

import (
	"encoding/binary"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	"hone/kernels/cuda/driver"
	"hone/kernels/cuda/ptx"
)

// sum_squares of optimizer.cu deals its input out to the blocks, a pack for each thread in turn.
const (
	entry   = "sum_squares"
	blocks  = 3
	threads = 256
	pack    = 4
)

func TestAKernelGivesTheRightSumsThroughBoth(t *testing.T) {
	c := open(t)
	modules, err := ptx.Modules()
	require.NoError(t, err)
	found := slices.IndexFunc(modules, func(m ptx.Module) bool { return m.Name == "optimizer" })
	require.NotEqual(t, -1, found)
	text := modules[found].Text

	// Sums of such small integers are exact in float32, in any order. The last pack is partial.
	x, want := make([]float32, 10_007), make([]float32, blocks)
	for i := range x {
		x[i] = float32(i*i%23 - 11)
		want[i/(threads*pack)%blocks] += x[i] * x[i]
	}
	assert.Equal(t, want, sumThroughDriver(t, c.stream, text, x), "through package driver")
	assert.Equal(t, want, sumThroughCu(t, text, x), "through cu")
}

// unwritten returns sums that no launch gives, so that memory used before cannot pass for a result.
func unwritten() []float32 { return slices.Repeat([]float32{-1}, blocks) }

func sumThroughDriver(t *testing.T, stream *driver.Stream, text string, x []float32) []float32 {
	kernels, err := stream.LoadModule(text, []string{entry})
	require.NoError(t, err)

	sums := unwritten()
	out, in := upload(t, stream, sums), upload(t, stream, x)
	arguments, err := binary.Append(nil, binary.LittleEndian, []uint64{out, in, uint64(len(x))})
	require.NoError(t, err)
	stream.Launch(kernels[0], driver.Launch{Grid: [3]int{blocks, 1, 1}, Threads: threads, Arguments: arguments, Offsets: []int{0, 8, 16}})
	require.NoError(t, stream.Download(bytesOf(sums), out))
	return sums
}

func upload(t *testing.T, stream *driver.Stream, x []float32) uint64 {
	address, err := stream.Alloc(4 * len(x))
	require.NoError(t, err)
	stream.Upload(address, bytesOf(x))
	return address
}

func sumThroughCu(t *testing.T, text string, x []float32) []float32 {
	module, err := cu.LoadDataEx(text)
	require.NoError(t, err)
	defer func() { require.NoError(t, module.Unload()) }()
	kernel, err := module.Function(entry)
	require.NoError(t, err)
	stream, err := cu.MakeStream(cu.DefaultStream) // which waits for the blocking copies to arrive
	require.NoError(t, err)
	defer func() { require.NoError(t, stream.Destroy()) }()

	sums := unwritten()
	out, in, count := uploadThroughCu(t, sums), uploadThroughCu(t, x), int64(len(x))
	arguments := []unsafe.Pointer{unsafe.Pointer(&out), unsafe.Pointer(&in), unsafe.Pointer(&count)}
	require.NoError(t, kernel.Launch(blocks, 1, 1, threads, 1, 1, 0, stream, arguments))
	require.NoError(t, stream.Synchronize())
	require.NoError(t, cu.MemcpyDtoH(unsafe.Pointer(&sums[0]), out, 4*blocks))
	return sums
}

func uploadThroughCu(t *testing.T, x []float32) cu.DevicePtr {
	address, err := cu.MemAlloc(int64(4 * len(x)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cu.MemFree(address)) })
	require.NoError(t, cu.MemcpyHtoD(address, unsafe.Pointer(&x[0]), int64(4*len(x))))
	return address
}
