package crosscheck

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"hone/kernels/cuda/driver"
)

// cu lacks the binding's other constants, or hides them. The tests of package driver hold all to cuda.h.
func TestConstantsAreEqual(t *testing.T) {
	for _, c := range []struct {
		name         string
		theirs, ours int
	}{
		{"DeviceMultiprocessors", int(cu.MultiprocessorCount), driver.DeviceMultiprocessors},
		{"DeviceMajor", int(cu.ComputeCapabilityMajor), driver.DeviceMajor},
		{"DeviceMinor", int(cu.ComputeCapabilityMinor), driver.DeviceMinor},
		{"StreamNonBlocking", int(cu.NonBlocking), driver.StreamNonBlocking},
		{"EventNoTiming", int(cu.DisableTiming), driver.EventNoTiming},
		{"OutOfMemory", int(cu.OutOfMemory), int(driver.OutOfMemory)},
		{"NoDevice", int(cu.NoDevice), int(driver.NoDevice)},
		{"NotReady", int(cu.NotReady), int(driver.NotReady)},
		{"DriverMismatch", int(cu.SystemDriverMismatch), int(driver.DriverMismatch)},
	} {
		assert.Equal(t, c.theirs, c.ours, c.name)
	}
}

func TestBothDescribeTheDeviceAlike(t *testing.T) {
	c := open(t)
	t.Logf("%s, compute capability %d.%d", c.device.Name, c.device.Major, c.device.Minor)

	version, err := c.library.Version()
	require.NoError(t, err)
	assert.Equal(t, cu.Version(), version)

	count, err := c.library.Init()
	require.NoError(t, err)
	cuCount, err := cu.NumDevices()
	require.NoError(t, err)
	assert.Equal(t, cuCount, count)

	name, err := c.cuDevice.Name()
	require.NoError(t, err)
	assert.Equal(t, name, c.device.Name)

	for attribute, ours := range map[cu.DeviceAttribute]int{
		cu.ComputeCapabilityMajor: c.device.Major,
		cu.ComputeCapabilityMinor: c.device.Minor,
		cu.MultiprocessorCount:    c.device.Multiprocessors,
	} {
		theirs, err := c.cuDevice.Attribute(attribute)
		require.NoError(t, err)
		assert.Equal(t, theirs, ours, "attribute %d", attribute)
	}

	_, total, err := c.stream.Memory()
	require.NoError(t, err)
	_, cuTotal, err := cu.MemInfo()
	require.NoError(t, err)
	assert.Equal(t, cuTotal, int64(total))
}

// CUuuid is the only structure of cuda.h that the binding lays out. The others are behind handles.
func TestBothReadTheSameUUID(t *testing.T) {
	c := open(t)
	if strings.Contains(c.device.Name, "MIG") {
		t.Skip("cu reads the whole GPU's UUID, and the binding its partition's")
	}
	id, err := c.cuDevice.UUID()
	require.NoError(t, err)
	assert.Equal(t, "GPU-"+id.String(), c.device.UUID)
}

func TestCuCanUseOurStreamAndAddresses(t *testing.T) {
	c := open(t)

	var flags cu.StreamFlags
	require.NoError(t, c.stream.Call(func(handle uintptr) (err error) {
		flags, err = (*cu.Stream)(unsafe.Pointer(&handle)).Flags()
		return err
	}))
	assert.Equal(t, cu.NonBlocking, flags)

	address := upload(t, c.stream, []float32{1, 2, 3, 4})
	c.stream.Zero(address+4, 8)
	require.NoError(t, c.stream.Sync())
	got := make([]float32, 4)
	require.NoError(t, cu.MemcpyDtoH(unsafe.Pointer(&got[0]), cu.DevicePtr(address), 16))
	assert.Equal(t, []float32{1, 0, 0, 4}, got)
}

func TestBothRunOutOfMemoryAlike(t *testing.T) {
	c := open(t)
	const petabyte = 1 << 50
	_, err := cu.MemAlloc(petabyte)
	assert.Equal(t, cu.OutOfMemory, err)

	_, err = c.stream.Alloc(petabyte)
	var failure *driver.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, driver.OutOfMemory, failure.Code)
}

// The log comes back only if the compiler's options are numbered and laid out rightly.
func TestBothGetTheCompilersLog(t *testing.T) {
	c := open(t)
	const broken = ".version 8.0\n.target sm_80\n.address_size 64\nnonsense\n"
	log := make([]byte, 16<<10)
	_, err := cu.LoadDataEx(broken, &cu.JITErrorLogBuffer{Buffer: log})
	require.Equal(t, cu.InvalidPtx, err)
	require.NotEmpty(t, unix.ByteSliceToString(log))

	_, err = c.stream.LoadModule(broken, nil)
	var failure *driver.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, int(cu.InvalidPtx), int(failure.Code))
	assert.ErrorContains(t, err, unix.ByteSliceToString(log))
}
