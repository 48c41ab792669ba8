package emulator

import (
	"sync"
	"testing"
)

// Cost is what some instructions took, and the least that could have served them.
type Cost struct{ Actual, Ideal int }

// Ratio is 1 where nothing is wasted.
func (c Cost) Ratio() float64 {
	if c.Ideal == 0 {
		return 1
	}
	return float64(c.Actual) / float64(c.Ideal)
}

// Transfers is a kernel's reads, or its writes, of global memory. No cache is modelled:
// a byte counts once for each instruction of a warp that asks for it.
type Transfers struct {
	Sectors      Cost // of 32 bytes; more than the ideal are uncoalesced accesses
	Bytes        int
	Instructions int
	Distinct     int // bytes again, but each counted once a launch
}

// Traffic is what the warps of a kernel did, over all its launches.
type Traffic struct {
	Wavefronts    Cost // of shared memory; more than the ideal are bank conflicts
	Reads, Writes Transfers
	MMAs          int // each is 16 x 8 x 16 multiply-adds
}

var buildCounting = sync.OnceValues(func() (string, error) { return BuildCountingFrom(kernelSources()) })

// UseCounting is Use with a slower build of the kernels, whose accesses are counted for TakeTraffic.
func UseCounting(t testing.TB) {
	t.Helper()
	use(t, buildCounting)
}

// TakeTraffic returns the traffic of each entry that has run since the last call. Wait for the device first.
func TakeTraffic(t testing.TB) map[string]Traffic {
	t.Helper()
	var take func(*Traffic) string
	bind(t, &take, "emulator_take_traffic")
	byEntry := map[string]Traffic{}
	for {
		var traffic Traffic
		entry := take(&traffic)
		if entry == "" {
			return byEntry
		}
		byEntry[entry] = traffic
	}
}
