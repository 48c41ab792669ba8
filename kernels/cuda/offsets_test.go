package cuda

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/kernels/ops"
)

// A pool of over 2^32 elements is too large for a test. So only its last rows exist, and the
// kernels get the address at which it would start; an offset that wraps around lands far outside.
func TestPoolRowsPastTwoBillionElements(t *testing.T) {
	for _, precision := range precisions {
		b := openEmulated(t, precision, 0)
		require.Equal(t, attendAtRow(t, b, 0), attendAtRow(t, b, 1<<26), precision)
	}
}

// attendAtRow runs an attention layer forward and backward, with its keys from that row of the
// pools on, and returns the gradient of the projection.
func attendAtRow(t *testing.T, b *backend, row int) []byte {
	const n = 5
	shape := ops.AttentionShape{Heads: 2, KVHeads: 1, Dim: 64}
	random := rand.New(rand.NewPCG(1, 2))
	buffer := func(of ops.Type, length int) ops.Buffer { return randomBuffer(t, b, random, of, length) }
	pool := func(of ops.Type) ops.Buffer {
		last, absent := buffer(of, n*shape.KVWidth()), row*shape.KVWidth()
		return ops.Buffer{Block: &ops.Block{Addr: address(last) - uint64(absent*of.Size())}, Len: absent + last.Len, Type: of}
	}
	queries := func() ops.Buffer { return buffer(b.act, n*shape.QWidth()) }
	keys, values, dKeys, dValues := pool(b.act), pool(b.act), pool(ops.F32), pool(ops.F32)
	proj, dProj := buffer(b.act, n*shape.ProjWidth()), buffer(b.act, n*shape.ProjWidth())
	q, dq, out, dOut, logSum := queries(), queries(), queries(), queries(), buffer(ops.F32, n*shape.Heads)
	rope := ops.Rope{Freqs: buffer(ops.F32, 8), Scale: 1}

	limits := tinyLimits
	limits.Tokens, limits.Context, limits.Backward, limits.Attention = n, n, true, shape
	require.NoError(t, b.Reserve(limits))
	pass := passOfTokens(n)
	pass.Segments[0].Spans[0].Row = row
	b.SetPass(pass)
	b.RopeStore(ops.RopeStore{Q: q, Keys: keys, Values: values, Proj: proj, Rope: rope, Shape: shape})
	b.Attention(ops.Attention{Out: out, LogSum: logSum, Q: q, Keys: keys, Values: values, Shape: shape})
	b.AttentionBackward(ops.AttentionBackward{
		DQ: dq, DKeys: dKeys, DValues: dValues, DOut: dOut, Out: out, LogSum: logSum, Q: q, Keys: keys, Values: values, Shape: shape,
	})
	b.RopeStoreBackward(ops.RopeStoreBackward{DProj: dProj, DQ: dq, DKeys: dKeys, DValues: dValues, Proj: proj, Rope: rope, Shape: shape})
	gradient := make([]byte, dProj.Bytes())
	require.NoError(t, b.Download(gradient, dProj))
	return gradient
}
