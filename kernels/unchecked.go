package kernels

import (
	"hone/kernels/cuda"
	"hone/kernels/ops"
)

// OpenUnchecked is Open for timing a GPU that fails its self-test. The kernels in skip are not
// launched. Its results are worthless: those that would stop an engine are replaced by zeros.
func OpenUnchecked(name, precision string, skip []string) (*Device, error) {
	d, err := open(name, precision, "", cuda.Open, cuda.Options{Skip: skip, Unverified: true})
	if err == nil {
		d.backend = unchecked{d.backend, len(skip) > 0}
	}
	return d, err
}

type unchecked struct {
	backend
	skips bool
}

func (b unchecked) Sample(o ops.Sample) {
	b.backend.Sample(o)
	b.Zero(o.LogProb)
	if b.skips { // it may have drawn nothing, and the next step would look that up
		b.Zero(o.Token)
	}
}

func (b unchecked) SumSquares(o ops.SumSquares) {
	b.backend.SumSquares(o)
	b.Zero(o.Out)
}
