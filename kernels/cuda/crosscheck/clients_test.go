package crosscheck

import (
	"cmp"
	"os"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	"hone/kernels/cuda/driver"
)

// clients has the first device open through both.
type clients struct {
	library  *driver.Library
	device   driver.Device
	stream   *driver.Stream
	cuDevice cu.Device
}

// open ties the test to its thread, on which cu's context is current. The process is linked to
// cu's driver, so the emulator has to be preloaded as well as named.
func open(t *testing.T) (c clients) {
	t.Helper()
	var err error
	c.library, err = driver.Load(cmp.Or(os.Getenv("HONE_CUDA_DRIVER"), "libcuda.so.1"))
	require.NoError(t, err)
	_, err = c.library.Init()
	require.NoError(t, err)
	c.device, err = c.library.Device(0)
	require.NoError(t, err)
	c.stream, err = c.device.Open()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.stream.Close()) })

	runtime.LockOSThread()
	c.cuDevice, err = cu.GetDevice(0)
	require.NoError(t, err)
	context, err := c.cuDevice.RetainPrimaryCtx()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.cuDevice.ReleasePrimaryCtx()) })
	require.NoError(t, cu.SetCurrentContext(context))
	return c
}

func bytesOf(x []float32) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&x[0])), 4*len(x)) }
