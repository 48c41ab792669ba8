package cuda

import "errors"

// Count returns the number of GPUs that the driver offers, and takes none of their memory.
func Count() (count int, err error) {
	library, err := loadDriver()
	if err == nil {
		count, _, err = startDriver(library)
	}
	return count, err
}

// UUID returns the name that nvidia-smi gives a GPU, and takes none of its memory.
func UUID(ordinal int) (string, error) {
	library, err := loadDriver()
	if err != nil {
		return "", err
	}
	count, _, err := startDriver(library)
	if err != nil {
		return "", err
	}
	device, err := findDevice(library, ordinal, count)
	return device.UUID, err
}

// Absent reports whether Open would fail with ErrNoGPU.
func Absent() bool {
	_, err := Count()
	return errors.Is(err, ErrNoGPU)
}
