package emulator

import (
	"os"
	"strconv"
	"strings"
	"testing"
)

// The faults of the stand-in for NCCL.
const (
	BrokenNCCL Fault = "broken-nccl" // joining fails
	OldNCCL    Fault = "old-nccl"    // it is version 2.14
	WrongNCCL  Fault = "wrong-nccl"  // its sums lack a term
	SilentNCCL Fault = "silent-nccl" // it never reports a lost rank, as over NVLink
	// LockedDriver answers no query of a stream while a collective waits, as when another thread is in cuMemFree.
	// It refuses that call after a broadcast, which a real rank may finish before another has begun it.
	LockedDriver Fault = "locked-driver"
)

// UseGPUs is Use with that many devices, and no NCCL.
func UseGPUs(t testing.TB, count int) {
	t.Helper()
	Use(t)
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", strings.Join(names, ","))
	t.Setenv("HONE_NCCL", "")
}

// UseNCCL is UseGPUs with a stand-in for NCCL, which also joins the processes of one machine.
func UseNCCL(t testing.TB, gpus int) {
	t.Helper()
	UseGPUs(t, gpus)
	t.Setenv("HONE_NCCL", os.Getenv(DriverVariable))
}

// NCCLCounts is what the host has asked of the stand-in, summed over the devices.
type NCCLCounts struct {
	ReducedBytes, Aborts int
	Communicators        int // that exist now
}

// TakeNCCLCounts returns the counts of this process since the last call.
func TakeNCCLCounts(t testing.TB) (counts NCCLCounts) {
	t.Helper()
	var take func(*NCCLCounts)
	bind(t, &take, "emulator_take_nccl_counts")
	take(&counts)
	return counts
}
