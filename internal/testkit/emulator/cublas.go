package emulator

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// The faults of the stand-in for cuBLAS.
const (
	BrokenCuBLAS      Fault = "broken-cublas"      // it does not start
	UnsupportedCuBLAS Fault = "unsupported-cublas" // it starts, and refuses every product
	WrongCuBLAS       Fault = "wrong-cublas"       // its sums lack their last term
	NewerCuBLAS       Fault = "newer-cublas"       // it is sound, but of another version
)

// UseCuBLAS is Use with a stand-in for cuBLAS, and with no choices cached from other tests.
func UseCuBLAS(t testing.TB) {
	t.Helper()
	Use(t)
	t.Setenv("HONE_CUBLAS", os.Getenv(DriverVariable))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}

// SetTimes makes up the milliseconds that events measure for a launch of each
// named entry, or for a product of "cublas". Any other launch takes 1.
func SetTimes(t testing.TB, milliseconds map[string]float64) {
	var words []string
	for name, time := range milliseconds {
		words = append(words, fmt.Sprintf("%s=%g", name, time))
	}
	t.Setenv("HONE_EMULATOR_TIMES", strings.Join(words, " "))
}

// CuBLASCounts is what the host has asked of the stand-in. Each product is also one of Counts.Kernels.
type CuBLASCounts struct {
	Products, FLOPs int
	Handles         int // that exist now
}

// TakeCuBLASCounts returns the counts of this process since the last call.
func TakeCuBLASCounts(t testing.TB) (counts CuBLASCounts) {
	t.Helper()
	var take func(*CuBLASCounts)
	bind(t, &take, "emulator_take_cublas_counts")
	take(&counts)
	return counts
}
