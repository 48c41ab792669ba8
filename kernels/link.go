package kernels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"hone/internal/usage"
	"hone/kernels/cuda"
	"hone/kernels/cuda/nccl"
	"hone/kernels/ops"
)

// patienceVariable holds the seconds that an exchange through NCCL may take. Joining may take joinFactor times as long.
const (
	patienceVariable = "HONE_NCCL_SECONDS"
	defaultPatience  = time.Minute
	joinFactor       = 5
)

// ErrStuck means that a link could not be closed. Freeing its device's memory could then wait for ever.
var ErrStuck = nccl.ErrStuck

// Link joins a device to the others that train with it. All must make the same calls in the same
// order, each from a goroutine of its own. After any error, only Close is of use.
type Link struct {
	// Means is how sums are made, which decides their rounding.
	Means string

	reason   error // why that is not NCCL, where it could have been
	device   *Device
	rank     int
	host     *hostGroup // or else
	comm     *nccl.Comm
	patience time.Duration
}

// Connect links the devices of one process: GPUs by NCCL where that works, and otherwise through the host's memory.
func Connect(ctx context.Context, devices []*Device) ([]*Link, error) {
	var reason error
	if !slices.ContainsFunc(devices, func(d *Device) bool { return d.Info().Host }) {
		library, named, err := cuda.FindNCCL()
		if err == nil {
			var links []*Link
			if links, err = joinAll(ctx, library, devices); err == nil {
				return links, nil
			}
		}
		if named || ctx.Err() != nil || usage.Is(err) || errors.Is(err, ErrStuck) {
			return nil, err
		}
		reason = err
	}
	return connectHost(devices, reason), nil
}

// String gives the means, and why they are not NCCL.
func (l *Link) String() string {
	if l.reason != nil {
		return fmt.Sprintf("%s, because %v", l.Means, l.reason)
	}
	return l.Means
}

func connectHost(devices []*Device, reason error) []*Link {
	links, group := make([]*Link, len(devices)), newHostGroup(len(devices))
	for i, d := range devices {
		links[i] = &Link{Means: "host memory", reason: reason, device: d, rank: i, host: group}
	}
	return links
}

