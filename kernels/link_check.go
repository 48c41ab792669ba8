package kernels

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"hone/kernels/cuda"
	"hone/kernels/cuda/nccl"
	"hone/kernels/ops"
)

// LinkCheck links the GPUs as a run would, and checks and times a large sum. An NCCL that is installed
// but does not work fails it, though a run would go on through the host's memory.
func LinkCheck(ctx context.Context, gpus []string, quick bool) Check {
	values := 16 << 20
	if quick {
		values = hostChunk + 3
	}
	return Check{Name: "collective", Run: func() (_ string, err error) {
		var devices []*Device
		var buffers []ops.Buffer
		defer func() {
			for _, d := range devices {
				if !errors.Is(err, ErrStuck) {
					_ = d.Close() // its failures have been reported
				}
			}
		}()
		for _, name := range gpus {
			d, err := open(name, "f32", "", cuda.Open, cuda.Options{})
			if err != nil {
				return "", err
			}
			devices = append(devices, d)
			memory, err := d.Alloc(values * ops.F32.Size())
			if err != nil {
				return "", err
			}
			buffers = append(buffers, memory.View(0, ops.F32, values))
		}
		links, err := Connect(ctx, devices)
		if err != nil {
			return "", err
		}
		detail, err := checkLinks(ctx, links, buffers)
		return detail, errors.Join(err, CloseLinks(links))
	}}
}

func checkLinks(ctx context.Context, links []*Link, buffers []ops.Buffer) (string, error) {
	if reason := links[0].reason; reason != nil && !errors.Is(reason, nccl.ErrAbsent) && os.Getenv(nccl.Variable) != "0" {
		return "", fmt.Errorf("%w; a run would sum through host memory, which is slower", reason)
	}
	onEach := func(act func(context.Context, *Link, ops.Buffer) error) error {
		all, ctx := errgroup.WithContext(ctx)
		for i, l := range links {
			all.Go(func() error { return act(ctx, l, buffers[i]) })
		}
		return all.Wait()
	}
	if err := onEach(func(ctx context.Context, l *Link, b ops.Buffer) error { return l.selfTest(ctx, b, len(links)) }); err != nil {
		return "", err
	}
	started := time.Now()
	err := onEach(func(ctx context.Context, l *Link, b ops.Buffer) error { return l.Sum(ctx, b) })
	return fmt.Sprintf("%d GPUs sum %.0f MB exactly, in %.1f ms, through %s",
		len(links), float64(buffers[0].Bytes())/1e6, 1e3*time.Since(started).Seconds(), links[0]), err
}
