// Package ranks joins the processes that train one run. All that they say to each other goes through NCCL.
//
// A goroutine in each process gathers a small header from every rank, round after round, whatever the
// process is doing. The headers announce messages and agree on collectives. They are also a heartbeat:
// NCCL notices a lost peer on some transports only, but a round that does not end is noticed on all.
package ranks

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hone/kernels"
)

// idlePause follows a round in which no rank had anything to say.
const idlePause = 10 * time.Millisecond

// ErrDismissed is the cause of an exchange that rank 0 has ended.
var ErrDismissed = errors.New("rank 0 has ended")

// header is what a rank says in each round.
type header struct {
	Size    int64 // of its parcel, or 0
	Ready   bool  // for Together
	Stop    bool  // it asks rank 0 to stop the run
	Leaving bool
}

type envelope struct {
	to      int
	message []byte
}

// collective is a call of Together.
type collective struct {
	withdrawn context.Context
	run       func(context.Context) error
	done      chan error
}

// Exchange is one rank's part. Its methods are safe for concurrent use.
type Exchange struct {
	*roll
	// Link is for use within Together.
	Link *kernels.Link

	ctx   context.Context
	end   context.CancelCauseFunc
	ended chan error // what closing the link gave

	outbox      chan envelope
	inboxes     []chan []byte // by sender
	collectives chan collective
	stopping    atomic.Bool
	leaving     atomic.Bool
	stop        chan struct{}
}

// mailboxSize is beyond what the ranks send before they wait for an answer.
const mailboxSize = 8

// Open enters this process in the folder of its attempt, under root. Close must follow.
func Open(root, attempt string, index, count int) (*Exchange, error) {
	r, err := openRoll(root, attempt, index, count)
	if err != nil {
		return nil, err
	}
	x := &Exchange{roll: r, outbox: make(chan envelope, mailboxSize*count), collectives: make(chan collective, 1), stop: make(chan struct{})}
	x.ctx, x.end = context.WithCancelCause(context.Background())
	for range count {
		x.inboxes = append(x.inboxes, make(chan []byte, mailboxSize))
	}
	return x, nil
}

// Join waits for all the ranks, within a deadline.
func (x *Exchange) Join(ctx context.Context, device *kernels.Device) (err error) {
	joining, cancel := x.untilBlame(ctx)
	defer cancel()
	if x.Link, err = device.Join(joining, x.index, x.count, x.meet); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return x.explainJoin(err)
	}
	x.ended = make(chan error, 1)
	go func() {
		cause := x.rounds()
		closed := make(chan error, 1)
		go func() { closed <- x.Link.Close() }() // an abort may be what tells the others
		if !errors.Is(cause, ErrDismissed) {
			cause = x.explainLoss(cause)
		}
		x.end(cause)
		x.ended <- <-closed
	}()
	return nil
}

// Context ends with the exchange. Its cause is ErrDismissed, or says what was lost.
func (x *Exchange) Context() context.Context { return x.ctx }

// Send queues a message to or from rank 0. Those to one rank arrive in order, unless the exchange ends.
func (x *Exchange) Send(to int, message []byte) {
	select {
	case x.outbox <- envelope{to, message}:
	case <-x.ctx.Done():
	}
}

// Receive waits for a rank's next message. It returns those that came before the exchange ended, and then its cause.
func (x *Exchange) Receive(from int) ([]byte, error) {
	select {
	case message := <-x.inboxes[from]:
		return message, nil
	case <-x.ctx.Done():
	}
	select {
	case message := <-x.inboxes[from]:
		return message, nil
	default:
		return nil, context.Cause(x.ctx)
	}
}

// Together runs a collective between two rounds, once every rank has called it. Until then ctx withdraws the call.
func (x *Exchange) Together(ctx context.Context, run func(context.Context) error) error {
	c := collective{ctx, run, make(chan error, 1)}
	select {
	case x.collectives <- c:
	case <-x.ctx.Done():
	}
	select {
	case err := <-c.done:
		return err
	case <-x.ctx.Done():
		return context.Cause(x.ctx)
	}
}

