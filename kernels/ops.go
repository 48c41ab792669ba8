package kernels

import "hone/kernels/ops"

// Buffers, shapes and passes. Each is documented with the back ends' contract, in internal/ops.
type (
	Type           = ops.Type
	Buffer         = ops.Buffer
	Weight         = ops.Weight
	LoRA           = ops.LoRA
	Limits         = ops.Limits
	Workload       = ops.Workload
	Projection     = ops.Projection
	Pass           = ops.Pass
	Segment        = ops.Segment
	Span           = ops.Span
	AttentionShape = ops.AttentionShape
	DeltaShape     = ops.DeltaShape
	Rope           = ops.Rope
	ConvWeights    = ops.ConvWeights
)

// The operands of each operation.
type (
	Embed             = ops.Embed
	AddNorm           = ops.AddNorm
	AddNormBackward   = ops.AddNormBackward
	Linear            = ops.Linear
	LinearBackward    = ops.LinearBackward
	SwiGLU            = ops.SwiGLU
	SwiGLUBackward    = ops.SwiGLUBackward
	RopeStore         = ops.RopeStore
	RopeStoreBackward = ops.RopeStoreBackward
	Attention         = ops.Attention
	AttentionBackward = ops.AttentionBackward
	Gate              = ops.Gate
	GateBackward      = ops.GateBackward
	Conv              = ops.Conv
	ConvBackward      = ops.ConvBackward
	DeltaNet          = ops.DeltaNet
	DeltaNetBackward  = ops.DeltaNetBackward
	GatedNorm         = ops.GatedNorm
	GatedNormBackward = ops.GatedNormBackward
	Head              = ops.Head
	HeadBackward      = ops.HeadBackward
	Sample            = ops.Sample
	SumSquares        = ops.SumSquares
	AdamW             = ops.AdamW
)

// Element types, and the constants of the contract.
const (
	Byte = ops.Byte
	BF16 = ops.BF16
	F32  = ops.F32
	I32  = ops.I32

	MaxSpan   = ops.MaxSpan
	NoSlot    = ops.NoSlot
	ConvWidth = ops.ConvWidth
	DrawLen   = ops.DrawLen
)

// AsBytes returns the memory of s, for Upload and Download.
func AsBytes[T ops.Element](s []T) []byte { return ops.AsBytes(s) }
