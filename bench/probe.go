package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"hone/internal/bf16"
	"hone/internal/random"
	"hone/kernels"
	"hone/kernels/ops"
)

// Limit is the most that a machine was seen to do in a second.
type Limit struct {
	PerSecond float64 `json:"per_second"`
	Method    string  `json:"method"`
	// Independent is false where one of hone's own kernels set the limit, which the machine may then exceed.
	Independent bool `json:"independent"`
}

func (l *Limit) raise(perSecond float64, independent bool, format string, args ...any) {
	if perSecond > l.PerSecond {
		*l = Limit{perSecond, fmt.Sprintf(format, args...), independent}
	}
}

const (
	line = 64 // bytes in a cache line
	// slowProbe is the time beyond which a probe of the device's kernels grows no further.
	slowProbe = 50 * time.Millisecond
)

// A prober measures a device's limits.
type prober struct {
	ctx    context.Context
	device *kernels.Device
	tries  int
	bytes  int // read for the bandwidth: many times any cache
	side   int // of the largest matmul
}

// best returns the shortest of several runs, since other programs only ever add time.
func (p prober) best(run func()) (time.Duration, error) {
	var shortest time.Duration
	for i := range p.tries {
		if err := p.ctx.Err(); err != nil {
			return 0, err
		}
		start := time.Now()
		run()
		if err := p.device.Sync(); err != nil {
			return 0, err
		}
		if took := time.Since(start); i == 0 || took < shortest {
			shortest = took
		}
	}
	return max(shortest, 1), nil
}

func onEachThread(work func(thread int)) {
	var all sync.WaitGroup
	for thread := range runtime.GOMAXPROCS(0) {
		all.Go(func() { work(thread) })
	}
	all.Wait()
}

// arithmeticLoop multiplies and adds in registers. Its run returns how many products one lane has summed.
type arithmeticLoop struct {
	name            string
	lanes, products int // products of a lane in a round
	run             func(rounds int) float32
}

// rounds keeps a lane's count exact in float32.
const rounds = 1 << 19

func (l arithmeticLoop) sound() bool { return l.run(rounds) == float32(rounds*l.products) }

// matmulPeak is the fastest of the loops in registers and of Linear, by hone's kernels or by cuBLAS.
func (p prober) matmulPeak() (peak Limit, err error) {
	if p.device.Info().Host {
		const repeats = 40
		threads := runtime.GOMAXPROCS(0)
		for _, l := range arithmeticLoops(p.device.Precision() == ops.BF16) {
			if !l.sound() {
				continue
			}
			took, err := p.best(func() {
				onEachThread(func(int) {
					for range repeats {
						l.run(rounds)
					}
				})
			})
			if err != nil {
				return peak, err
			}
			flops := 2 * float64(threads*l.lanes*l.products) * repeats * rounds
			peak.raise(flops/took.Seconds(), true, "%s multiply-adds in registers, on %d threads, best of %d", l.name, threads, p.tries)
		}
	}
	for side := 128; side <= p.side; side *= 2 {
		took, err := p.linear(side)
		if err != nil {
			return peak, err
		}
		library := p.device.Info().Library
		peak.raise(2*float64(side*side*side)/took.Seconds(), library != "", "%s on square matrices of %d, best of %d",
			cmp.Or(library, "hone's own Linear"), side, p.tries)
		if took > slowProbe {
			break
		}
	}
	return peak, nil
}

