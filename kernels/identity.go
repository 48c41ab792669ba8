package kernels

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"hone/internal/usage"
	"hone/kernels/cuda"
)

// Visible returns the names of the GPUs that this process may open, or "cpu" alone where there is none.
// It takes none of their memory.
func Visible() ([]string, error) {
	count, err := cuda.Count()
	if errors.Is(err, cuda.ErrNoGPU) {
		return []string{"cpu"}, nil
	}
	names := make([]string, count)
	for i := range names {
		names[i] = "cuda:" + strconv.Itoa(i)
	}
	return names, err
}

// Expand returns Visible for the one name "all", and any other list as it is.
func Expand(names []string) ([]string, error) {
	if slices.Equal(names, []string{"all"}) {
		return Visible()
	}
	return names, nil
}

// UUID returns the one name by which all processes know "cuda" or "cuda:N", whatever their CUDA_VISIBLE_DEVICES.
func UUID(name string) (string, error) {
	ordinal, ok := parseGPU(name)
	if !ok {
		return "", usage.Errorf("%q is not a GPU; use cuda or cuda:N", name)
	}
	return cuda.UUID(ordinal)
}

// Identify returns the one name by which all processes know the device that Open would choose: "cpu" or
// a GPU's UUID. It takes none of its memory. A name that Open refuses is returned as it is.
func Identify(name string) string {
	if name = cmp.Or(name, "auto"); name == "auto" && cuda.Absent() {
		return "cpu"
	}
	if id, err := UUID(name); err == nil {
		return id
	}
	return name
}
