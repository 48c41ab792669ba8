package bench

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
)

// watchMemory returns a function that gives the peak from now on, or 0 where it cannot be known.
func (b *bench) watchMemory() (peak func() int) {
	if !b.device.Info().Host {
		// A GPU's memory is all taken before the first step, and kept.
		return func() int {
			free, err := b.device.Available()
			if err != nil {
				return 0
			}
			return max(b.freeAtStart-free, 0)
		}
	}
	debug.FreeOSMemory()
	// Linux starts its record of the peak resident size afresh on a 5.
	if os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) != nil {
		return func() int { return 0 }
	}
	return func() (bytes int) {
		status, _ := os.ReadFile("/proc/self/status") // a failure leaves 0
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, _ = fmt.Sscan(rest, &bytes)
		return bytes << 10
	}
}
