package oracle

import (
	"math"
	"slices"

	"hone/kernels/ops"
)

func (*backend) Head(op ops.Head) {
	var x, dLogits []vector
	for _, row := range ops.Host[int32](op.Rows) {
		x = append(x, matrix{op.X, op.W.Cols}.row(int(row)))
	}
	coldness := 1 / float64(op.Temperature)
	for i, logits := range timesTransposed(x, weightOf(op.W)) {
		logits = scaled(coldness, logits)
		p, logSum := softmax(logits)
		target := ops.Host[int32](op.Targets)[i]
		matrix{op.LogProb, 1}.set(i, 0, logits[target]-logSum)
		matrix{op.Entropy, 1}.set(i, 0, logSum-dot(p, logits))
		dLogits = append(dLogits, scaled(-coldness, p))
		dLogits[i][target] += coldness
	}
	if op.Grad.Present() {
		for i, grad := range times(dLogits, weightOf(op.W)) {
			matrix{op.Grad, op.W.Cols}.set(i, 0, grad...)
		}
	}
}

func (b *backend) HeadBackward(op ops.HeadBackward) {
	d, scale := op.Grad.Len/op.Rows.Len, values(op.Scale)
	b.Zero(op.DX)
	for i, row := range ops.Host[int32](op.Rows) {
		matrix{op.DX, d}.set(int(row), 0, scaled(scale[i], matrix{op.Grad, d}.row(i))...)
	}
}

// Lottery is what one row of Sample draws from.
type Lottery struct {
	LogProb []float64 // of each token, before the filters; nil if the logits are not finite
	Chance  []float64 // of each token being drawn
	Uniform float64
}

// Lotteries returns the lottery of each row of op, whose inputs are on the host.
// It lets a checker judge a draw that rounding has moved to a neighbouring token.
func Lotteries(op ops.Sample) []Lottery {
	var lotteries []Lottery
	for i, logits := range timesTransposed(matrix{op.X, op.W.Cols}.all(), weightOf(op.W)) {
		draw := matrix{op.Draws, ops.DrawLen}.row(i)
		lotteries = append(lotteries, newLottery(logits, draw[0], int(draw[1]), draw[2], draw[3]))
	}
	return lotteries
}

func newLottery(logits vector, temperature float64, topK int, topP, uniform float64) Lottery {
	if slices.ContainsFunc(logits, func(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) }) {
		return Lottery{}
	}
	if temperature > 0 {
		logits = scaled(1/temperature, logits)
	}
	_, logSum := softmax(logits)
	l := Lottery{
		LogProb: mapped(func(x float64) float64 { return x - logSum }, logits),
		Chance:  make(vector, len(logits)),
		Uniform: uniform,
	}
	if temperature == 0 {
		l.Chance[slices.Index(logits, slices.Max(logits))] = 1
		return l
	}

	kept := slices.Sorted(slices.Values(logits))
	slices.Reverse(kept)
	keepDownTo := func(i int) { kept = slices.DeleteFunc(kept, below(kept[i])) }
	if topK > 0 && topK < len(kept) {
		keepDownTo(topK - 1)
	}
	if topP < 1 {
		p, _ := softmax(kept)
		last := 0
		for mass := p[0]; mass < topP && last+1 < len(p); mass += p[last] {
			last++
		}
		keepDownTo(last)
	}
	_, logKept := softmax(kept)
	for id, logit := range logits {
		if logit >= kept[len(kept)-1] {
			l.Chance[id] = math.Exp(logit - logKept)
		}
	}
	return l
}

func below(limit float64) func(float64) bool { return func(x float64) bool { return x < limit } }

func (l Lottery) draw() (token int, logProb float64) {
	if l.LogProb == nil {
		return 0, math.NaN()
	}
	sum := 0.0
	for id, chance := range l.Chance {
		if chance > 0 && sum <= l.Uniform {
			token = id
		}
		sum += chance
	}
	return token, l.LogProb[token]
}

func (*backend) Sample(op ops.Sample) {
	for i, lottery := range Lotteries(op) {
		token, logProb := lottery.draw()
		ops.Host[int32](op.Token)[i] = int32(token)
		matrix{op.LogProb, 1}.set(i, 0, logProb)
	}
}
