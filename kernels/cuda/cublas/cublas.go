// Package cublas binds the one product of NVIDIA's cuBLAS that hone uses:
// bfloat16 factors, summed in float32, with the same bits on every run.
package cublas

import (
	"cmp"
	"fmt"
	"math"
	"unsafe"

	"github.com/ebitengine/purego"

	"hone/kernels/cuda/driver"

	"hone/kernels/cuda/locate"
)

// function indexes symbols.
type function int

const (
	getProperty function = iota
	getStatusString
	create
	destroy
	setStream
	setWorkspace
	setMathMode
	setAtomicsMode
	gemmEx
	functionCount
)

var symbols = [functionCount]string{
	getProperty:     "cublasGetProperty",
	getStatusString: "cublasGetStatusString",
	create:          "cublasCreate_v2",
	destroy:         "cublasDestroy_v2",
	setStream:       "cublasSetStream_v2",
	setWorkspace:    "cublasSetWorkspace_v2",
	setMathMode:     "cublasSetMathMode",
	setAtomicsMode:  "cublasSetAtomicsMode",
	gemmEx:          "cublasGemmEx",
}

// Enumerators of cublas_api.h and library_types.h.
const (
	majorVersion       = 0
	minorVersion       = 1
	patchLevel         = 2
	asStored           = 0
	transposed         = 1
	typeF32            = 0
	typeBF16           = 14
	computeF32         = 68
	noReducedPrecision = 16
	noAtomics          = 0
	defaultAlgorithm   = math.MaxUint32 // -1
)

// WorkspaceBytes is what NVIDIA recommends for its largest GPUs. It is
// fixed, because the room that cuBLAS has decides how it splits its sums.
const WorkspaceBytes = 32 << 20

// Handle is cuBLAS on one stream.
type Handle struct {
	Version string // such as "12.9.2"

	functions [functionCount]uintptr
	stream    *driver.Stream
	handle    uintptr
}

// load opens a library by name or path. It stays loaded until the process ends.
func load(name string) (*Handle, error) {
	library, err := locate.Open(name)
	if err != nil {
		return nil, err
	}
	var h Handle
	for f, symbol := range symbols {
		if h.functions[f], err = purego.Dlsym(library, symbol); err != nil {
			return nil, fmt.Errorf("%s lacks %s", name, symbol)
		}
	}
	var version [3]int32
	for i, property := range []uintptr{majorVersion, minorVersion, patchLevel} {
		if err := h.call(getProperty, property, uintptr(unsafe.Pointer(&version[i]))); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	h.Version = fmt.Sprintf("%d.%d.%d", version[0], version[1], version[2])
	return &h, nil
}

// Open starts the library of that name or path on a stream. That takes some device memory.
func Open(name string, stream *driver.Stream) (*Handle, error) {
	h, err := load(name)
	if err != nil {
		return nil, err
	}
	h.stream = stream
	if err := stream.Call(func(stream uintptr) error {
		if err := h.call(create, uintptr(unsafe.Pointer(&h.handle))); err != nil {
			h.handle = 0
			return err
		}
		return cmp.Or(h.call(setStream, h.handle, stream), h.call(setMathMode, h.handle, noReducedPrecision), h.call(setAtomicsMode, h.handle, noAtomics))
	}); err != nil {
		h.Close()
		return nil, fmt.Errorf("%s does not start: %w", name, err)
	}
	return h, nil
}

// Close waits for the stream, and must come before that is closed.
func (h *Handle) Close() {
	if h.handle != 0 {
		// Only a fault of the device fails these, and that is for the stream's user to report.
		_ = h.stream.Sync()
		_ = h.stream.Call(func(uintptr) error { return h.call(destroy, h.handle) })
		h.handle = 0
	}
}

// call needs Go pointers to be converted within its own argument list.
//
//go:uintptrescapes
func (h *Handle) call(f function, args ...uintptr) error {
	result, _, _ := purego.SyscallN(h.functions[f], args...)
	status := int32(result)
	if status == 0 {
		return nil
	}
	var describe func(int32) string
	purego.RegisterFunc(&describe, h.functions[getStatusString])
	return fmt.Errorf("%s: %s (%d)", symbols[f], describe(status), status)
}

// Matrix is row-major, on the device.
type Matrix struct {
	Address uint64
	Stride  int // in elements
}

// Product is C = Scale A B' with A [M, K] and B [N, K], both bfloat16.
type Product struct {
	C, A, B   Matrix
	M, N, K   int
	Scale     float32
	BKAcross  bool   // B is stored as [K, N]
	CIsF32    bool   // and otherwise bfloat16
	Add       bool   // to what C holds
	Workspace uint64 // WorkspaceBytes, aligned to 256
}

// Multiply queues a product. A refusal fails the stream.
func (h *Handle) Multiply(p Product) {
	h.stream.Queue("cuBLAS", func() error {
		if err := h.multiply(p); err != nil {
			return fmt.Errorf("%w; %s=0 turns cuBLAS off", err, Variable)
		}
		return nil
	})
}

// Try is Multiply, except that it returns a refusal and leaves the stream usable.
func (h *Handle) Try(p Product) error {
	return h.stream.Call(func(uintptr) error { return h.multiply(p) })
}

// multiply asks for C' = B A', since cuBLAS is column-major and so sees each matrix transposed.
func (h *Handle) multiply(p Product) error {
	if max(p.M, p.N, p.K, p.A.Stride, p.B.Stride, p.C.Stride) > math.MaxInt32 {
		return fmt.Errorf("a product of %d x %d x %d is too large for cuBLAS", p.M, p.N, p.K)
	}
	var turnB, cType uintptr = transposed, typeBF16
	var keep float32
	if p.BKAcross {
		turnB = asStored
	}
	if p.CIsF32 {
		cType = typeF32
	}
	if p.Add {
		keep = 1
	}
	if err := h.call(setWorkspace, h.handle, uintptr(p.Workspace), WorkspaceBytes); err != nil {
		return err
	}
	return h.call(gemmEx, h.handle, turnB, asStored, uintptr(p.N), uintptr(p.M), uintptr(p.K), uintptr(unsafe.Pointer(&p.Scale)),
		uintptr(p.B.Address), typeBF16, uintptr(p.B.Stride), uintptr(p.A.Address), typeBF16, uintptr(p.A.Stride),
		uintptr(unsafe.Pointer(&keep)), uintptr(p.C.Address), cType, uintptr(p.C.Stride), computeF32, defaultAlgorithm)
}