// linear times a product of random squares: on zeros, a chip draws less power and clocks higher.
func (p prober) linear(side int) (time.Duration, error) {
	d, act := p.device, p.device.Info().Act
	op := ops.Linear{W: ops.Weight{Rows: side, Cols: side, Format: ops.WeightBF16}}
	layout := func(a *kernels.Arena) {
		op.W.Data, op.X, op.Y = a.Take(ops.Byte, d.WeightBytes(op.W)), a.Take(act, side*side), a.Take(act, side*side)
	}
	if err := d.Tune(ops.Workload{Tokens: side, Projections: []ops.Projection{{In: side, Parts: []int{side}}}, Libraries: true}); err != nil {
		return 0, err
	}
	if err := d.Reserve(probeLimits(side)); err != nil {
		return 0, err
	}
	d.SetPass(&ops.Pass{Training: true})
	memory, err := d.Alloc(kernels.Measure(layout))
	if err != nil {
		return 0, err
	}
	defer d.Free(memory)
	layout(kernels.NewArena(memory))

	floats, halves := make([]float32, 2*side), make([]uint16, 2*side)
	for i := range floats {
		floats[i] = random.Uniform(uint64(i)) - 0.5
		halves[i] = bf16.From(floats[i])
	}
	var weight, input []byte
	for row := range side {
		weight = append(weight, ops.AsBytes(halves[row:][:side])...)
		if act == ops.F32 {
			input = append(input, ops.AsBytes(floats[row:][:side])...)
		}
	}
	if act == ops.BF16 {
		input = weight
	}
	d.LoadWeight(op.W, 0, weight)
	d.Upload(op.X, input)
	return p.best(func() { d.Linear(op) })
}

func probeLimits(side int) ops.Limits {
	return ops.Limits{
		Tokens: side, Segments: 1, Spans: 1, Context: 1, Hidden: side, Vocab: 1, Widest: side,
		Attention: ops.AttentionShape{Heads: 1, KVHeads: 1, Dim: 2},
	}
}

// readLoop reads all of a slice whose length is a positive multiple of four lines.
type readLoop struct {
	name string
	run  func([]byte)
}

var plainRead = readLoop{"a load from each cache line", func(b []byte) {
	var sum byte
	for i := 0; i < len(b); i += line {
		sum += b[i]
	}
	b[0] = sum // so that the loads are kept
}}

func (p prober) bandwidth() (Limit, error) {
	free, err := p.device.Available()
	if err != nil {
		return Limit{}, err
	}
	buffer, err := p.device.Alloc(max(min(p.bytes, free/2)>>20, 1) << 20)
	if err != nil {
		return Limit{}, err
	}
	defer p.device.Free(buffer)
	if p.device.Info().Host {
		return p.hostBandwidth(buffer.Block.Host)
	}
	return p.gpuBandwidth(buffer)
}

func (p prober) hostBandwidth(data []byte) (limit Limit, err error) {
	// Pages that are untouched, or equal, may all be one page.
	for i := 0; i < len(data); i += 4096 {
		binary.LittleEndian.PutUint64(data[i:], uint64(i+1))
	}
	threads := runtime.GOMAXPROCS(0)
	share := len(data) / threads &^ (4*line - 1)
	for _, l := range readLoops() {
		took, err := p.best(func() { onEachThread(func(thread int) { l.run(data[thread*share:][:share]) }) })
		if err != nil {
			return limit, err
		}
		limit.raise(float64(threads*share)/took.Seconds(), true, "reading %s by %s, on %d threads, best of %d",
			humanize.IBytes(uint64(len(data))), l.name, threads, p.tries)
	}
	return limit, nil
}

// gpuBandwidth is the faster of the driver's writing and hone's reading.
func (p prober) gpuBandwidth(buffer ops.Buffer) (limit Limit, err error) {
	d, size := p.device, humanize.IBytes(uint64(buffer.Len))
	if err := d.Reserve(probeLimits(1)); err != nil {
		return limit, err
	}
	took, err := p.best(func() { d.Zero(buffer) })
	if err != nil {
		return limit, err
	}
	limit.raise(float64(buffer.Len)/took.Seconds(), true, "the driver's memset of %s, best of %d", size, p.tries)
	out, x := buffer.View(0, ops.F32, 1), buffer.View(4*line, ops.F32, buffer.Len/4-line)
	if took, err = p.best(func() { d.SumSquares(ops.SumSquares{Out: out, X: x}) }); err != nil {
		return limit, err
	}
	limit.raise(float64(x.Bytes())/took.Seconds(), false, "hone's own SumSquares reading %s, best of %d", size, p.tries)
	return limit, nil
}