func joinAll(ctx context.Context, library *nccl.Library, devices []*Device) ([]*Link, error) {
	id, err := library.NewID()
	if err != nil {
		return nil, err
	}
	links := make([]*Link, len(devices))
	all, ctx := errgroup.WithContext(ctx)
	for i, d := range devices {
		all.Go(func() (err error) {
			links[i], err = d.join(ctx, library, func(context.Context) (nccl.ID, error) { return id, nil }, i, len(devices))
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, errors.Join(err, CloseLinks(links))
	}
	return links, nil
}

// Join links a GPU to those of other processes, by NCCL. On rank 0, meet is given an id and must
// publish it. On the others it is given nil, and must wait for that id. Either way it returns the id.
func (d *Device) Join(ctx context.Context, rank, count int, meet func(ctx context.Context, id []byte) ([]byte, error)) (*Link, error) {
	if d.Info().Host {
		return nil, usage.Errorf(`ranks in separate processes are joined by NCCL, which needs a GPU in each; on the CPU, use one process with devices = ["cpu", "cpu"]`)
	}
	library, _, err := cuda.FindNCCL()
	if err != nil {
		return nil, usage.Errorf("ranks in separate processes need NCCL: %w; install libnccl.so.2, as with `pip install nvidia-nccl-cu12`, or name it in %s", err, nccl.Variable)
	}
	return d.join(ctx, library, func(ctx context.Context) (id nccl.ID, err error) {
		var bytes []byte
		if rank == 0 {
			if id, err = library.NewID(); err != nil {
				return id, err
			}
			bytes = id.Bytes[:]
		}
		if bytes, err = meet(ctx, bytes); err == nil && len(bytes) != len(id.Bytes) {
			err = fmt.Errorf("NCCL's id has %d bytes, not %d", len(bytes), len(id.Bytes))
		}
		copy(id.Bytes[:], bytes)
		return id, err
	}, rank, count)
}

func (d *Device) join(ctx context.Context, library *nccl.Library, findID func(context.Context) (nccl.ID, error), rank, count int) (*Link, error) {
	l := &Link{Means: "NCCL " + library.Version, device: d, rank: rank, patience: defaultPatience}
	if setting := os.Getenv(patienceVariable); setting != "" {
		seconds, err := strconv.ParseUint(setting, 10, 24)
		if l.patience = time.Duration(seconds) * time.Second; err != nil || seconds == 0 {
			return nil, usage.Errorf("%s is %q; it must be a whole number of seconds, at least 1", patienceVariable, setting)
		}
	}
	ctx, cancel := within(ctx, joinFactor*l.patience)
	defer cancel()
	// In one process, an allocation could wait for another device's collective, which waits for this one.
	memory, err := d.Alloc(selfTestValues * ops.F32.Size())
	if err != nil {
		return nil, err
	}
	id, err := findID(ctx)
	if err == nil {
		l.comm, err = cuda.Join(ctx, d.backend, library, id, rank, count)
	}
	if err == nil {
		if err = l.selfTest(ctx, memory.View(0, ops.F32, selfTestValues), count); err != nil {
			l.comm.Abandon()
			err = errors.Join(err, l.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s could not join the other GPUs through %s (NCCL_DEBUG=INFO may say why): %w", d.Info().Name, l.Means, err)
	}
	d.Free(memory) // after a failure that could hang, so it is left to Close
	return l, nil
}

func within(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, patience, fmt.Errorf("no answer in %g seconds (%s)", patience.Seconds(), patienceVariable))
}

const selfTestValues = 1<<16 + 3

// selfTest makes a copy and a sum of whole numbers, which no order of adding can round. The sum is last because
// it ends only once every rank has queued its part. Until then, freeing memory could lock one out of the driver.
func (l *Link) selfTest(ctx context.Context, buffer ops.Buffer, count int) error {
	const period = 13
	values := make([]float32, buffer.Len)
	for _, c := range []struct {
		name   string
		run    func(context.Context, ops.Buffer) error
		factor int
	}{{"copy", l.Copy, 1}, {"sum", l.Sum, count * (count + 1) / 2}} {
		for i := range values {
			values[i] = float32((l.rank + 1) * (i%period + 1))
		}
		l.device.Upload(buffer, ops.AsBytes(values))
		if err := cmp.Or(c.run(ctx, buffer), l.device.Download(ops.AsBytes(values), buffer)); err != nil {
			return err
		}
		for i, got := range values {
			if want := float32(c.factor * (i%period + 1)); got != want {
				return fmt.Errorf("a %s over %d devices gave %g for %g, at element %d", c.name, count, got, want, i)
			}
		}
	}
	return nil
}

// Sum replaces a buffer of float32 with its sum over the devices. All get the same bits.
func (l *Link) Sum(ctx context.Context, b ops.Buffer) error {
	if l.host != nil {
		return l.host.sum(ctx, l.device, l.rank, b, len(l.host.parts))
	}
	return l.afterSync(ctx, func(ctx context.Context) error { return l.comm.Sum(ctx, cuda.Address(b), b.Len) })
}

// Copy replaces a buffer of float32 with the first device's.
func (l *Link) Copy(ctx context.Context, b ops.Buffer) error {
	if l.host != nil {
		return l.host.sum(ctx, l.device, l.rank, b, 1)
	}
	return l.afterSync(ctx, func(ctx context.Context) error { return l.comm.Copy(ctx, cuda.Address(b), b.Bytes(), 0) })
}

// afterSync orders NCCL's stream after the device's own.
func (l *Link) afterSync(ctx context.Context, collective func(context.Context) error) error {
	if err := l.device.Sync(); err != nil {
		return err
	}
	ctx, cancel := within(ctx, l.patience)
	defer cancel()
	return collective(ctx)
}

// Gather returns a few bytes of each rank, in order. Like Pass it needs a link from Join, and may run while the device computes.
func (l *Link) Gather(ctx context.Context, mine []byte) ([]byte, error) {
	ctx, cancel := within(ctx, l.patience)
	defer cancel()
	return l.comm.Gather(ctx, mine)
}

// Pass carries size bytes from one rank to each other that gives a message to fill. All ranks take part.
func (l *Link) Pass(ctx context.Context, message []byte, size, from int) error {
	ctx, cancel := within(ctx, l.patience)
	defer cancel()
	return l.comm.Pass(ctx, message, size, from)
}

// Close ends the link, before its device is closed. The links of one process end together, by CloseLinks.
func (l *Link) Close() error {
	if l == nil || l.comm == nil {
		return nil
	}
	return l.comm.Close()
}

// CloseLinks closes them all at once, since each may wait for the others.
func CloseLinks(links []*Link) error {
	errs := make([]error, len(links))
	var closing sync.WaitGroup
	for i, l := range links {
		closing.Go(func() { errs[i] = l.Close() })
	}
	closing.Wait()
	return errors.Join(errs...)
}
