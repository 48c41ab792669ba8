// Package toolkit runs the NVIDIA tools that developers need and users do not:
// the compiler behind go generate, and the assembler that checks its output.
package toolkit

import (
	"fmt"
	"os"
	"path/filepath"
)

// The files that .ci/install-cuda-tools provides, for Find.
const (
	Assembler    = "cuda/bin/ptxas"
	Header       = "cuda/targets/x86_64-linux/include/cuda.h"
	StubDriver   = "cuda/targets/x86_64-linux/lib/stubs/libcuda.so"
	CuBLASHeader = "cublas/targets/x86_64-linux/include/cublas_v2.h"
	StubCuBLAS   = "cublas/targets/x86_64-linux/lib/stubs/libcublas.so"
	NCCLHeader   = "nccl/include/nccl.h"
	NCCL         = "nccl/lib/libnccl.so.2"
	compilerLib  = "nvrtc/lib/libnvrtc.so.12"
)

// Find returns the path of a tool, under $HONE_TOOLS or else ~/.cache/hone-tools.
// If it is not installed, the error wraps fs.ErrNotExist.
func Find(tool string) (string, error) {
	dir := os.Getenv("HONE_TOOLS")
	if dir == "" {
		dir = filepath.Join(os.Getenv("HOME"), ".cache", "hone-tools")
	}
	path := filepath.Join(dir, tool)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w; run .ci/install-cuda-tools", err)
	}
	return path, nil
}
