package driver

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The emulator reads pinned memory as late as it may, so a stage that is reused too early shows.
func TestCopiesSurviveTheReuseOfStages(t *testing.T) {
	r := newRig(t, 0)
	want := make([]byte, 3*stageBytes+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want) // never fails
	address, err := r.Alloc(len(want))
	require.NoError(t, err)
	var reused []byte
	for start, size := 0, 1; start < len(want); start, size = start+size, 3*size+1 {
		reused = append(reused[:0], want[start:min(start+size, len(want))]...)
		r.Upload(address+uint64(start), reused)
		clear(reused)
	}
	r.Zero(address+1001, 77)
	clear(want[1001:][:77])
	got := make([]byte, len(want))
	require.NoError(t, r.Download(got, address))
	assert.True(t, bytes.Equal(want, got))
}

func TestTheFirstFailureSticks(t *testing.T) {
	r := newRig(t, 0)
	first := errors.New("first")
	r.Fail(first)
	r.Fail(errors.New("second"))
	r.Upload(r.in, make([]byte, 2*stageBytes))
	assert.Equal(t, first, r.Sync())
	assert.Equal(t, first, r.run(r.launchWith(0)))
}

func TestFreeWaitsForQueuedWork(t *testing.T) {
	r := newRig(t, 0)
	before, _, err := r.Memory()
	require.NoError(t, err)
	r.Launch(r.reverse, r.launchWith(0))
	r.Free(r.in)
	require.NoError(t, r.Sync())
	after, _, err := r.Memory()
	require.NoError(t, err)
	assert.Equal(t, plantedBytes, after-before)

	r.Launch(r.reverse, r.launchWith(0))
	assert.ErrorContains(t, r.Sync(), "out-of-bounds", "a use after free")
}

func TestFreeingTwiceFails(t *testing.T) {
	r := newRig(t, 0)
	r.Free(r.in)
	r.Free(r.in)
	assert.ErrorContains(t, r.Sync(), "freed twice")
}

func TestCloseFreesEverything(t *testing.T) {
	witness := newRig(t, 0)
	before, _, err := witness.Memory()
	require.NoError(t, err)
	r := newRig(t, 0)
	require.NoError(t, r.Close())
	after, _, err := witness.Memory()
	require.NoError(t, err)
	assert.Equal(t, before, after)
	assert.ErrorIs(t, r.run(r.launchWith(0)), errClosed)
}

func TestEmulatorRefusesWhatWorksOnlyByLuck(t *testing.T) {
	r := newRig(t, 0)
	assert.ErrorContains(t, r.call(cuStreamSynchronize, r.handle), "no current context", "a call from another thread")

	var pageable [16]byte
	assert.ErrorContains(t, r.do(func() error {
		return r.call(cuMemcpyHtoDAsync, uintptr(r.in), uintptr(unsafe.Pointer(&pageable)), 16, r.handle)
	}), "pinned")

	pinned, err := r.stage(1)
	require.NoError(t, err)
	pinned[0] = 7
	require.NoError(t, r.do(func() error {
		return r.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&pinned[0])), uintptr(r.in), 1, r.handle)
	}))
	assert.EqualValues(t, 7, pinned[0], "a copy must not land before the wait")
	require.NoError(t, r.Sync())
	assert.EqualValues(t, 0xff, pinned[0], "new memory is poisoned")
}
