package cuda

import "hone/kernels/ops"

// usualTokens is the size of pass that the adapters' products are split for.
const usualTokens = 4096

var _ = declareScratch(func(a *arena, l ops.Limits, act ops.Type) {
	takePartials(a, l)
	if l.Backward {
		a.take(act, l.Tokens*ops.MaxParts*l.Rank)
	}
})

func (b *backend) Linear(op ops.Linear) {
	if b.pass.Decode {
		b.decodeLinear(op)
		return
	}
	in, out := op.W.Cols, op.W.Rows
	n, x := op.X.Len/in, operand{op.X, in}
	partials := takePartials(b.scratch(), b.reserved.limits)
	y := product{c: op.Y, bias: op.Bias, m: n, n: out, base: term{x, b.weight(op.W), in}}

	if op.LoRA.Data.Present() {
		lora := b.adapter(op.LoRA)
		low := product{c: op.Low, m: n, n: lora.width, base: term{x, lora.a, in}}
		b.multiply(narrowTiling, narrowTiling.split(low, usualTokens), partials)
		y.low, y.parts, y.scale = term{operand{op.Low, lora.width}, lora.b, lora.rank}, lora.parts, op.LoRA.Scale
	}
	b.multiplyLarge(large{n: out, k: in}, y, partials)
}

// LinearBackward computes, with s the scale and DLow[:, part] = DY[:, part] B[part]:
//
//	DX = DY W + s DLow A;  DA += s DLow' X;  DB[part] += s DY[:, part]' Low[:, part]
func (b *backend) LinearBackward(op ops.LinearBackward) {
	in, out, rank, scale := op.W.Cols, op.W.Rows, op.LoRA.Rank, op.LoRA.Scale
	n, lora := op.X.Len/in, b.adapter(op.LoRA)
	scratch := b.scratch()
	partials := takePartials(scratch, b.reserved.limits)
	dLow := operand{scratch.take(b.act, n*lora.width), lora.width}
	x, dy, low := operand{op.X, in}, operand{op.DY, out}, operand{op.Low, lora.width}

	first := 0
	for part, rows := range op.LoRA.Parts {
		dyPart := dy.from(first, true)
		throughB := product{c: dLow.from(part*rank, true).data, cStride: lora.width, m: n, n: rank, base: term{dyPart, lora.b.from(first, false), rows}}
		b.multiply(narrowBackwardTiling, narrowBackwardTiling.split(throughB, n), partials)
		db := product{c: op.DB.Slice(first*rank, rows*rank), m: rows, n: rank, base: term{dyPart, low.from(part*rank, true), n}}
		b.addProduct(gradientTiling, db, partials, scale)
		first += rows
	}
	if op.DX.Present() {
		dx := product{c: op.DX, m: n, n: in, base: term{dy, b.weight(op.W), out}, low: term{dLow, lora.a, lora.width}, scale: scale}
		b.multiplyLarge(large{n: in, k: out, backward: true}, backwardTiling.split(dx, n), partials)
	}

	b.addProduct(gradientTiling, product{c: op.DA, m: lora.width, n: in, base: term{dLow, x, n}}, partials, scale)
}
