package cublas

import (
	"fmt"

	"hone/kernels/cuda/driver"
	"hone/kernels/cuda/locate"
)

// Variable is the environment variable with which a user names the library, or with 0 turns it off.
const Variable = "HONE_CUBLAS"

// Find opens the newest cuBLAS that starts, under a driver for that version of CUDA.
// With none installed it returns nil and no error.
func Find(cudaVersion int, stream *driver.Stream) (*Handle, error) {
	return locate.First(candidates("/", cudaVersion), func(name string) (*Handle, error) { return Open(name, stream) })
}

// candidates lists, for each major version, the name for the loader to look up and then the files that exist.
func candidates(root string, cudaVersion int) (names []string) {
	for _, major := range []int{13, 12} {
		if 1000*major <= cudaVersion {
			names = append(names, locate.Library(root, fmt.Sprint("libcublas.so.", major), "cublas")...)
		}
	}
	return names
}
