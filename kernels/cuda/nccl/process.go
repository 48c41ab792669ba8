package nccl

import (
	"os"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// PrepareProcess sets what NCCL takes from the C library. It must come before the CUDA driver loads, since setenv
// may free the list that a thread of the driver is reading. Go's own copy, which other programs inherit, stays as it is.
var PrepareProcess = sync.OnceFunc(func() {
	stdout, err := purego.Dlsym(purego.RTLD_DEFAULT, "stdout")
	if err != nil {
		return // no system with NCCL lacks it
	}
	stderr, _ := purego.Dlsym(purego.RTLD_DEFAULT, "stderr")
	var (
		memcpy   func(to, from, bytes uintptr)
		setenv   func(name, value string, overwrite int32)
		unsetenv func(name string)
	)
	for symbol, function := range map[string]any{"memcpy": &memcpy, "setenv": &setenv, "unsetenv": &unsetenv} {
		purego.RegisterLibFunc(function, purego.RTLD_DEFAULT, symbol)
	}
	// What NCCL_DEBUG asks for goes to C's stdout, where it would spoil a command's JSON. glibc lets that be assigned.
	memcpy(stdout, stderr, unsafe.Sizeof(stdout))

	unsetenv("NCCL_COMM_BLOCKING") // it would overrule the config
	// The first makes NCCL take its memory before the plan is made. The second keeps sums out of
	// the NVLink switch, which does not promise to add in one order.
	for _, name := range []string{"NCCL_RUNTIME_CONNECT", "NCCL_NVLS_ENABLE"} {
		if os.Getenv(name) == "" {
			setenv(name, "0", 1)
		}
	}
})
