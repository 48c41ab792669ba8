package cuda

import "hone/kernels/ops"

const (
	sampleChunk    = 256 // CHUNK of sample.cu
	chunksPerBlock = 8
)

type sampleScratch struct {
	logits       ops.Buffer
	tops, masses ops.Buffer // of each chunk of logits
}

func takeSampleScratch(a *arena, rows, vocab int) sampleScratch {
	rows = min(rows, logitRows)
	chunks := rows * ceilDiv(vocab, sampleChunk)
	return sampleScratch{a.take(ops.F32, rows*vocab), a.take(ops.F32, chunks), a.take(ops.F32, chunks)}
}

var _ = declareScratch(func(a *arena, l ops.Limits, _ ops.Type) { takeSampleScratch(a, l.SampleRows, l.Vocab) })

func (b *backend) Sample(op ops.Sample) {
	vocab, hidden, n := op.W.Rows, op.W.Cols, op.Token.Len
	s := takeSampleScratch(b.scratch(), n, vocab)
	for first := 0; first < n; first += logitRows {
		m, x := min(logitRows, n-first), operand{op.X, hidden}.from(first, false)
		draws := op.Draws.Slice(first*ops.DrawLen, m*ops.DrawLen)
		b.launchDecode(product{c: s.logits, m: m, n: vocab, base: term{x, b.weight(op.W), hidden}}, ops.Buffer{}, adapter{})
		b.launch(kernel{name: "sample_chunks", grid: grid{ceilDiv(vocab, chunksPerBlock*sampleChunk), m}, threads: chunksPerBlock * warpSize},
			s.tops, s.masses, s.logits, draws, vocab)
		b.launch(overVocab("sample", m, vocab), op.Token.Slice(first, m), op.LogProb.Slice(first, m), s.tops, s.masses, s.logits, draws, vocab)
	}
}
