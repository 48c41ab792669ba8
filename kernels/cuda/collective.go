package cuda

import (
	"context"
	"fmt"
	"os"

	"hone/kernels/cuda/nccl"
	"hone/kernels/ops"
)

// FindNCCL opens the NCCL that the user named, or else an installed one.
func FindNCCL() (library *nccl.Library, named bool, err error) {
	switch setting := os.Getenv(nccl.Variable); {
	case setting == "0":
		return nil, false, fmt.Errorf("%s=0 turns NCCL off", nccl.Variable)
	case setting != "":
		if library, err = nccl.Open(setting); err != nil {
			err = fmt.Errorf("%s names no usable NCCL: %w; correct it or unset it", nccl.Variable, err)
		}
		return library, true, err
	case os.Getenv(driverVariable) != "": // an installed one would use the system's driver
		return nil, false, nccl.ErrAbsent
	}
	library, err = nccl.Find()
	return library, false, err
}

// Join makes the back end's GPU one of count ranks.
func Join(ctx context.Context, b ops.Backend, library *nccl.Library, id nccl.ID, rank, count int) (*nccl.Comm, error) {
	return library.Join(ctx, b.(*backend).device, id, rank, count)
}

// Address returns where a buffer starts on its GPU.
func Address(b ops.Buffer) uint64 { return address(b) }
