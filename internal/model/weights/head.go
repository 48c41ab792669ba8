package weights

import (
	"encoding/binary"
	"math"
	"slices"
)

// HighestChance returns a bound on the probability that any adapter can give to the tokens together, and how many
// others share it with them. It is below 1 where the head's row for the first is all but equal to other rows,
// as for the tokens that a base model never saw: an adapter changes the head's input, and never the head.
func (c *Checkpoint) HighestChance(tokens []int32) (chance float64, twins int, err error) {
	const decisive = 30 // a lead in logits that leaves another token no chance
	name := head
	if c.Config.Tied {
		name = embedding
	}
	gains, err := c.Floats("norm.weight")
	if err != nil {
		return 0, 0, err
	}
	for i := range gains {
		if c.Config.ZeroCentredNorm {
			gains[i]++
		}
	}
	width := c.Config.Hidden
	own, err := c.tensors[name].Row(int(tokens[0]))
	if err != nil {
		return 0, 0, err
	}
	// The head's input is gains times a vector of length sqrt(width), which bounds the lead over each other row.
	lead := func(row []byte, at func(row []byte, i int) float32) float64 {
		var squares float64
		for i := 0; i < width && squares < decisive*decisive; i++ {
			d := float64(gains[i] * (own[i] - at(row, i)))
			squares += d * d * float64(width)
		}
		return math.Sqrt(squares)
	}
	size, at := 4, func(row []byte, i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(row[4*i:])) }
	if c.IsBF16(name) {
		size, at = 2, func(row []byte, i int) float32 {
			return math.Float32frombits(uint32(binary.LittleEndian.Uint16(row[2*i:])) << 16)
		}
	}
	var ours, others float64
	err = c.Rows(name, c.IsBF16(name), func(id int, rows []byte) error {
		for row := range slices.Chunk(rows, size*width) {
			if gap := lead(row, at); gap < decisive && slices.Contains(tokens, int32(id)) {
				ours += math.Exp(gap)
			} else if gap < decisive {
				others, twins = others+math.Exp(-gap), twins+1
			}
			id++
		}
		return nil
	})
	return ours / (ours + others), twins, err
}
