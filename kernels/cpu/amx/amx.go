// Package amx says whether this process may use Intel's matrix tiles, and describes their shapes.
//
// Tiles belong to a thread, and a goroutine may move between any two calls. So one
// assembly function configures them, computes and releases them. Go never pre-empts
// assembly, and Linux saves the tiles around a signal.
package amx

// Config is the operand of LDTILECFG.
type Config struct {
	Palette  uint8 // 1 has eight tiles, each of up to 16 rows of 64 bytes
	_        [15]byte
	RowBytes [16]uint16
	Rows     [16]uint8
}

// Product shapes the tiles for a 2 x 2 block of a product, 32 bfloat16 deep.
// Tiles 0 to 3 are sums of rows x cols, 4 and 5 are the left operand, and 6 and 7 the right.
func Product(rows, cols int) Config {
	r, b := uint8(rows), uint16(4*cols)
	return Config{
		Palette:  1,
		RowBytes: [16]uint16{b, b, b, b, 64, 64, b, b},
		Rows:     [16]uint8{r, r, r, r, r, r, 16, 16},
	}
}
