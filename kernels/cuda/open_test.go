package cuda

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/kernels/ops"
)

// machine is a mock of a system: its files, and the emulator or another library as its driver.
type machine struct {
	files   map[string]string
	library string
	fault   emulator.Fault
	env     map[string]string
}

func (m machine) enter(t *testing.T) {
	emulator.Use(t)
	emulator.SetFault(t, m.fault)
	root, library := systemRoot, systemDriver
	t.Cleanup(func() { systemRoot, systemDriver = root, library })
	systemRoot, systemDriver = t.TempDir(), m.library
	if m.library == "" {
		systemDriver = os.Getenv(driverVariable)
	}
	t.Setenv(driverVariable, "")
	for name, value := range m.env {
		t.Setenv(name, value)
	}
	for name, content := range m.files {
		path := filepath.Join(systemRoot, name)
		require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
	}
}

func pciDevice(vendor, class string) map[string]string {
	const dir = "sys/bus/pci/devices/0000:01:00.0/"
	return map[string]string{dir + "vendor": vendor + "\n", dir + "class": class + "\n"}
}

func TestOnlyAMachineWithoutAGPUGivesErrNoGPU(t *testing.T) {
	const absent = "libabsent.so.1"
	gpu := pciDevice("0x10de", "0x030200")
	for _, c := range []struct {
		name    string
		machine machine
		ordinal int
		noGPU   bool
		says    string
	}{
		{name: "nothing", machine: machine{library: absent}, noGPU: true, says: "neither a device nor"},
		{name: "another vendor's GPU", machine: machine{library: absent, files: pciDevice("0x1002", "0x030000")}, noGPU: true},
		{name: "an NVIDIA bridge", machine: machine{library: absent, files: pciDevice("0x10de", "0x068000")}, noGPU: true},
		{name: "a driver and no device", machine: machine{fault: emulator.NoDevice}, noGPU: true, says: "finds no device"},
		{name: "hidden", machine: machine{files: gpu, env: map[string]string{"CUDA_VISIBLE_DEVICES": ""}}, noGPU: true, says: "hides"},

		{name: "a GPU and no driver", machine: machine{library: absent, files: gpu}, says: "install NVIDIA driver 525"},
		{name: "a device file and no driver", machine: machine{library: absent, files: map[string]string{"dev/nvidia3": ""}}, says: "--gpus all"},
		{name: "a GPU that the driver misses", machine: machine{fault: emulator.NoDevice, files: gpu}, says: "offers none"},
		{name: "a library without the functions", machine: machine{library: "libm.so.6"}, says: "lacks cuInit"},
		{name: "a wrong variable", machine: machine{env: map[string]string{driverVariable: absent}}, says: driverVariable},
		{name: "graphs neither on nor off", machine: machine{env: map[string]string{"HONE_CUDA_GRAPHS": "no"}}, says: "must be 0 or 1"},
		{name: "a half-updated driver", machine: machine{fault: emulator.BrokenInit}, says: "reboot"},
		{name: "an old driver", machine: machine{fault: emulator.OldDriver}, says: "supports CUDA 11.8"},
		{name: "an old GPU", machine: machine{fault: emulator.OldGPU}, says: "capability 7.5"},
		{name: "refused PTX", machine: machine{fault: emulator.BadPTX}, says: "compiler says:\nthe emulator cannot use this PTX"},
		{name: "a second GPU of one", ordinal: 1, says: "there is no cuda:1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.machine.enter(t)
			_, err := Open(Options{Ordinal: c.ordinal, Precision: ops.BF16})
			require.ErrorContains(t, err, c.says)
			assert.Equal(t, c.noGPU, errors.Is(err, ErrNoGPU), err)
		})
	}
}

func TestInfoAdmitsToTheEmulator(t *testing.T) {
	info := openEmulated(t, ops.F32, 0).Info()
	assert.Contains(t, info.Detail, "emulator on the CPU (not a GPU)")
	assert.Equal(t, "cuda:0", info.Name)
	assert.Equal(t, ops.F32, info.Act)
}

// To set them as NCCL loads would race with the getenv of a device's thread.
func TestNCCLsVariablesAreSetBeforeADeviceIsOpen(t *testing.T) {
	const name = "NCCL_NVLS_ENABLE"
	if os.Getenv(name) != "" {
		t.Skip(name + " is set")
	}
	emulator.Use(t)
	_, err := loadDriver()
	require.NoError(t, err)
	var getenv func(string) string
	purego.RegisterLibFunc(&getenv, purego.RTLD_DEFAULT, "getenv")
	require.Equal(t, "0", getenv(name))
}
