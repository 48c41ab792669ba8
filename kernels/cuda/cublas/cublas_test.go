package cublas

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/kernels/cuda/toolkit"
)

func TestStubLibraryHasEverySymbol(t *testing.T) {
	library, err := purego.Dlopen(emulator.Tool(t, toolkit.StubCuBLAS), purego.RTLD_NOW|purego.RTLD_LOCAL)
	require.NoError(t, err)
	for _, symbol := range symbols {
		_, err := purego.Dlsym(library, symbol)
		assert.NoError(t, err)
	}
}

var enumerators = map[string]uint32{
	"MAJOR_VERSION": majorVersion, "MINOR_VERSION": minorVersion, "PATCH_LEVEL": patchLevel,
	"CUBLAS_OP_N": asStored, "CUBLAS_OP_T": transposed, "CUDA_R_32F": typeF32, "CUDA_R_16BF": typeBF16,
	"CUBLAS_COMPUTE_32F": computeF32, "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": noReducedPrecision,
	"CUBLAS_ATOMICS_NOT_ALLOWED": noAtomics, "CUBLAS_GEMM_DEFAULT": defaultAlgorithm,
}

// Other tests hold the binding to the stand-in. This one holds the widths of the stand-in's parameters,
// and the enumerators, to NVIDIA's header, so that the two cannot share a mistake.
func TestBindingAndStandInAgreeWithTheHeader(t *testing.T) {
	emulator.Use(t) // for g++
	header, include := emulator.Tool(t, toolkit.CuBLASHeader), filepath.Dir(emulator.Tool(t, toolkit.Header))
	var rename, restore, claims strings.Builder
	for _, symbol := range symbols {
		fmt.Fprintf(&rename, "#define %[1]s emulated_%[1]s\n", symbol)
		fmt.Fprintf(&restore, "#undef %s\n", symbol)
		fmt.Fprintf(&claims, "static_assert(same_widths(emulator::emulated_%[1]s, %[1]s));\n", symbol)
	}
	for name, value := range enumerators {
		fmt.Fprintf(&claims, "static_assert(unsigned(%s) == %d);\n", name, value)
	}
	// In C++ the header overloads cublasGemmEx with an older form, whose last but one parameter is another enum.
	const sameWidths = `
template <class R, class... A, class S, class... B> constexpr bool same_widths(R (*)(A...), S (*)(B...)) {
  return sizeof(R) == sizeof(S) && ((sizeof(A) == sizeof(B)) && ...);
}
using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*, const void*,
  cudaDataType, int, const void*, cudaDataType, int, const void*, void*, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
#define cublasGemmEx static_cast<Gemm>(cublasGemmEx)
`
	compile := exec.Command("g++", "-std=c++17", "-fsyntax-only", "-I", include, "-I", filepath.Dir(header),
		"-I", filepath.Join("..", "..", "..", "internal", "testkit", "emulator", "src"), "-xc++", "-")
	compile.Stdin = strings.NewReader(fmt.Sprintf("%s#include \"driver.cc\"\n#include \"libcublas.cc\"\n%s#include %q\n%s%s",
		&rename, &restore, header, sameWidths, &claims))
	output, err := compile.CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestCandidatesAreNewestFirstWithinWhatTheDriverSupports(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "HOME", "PATH"} {
		t.Setenv(name, "")
	}
	t.Setenv("VIRTUAL_ENV", filepath.Join(root, "venv"))
	install := func(path string) string {
		path = filepath.Join(root, path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, nil, 0o600))
		return path
	}
	want := []string{
		"libcublas.so.13",
		install("venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcublas.so.13"),
		"libcublas.so.12",
		install("usr/local/cuda-12.8/lib64/libcublas.so.12"),
		install("usr/local/cuda-12.4/lib64/libcublas.so.12"),
		install("usr/local/lib/python3.10/dist-packages/nvidia/cublas/lib/libcublas.so.12"),
	}
	install("usr/local/cuda-11.8/lib64/libcublas.so.11")
	install("lib/libcublas.so.12")
	t.Chdir(root)
	assert.Equal(t, want, candidates(root, 13000))
	assert.Equal(t, want[2:], candidates(root, 12080))
}
