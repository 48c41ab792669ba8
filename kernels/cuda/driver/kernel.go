package driver

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Kernel is an entry of a loaded module.
type Kernel struct {
	name    string
	handle  uintptr
	allowed int // dynamic shared memory opted in to so far
}

// LoadModule has the driver compile PTX for the device, and returns the named entries.
func (s *Stream) LoadModule(ptx string, entries []string) ([]*Kernel, error) {
	kernels := make([]*Kernel, len(entries))
	return kernels, s.do(func() error {
		module, err := s.compile(ptx)
		if err != nil {
			return err
		}
		s.modules = append(s.modules, module)
		for i, name := range entries {
			k := &Kernel{name: name}
			if err := s.call(cuModuleGetFunction, uintptr(unsafe.Pointer(&k.handle)), module, uintptr(unsafe.Pointer(cString(name)))); err != nil {
				return fmt.Errorf("kernel %s: %w", name, err)
			}
			kernels[i] = k
		}
		return nil
	})
}

func (s *Stream) compile(ptx string) (module uintptr, err error) {
	log := make([]byte, 16<<10)
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&log[0])
	options := [...]int32{jitErrorLog, jitErrorLogSize}
	values := [...]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}
	err = s.call(cuModuleLoadDataEx, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(cString(ptx))),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if text := unix.ByteSliceToString(log); err != nil && text != "" {
		return 0, fmt.Errorf("%w; the driver's compiler says:\n%s", err, text)
	}
	return module, err
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

// Launch is one run of a kernel.
type Launch struct {
	Grid    [3]int
	Threads int
	Shared  int // dynamic shared memory, in bytes
	// Argument i starts at Arguments[Offsets[i]]. The driver takes its size from the PTX.
	Arguments []byte
	Offsets   []int
}

// Launch queues a kernel. The stream owns l's slices from now on.
func (s *Stream) Launch(k *Kernel, l Launch) {
	if s.holding {
		s.hold(launch{k, l})
		return
	}
	s.queue(func() error { return s.launchEach(launch{k, l}) })
}

type launch struct {
	kernel *Kernel
	Launch
}

func (s *Stream) launchEach(launches ...launch) error {
	for _, l := range launches {
		if err := s.timed(l.kernel.name, func() error { return s.launch(l.kernel, l.Launch) }); err != nil {
			return fmt.Errorf("launch kernel %s: %w", l.kernel.name, err)
		}
		s.noteLaunch(l.kernel.name)
	}
	return nil
}

func (s *Stream) launch(k *Kernel, l Launch) error {
	if l.Shared > k.allowed {
		if err := s.call(cuFuncSetAttribute, k.handle, functionDynamicShared, uintptr(l.Shared)); err != nil {
			return err
		}
		k.allowed = l.Shared
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(unsafe.SliceData(l.Arguments))
	pointers := make([]*byte, 0, len(l.Offsets))
	for _, offset := range l.Offsets {
		pointers = append(pointers, &l.Arguments[offset])
	}
	return s.call(cuLaunchKernel, k.handle, uintptr(l.Grid[0]), uintptr(l.Grid[1]), uintptr(l.Grid[2]),
		uintptr(l.Threads), 1, 1, uintptr(l.Shared), s.handle, uintptr(unsafe.Pointer(unsafe.SliceData(pointers))), 0)
}
