package bench

import (
	"slices"

	"hone/kernels/cpu/amx"
)

type tileOfSums [16 * 16]float32

// dotTiles adds ones x ones to four tiles, that many times each, and stores them.
//
//go:noescape
func dotTiles(config *amx.Config, times int, ones *uint16, sums *[4]tileOfSums)

// tileLoop takes one product of whole tiles as a round, so it needs a multiple of four.
func tileLoop() arithmeticLoop {
	const bfloatOne = 0x3f80
	config, ones := amx.Product(16, 16), slices.Repeat([]uint16{bfloatOne}, 16*32)
	return arithmeticLoop{"AMX bfloat16", len(tileOfSums{}), 32, func(rounds int) float32 {
		var sums [4]tileOfSums
		dotTiles(&config, rounds/len(sums), &ones[0], &sums)
		return sums[0][0] + sums[1][0] + sums[2][0] + sums[3][0]
	}}
}
