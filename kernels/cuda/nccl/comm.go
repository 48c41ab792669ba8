package nccl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"hone/kernels/cuda/driver"
)

const (
	// bufferBytes is the device memory that the host's bytes pass through.
	bufferBytes = 4 << 20
	// The pauses between polls double from the first to the longest.
	firstPause, longestPause = 20 * time.Microsecond, 2 * time.Millisecond
	// leaveTime bounds each way of leaving: in good order, and then by an abort.
	leaveTime = 10 * time.Second
)

// ErrStuck means that NCCL did not return from an abort. Freeing the device's memory could now wait for ever.
var ErrStuck = errors.New("NCCL did not return from an abort")

// Comm is one rank of a communicator. It has a stream and a thread of its own, so that the device may compute meanwhile.
// All ranks must make the same calls in the same order, from one goroutine at a time.
//
// Nothing here waits on the device, since a collective that has lost a rank never ends. Each call polls until
// it is done, NCCL reports an error, or its context ends. After any error, only Close is of use.
type Comm struct {
	library     *Library
	stream      *driver.Stream
	handle      uintptr
	rank, count int
	buffer      uint64
	err         error
	// unanswered is a query that the driver had not answered when its context ended. It still has the thread.
	unanswered <-chan answer
}

// answer says whether a stream's work is done.
type answer struct {
	done bool
	err  error
}

// Join makes the device one of count ranks, and waits for the others.
func (l *Library) Join(ctx context.Context, device driver.Device, id ID, rank, count int) (_ *Comm, err error) {
	c := &Comm{library: l, rank: rank, count: count}
	if c.stream, err = device.Open(); err != nil {
		return nil, err
	}
	if c.buffer, c.err = c.stream.Alloc(bufferBytes); c.err == nil {
		c.err = c.call(ctx, "ncclCommInitRankConfig", func(uintptr) int32 {
			return l.initRank(&c.handle, int32(count), id, int32(rank), nonblocking())
		})
	}
	if err := c.err; err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// call makes a call of NCCL's, and waits for it and for the work that it queued.
func (c *Comm) call(ctx context.Context, name string, f func(stream uintptr) int32) error {
	if c.err == nil {
		c.err = c.stream.Call(func(stream uintptr) error { return c.library.check(name, f(stream)) })
	}
	for pause := firstPause; c.err == nil; pause = min(2*pause, longestPause) {
		var done bool
		if done, c.err = c.poll(ctx, name); done || c.err != nil {
			break
		}
		select {
		case <-ctx.Done():
			c.err = fmt.Errorf("%s: %w", name, context.Cause(ctx))
		case <-time.After(pause):
		}
	}
	return c.err
}

// poll asks NCCL before the stream, since the work of a call in progress is not yet queued.
func (c *Comm) poll(ctx context.Context, name string) (done bool, err error) {
	var state int32
	err = c.stream.Call(func(uintptr) error {
		if err := c.library.check("ncclCommGetAsyncError", c.library.getAsyncError(c.handle, &state)); err != nil {
			return err
		}
		return c.library.check(name, state)
	})
	if err != nil || state == inProgress {
		return false, err
	}
	// Another thread may hold the driver's lock while it waits for the whole GPU, as cuMemFree does, and so for this collective.
	answered := make(chan answer, 1)
	go func() {
		done, err := c.stream.Idle()
		answered <- answer{done, err}
	}()
	select {
	case a := <-answered:
		return a.done, a.err
	case <-ctx.Done():
		c.unanswered = answered
		return false, fmt.Errorf("%s: %w", name, context.Cause(ctx))
	}
}

// Sum replaces n float32s on the device with their sums over the ranks.
func (c *Comm) Sum(ctx context.Context, address uint64, n int) error {
	return c.call(ctx, "ncclAllReduce", func(stream uintptr) int32 {
		return c.library.allReduce(address, address, uint64(n), typeF32, opSum, c.handle, stream)
	})
}

// Copy replaces bytes on the device with those of the rank root.
func (c *Comm) Copy(ctx context.Context, address uint64, bytes, root int) error {
	return c.call(ctx, "ncclBroadcast", func(stream uintptr) int32 {
		return c.library.broadcast(address, address, uint64(bytes), typeUint8, int32(root), c.handle, stream)
	})
}

// Gather returns a few bytes of each rank, in order.
func (c *Comm) Gather(ctx context.Context, mine []byte) ([]byte, error) {
	if c.count*len(mine) > bufferBytes {
		return nil, fmt.Errorf("%d ranks are too many", c.count)
	}
	if c.err != nil {
		return nil, c.err
	}
	part := c.buffer + uint64(c.rank*len(mine))
	c.stream.Upload(part, mine)
	if err := c.call(ctx, "ncclAllGather", func(stream uintptr) int32 {
		return c.library.allGather(part, c.buffer, uint64(len(mine)), typeUint8, c.handle, stream)
	}); err != nil {
		return nil, err
	}
	all := make([]byte, c.count*len(mine))
	c.err = c.stream.Download(all, c.buffer)
	return all, c.err
}

// Pass carries size bytes from the host of one rank to each other that gives a message to fill.
// It is a broadcast, which needs no connections beyond the ring's.
func (c *Comm) Pass(ctx context.Context, message []byte, size, from int) error {
	for done := 0; done < size && c.err == nil; done += bufferBytes {
		n := min(size-done, bufferBytes)
		if c.rank == from {
			c.stream.Upload(c.buffer, message[done:][:n])
		}
		if c.Copy(ctx, c.buffer, n, from) == nil && c.rank != from && message != nil {
			c.err = c.stream.Download(message[done:][:n], c.buffer)
		}
	}
	return c.err
}

// Abandon makes Close abort, without a word to the other ranks.
func (c *Comm) Abandon() { c.err = errors.Join(c.err, errors.New("the communicator was abandoned")) }

// Close leaves the communicator, in good order if it has not failed. Ranks of one process must close at the same time.
func (c *Comm) Close() error {
	left := make(chan error, 1)
	go func() { left <- errors.Join(c.leave(), c.stream.Close()) }()
	select {
	case err := <-left:
		return err
	case <-time.After(2 * leaveTime):
		return ErrStuck
	}
}

func (c *Comm) leave() error {
	if c.handle == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
	defer cancel()
	if c.call(ctx, "ncclCommFinalize", func(uintptr) int32 { return c.library.finalize(c.handle) }) == nil {
		return c.stream.Call(func(uintptr) error { return c.library.check("ncclCommDestroy", c.library.destroy(c.handle)) })
	}
	abort := func(uintptr) error { return c.library.check("ncclCommAbort", c.library.abort(c.handle)) }
	if c.unanswered == nil {
		return c.stream.Call(abort) // NCCL 2.18 knows of a call in progress only on the thread that made it
	}
	defer func() { <-c.unanswered }()
	return abort(0)
}
