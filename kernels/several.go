package kernels

import (
	"cmp"
	"slices"
	"sync"

	"hone/kernels/cpu"
)

// OpenAll is Open for each name. Several CPU devices share the cores and the free memory equally.
func OpenAll(names []string, precision string) ([]*Device, error) {
	devices, errs := make([]*Device, len(names)), make([]error, len(names))
	// The first goes alone, so that the others find the kernels in the driver's cache.
	if devices[0], errs[0] = Open(names[0], precision); errs[0] == nil {
		var opening sync.WaitGroup
		for i := 1; i < len(names); i++ {
			opening.Go(func() { devices[i], errs[i] = Open(names[i], precision) })
		}
		opening.Wait()
	}
	err := cmp.Or(errs...)
	if err == nil {
		err = shareHost(slices.DeleteFunc(slices.Clone(devices), func(d *Device) bool { return !d.Info().Host }))
	}
	if err == nil {
		return devices, nil
	}
	for _, d := range devices {
		if d != nil {
			_ = d.Close() // the first error says more
		}
	}
	return nil, err
}

// hostShare is a CPU back end that has a part of the machine.
type hostShare struct {
	backend
	shares int
	// free is measured once for all, before any of them has taken memory.
	free func() (int, error)
}

func (h hostShare) Available() (int, error) {
	free, err := h.free()
	return free / h.shares, err
}

func shareHost(devices []*Device) error {
	n, cores := len(devices), cpu.DefaultThreads()
	if n < 2 {
		return nil
	}
	var free func() (int, error)
	for i, d := range devices {
		part, err := cpu.Open(cpu.Options{Precision: d.precision, Threads: max((cores+n-1-i)/n, 1)})
		if err != nil {
			return err
		}
		if i == 0 {
			free = sync.OnceValues(part.Available)
		}
		_ = d.Close() // it has done nothing
		d.backend = hostShare{part, n, free}
	}
	return nil
}
