package driver

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/kernels/ops"
)

// The emulator reads no more of the PTX than this.
const plantedPTX = "// Code generated from planted.cu\n.entry reverse()\n.maxntid 128, 1, 1\n{\n}\n"

const (
	plantedThreads = 128
	plantedBytes   = 16 * plantedThreads
)

var plantedEmulator = sync.OnceValues(func() (string, error) { return emulator.BuildFrom("testdata") })

// rig is an emulated device with planted.cu and its operands.
type rig struct {
	*Stream
	reverse *Kernel
	out, in uint64
}

// openPlanted opens an emulator that was built from test data, until the test ends.
func openPlanted(t *testing.T, build func() (string, error)) *Stream {
	t.Helper()
	path, err := build()
	if errors.Is(err, emulator.ErrUnavailable) {
		fixture.SkipForTool(t, err)
	}
	require.NoError(t, err)
	t.Setenv(emulator.DriverVariable, path)
	library, err := Load(path)
	require.NoError(t, err)
	_, err = library.Init()
	require.NoError(t, err)
	device, err := library.Device(0)
	require.NoError(t, err)
	stream, err := device.Open()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, stream.Close()) })
	return stream
}

func newRig(t *testing.T, seed int) rig {
	t.Helper()
	emulator.SetSeed(t, seed)
	r := rig{Stream: openPlanted(t, plantedEmulator)}
	kernels, err := r.LoadModule(plantedPTX, []string{"reverse"})
	require.NoError(t, err)
	r.reverse = kernels[0]
	r.out, err = r.Alloc(plantedBytes)
	require.NoError(t, err)
	r.in, err = r.Alloc(plantedBytes)
	require.NoError(t, err)
	return r
}

func (r rig) launchWith(fault int) Launch {
	arguments := &[3]uint64{r.out, r.in, uint64(fault)}
	return Launch{
		Grid: [3]int{8, 1, 1}, Threads: plantedThreads, Shared: plantedBytes + 16,
		Arguments: unsafe.Slice((*byte)(unsafe.Pointer(arguments)), 24), Offsets: []int{0, 8, 16},
	}
}

var errWrong = errors.New("wrong result")

// run returns the emulator's complaint, or errWrong.
func (r rig) run(l Launch) error {
	in, want, got := make([]float32, 4*plantedThreads), make([]float32, 4*plantedThreads), make([]float32, 4*plantedThreads)
	for i := range in {
		in[i] = float32(i + 1)
		want[4*(plantedThreads-1-i/4)+i%4] = in[i]
	}
	r.Upload(r.in, ops.AsBytes(in))
	r.Launch(r.reverse, l)
	if err := r.Download(ops.AsBytes(got), r.out); err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return errWrong
	}
	return nil
}

// In the order of planted.cu. A fault shows as one of the symptoms between the bars.
var plantedFaults = []struct{ name, symptoms string }{
	{"none", ""},
	{"no barrier before reading", "wrong result"},
	{"no barrier before overwriting", "wrong result"},
	{"no __syncwarp", "wrong result"},
	{"no wait for cp.async", "wrong result"},
	{"a wait that is one group short", "wrong result"},
	{"unset static shared memory", "wrong result"},
	{"unset dynamic shared memory", "wrong result"},
	{"blocks race", "wrong result"},
	{"a write past the end", "out-of-bounds"},
	{"a write before the start", "out-of-bounds"},
	{"a read past the end", "out-of-bounds|wrong result"},
	{"a write past shared memory", "out-of-bounds"},
	{"a misaligned load", "misaligned access"},
	{"a misaligned store", "misaligned access"},
	{"a misaligned cp.async", "misaligned address in cp.async"},
	{"a misaligned ldmatrix", "misaligned address in ldmatrix"},
	{"ldmatrix from global memory", "out of bounds of shared memory"},
	{"a shuffle without a lane", "partial warp"},
	{"lanes at different operations", "deadlock"},
	{"warps at different barriers", "deadlock"},
}

func TestEmulatorCatchesPlantedFaults(t *testing.T) {
	const seeds = 4 // enough to put each operand's guard page on either side
	for fault, planted := range plantedFaults {
		t.Run(planted.name, func(t *testing.T) {
			caught := 0
			for seed := range seeds {
				r := newRig(t, seed)
				err := r.run(r.launchWith(fault))
				require.NoError(t, r.Close())
				if err != nil {
					caught++
					require.NotEmpty(t, planted.symptoms, "the correct kernel fails: %v", err)
					assert.Regexp(t, planted.symptoms, err.Error())
					assert.True(t, err == errWrong || strings.Contains(err.Error(), "kernel reverse"), "%v", err)
				}
			}
			switch planted.name {
			case "none":
			case "blocks race": // the faulty order is only likely
				assert.Positive(t, caught)
			default:
				assert.Equal(t, seeds, caught)
			}
		})
	}
}

func TestEmulatorKeepsLaunchLimits(t *testing.T) {
	for name, spoil := range map[string]func(*Launch){
		"an empty grid":          func(l *Launch) { l.Grid[1] = 0 },
		"a grid too deep":        func(l *Launch) { l.Grid[2] = 65536 },
		"past the launch bounds": func(l *Launch) { l.Threads = 160 },
		"100 KiB shared":         func(l *Launch) { l.Shared = 100 << 10 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			l := r.launchWith(0)
			spoil(&l)
			assert.ErrorContains(t, r.run(l), "launch kernel reverse")
		})
	}
}

func TestSharedMemoryAbove48KiBIsOptedInTo(t *testing.T) {
	r := newRig(t, 0)
	l := r.launchWith(0)
	l.Shared = 99 << 10
	require.NoError(t, r.run(l))

	r = newRig(t, 0)
	r.reverse.allowed = l.Shared // as if the opt-in were forgotten
	assert.ErrorContains(t, r.run(l), "opted in")
}

func TestEmulatorLeavesGoItsOwnFaults(t *testing.T) {
	r := newRig(t, 0)
	require.NoError(t, r.run(r.launchWith(0)))
	var absent *rig
	assert.Panics(t, func() { r.out = absent.out })
}