// RequestStop closes every rank's StopRequested.
func (x *Exchange) RequestStop() { x.stopping.Store(true) }

// StopRequested returns a channel that RequestStop closes, from any rank.
func (x *Exchange) StopRequested() <-chan struct{} { return x.stop }

// rounds returns why they ended.
func (x *Exchange) rounds() error {
	var waiting *collective
	stop := sync.OnceFunc(func() { close(x.stop) })
	for {
		if waiting == nil && len(x.collectives) > 0 {
			waiting = new(<-x.collectives)
		}
		if waiting != nil && waiting.withdrawn.Err() != nil {
			waiting.done <- waiting.withdrawn.Err()
			waiting = nil
		}
		headers, err := x.round(waiting != nil)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(headers, func(h header) bool { return h.Stop }) {
			stop()
		}
		switch leaver := slices.IndexFunc(headers, func(h header) bool { return h.Leaving }); {
		case leaver == 0:
			return ErrDismissed
		case leaver > 0:
			return errors.New(x.Name(leaver) + " left")
		case !slices.ContainsFunc(headers, func(h header) bool { return !h.Ready }):
			if err := waiting.run(x.ctx); err != nil {
				return err
			}
			waiting.done <- nil
			waiting = nil
		case !slices.ContainsFunc(headers, func(h header) bool { return h.Size > 0 }):
			time.Sleep(idlePause)
		}
	}
}

// round gathers the headers, and carries the messages that they announce.
func (x *Exchange) round(ready bool) ([]header, error) {
	leaving := x.leaving.Load() // read first, so that all that was sent before Close is in the parcel
	out := x.pack()
	said, err := binary.Append(nil, binary.LittleEndian, header{int64(len(out)), ready, x.stopping.Load(), leaving && out == nil})
	if err != nil {
		return nil, err
	}
	all, err := x.Link.Gather(x.ctx, said)
	headers := make([]header, x.count)
	if _, undecoded := binary.Decode(all, binary.LittleEndian, headers); err != nil || undecoded != nil {
		return nil, cmp.Or(err, undecoded)
	}
	for from, h := range headers {
		if h.Size == 0 {
			continue
		}
		var parcel []byte
		if from == x.index {
			parcel = out
		} else if from == 0 || x.index == 0 {
			parcel = make([]byte, h.Size)
		}
		if err := x.Link.Pass(x.ctx, parcel, int(h.Size), from); err != nil {
			return nil, err
		}
		x.unpack(parcel, from)
	}
	return headers, nil
}

// pack empties the outbox into one parcel, so that the last rank gets its order as early as the first.
func (x *Exchange) pack() (parcel []byte) {
	for range len(x.outbox) {
		e := <-x.outbox
		parcel = binary.LittleEndian.AppendUint64(parcel, uint64(e.to))
		parcel = binary.LittleEndian.AppendUint64(parcel, uint64(len(e.message)))
		parcel = append(parcel, e.message...)
	}
	return parcel
}

// unpack delivers a parcel's messages for this rank.
func (x *Exchange) unpack(parcel []byte, from int) {
	for len(parcel) > 0 {
		to, size, rest := binary.LittleEndian.Uint64(parcel), binary.LittleEndian.Uint64(parcel[8:]), parcel[16:]
		if parcel = rest[size:]; to == uint64(x.index) {
			x.inboxes[from] <- rest[:size]
		}
	}
}

// Close leaves once the queued messages are sent. On rank 0 that dismisses the others.
func (x *Exchange) Close() (err error) {
	if x.leaving.Store(true); x.ended != nil {
		err = <-x.ended
	}
	x.close(x.index == 0 && errors.Is(context.Cause(x.ctx), ErrDismissed))
	return err
}
