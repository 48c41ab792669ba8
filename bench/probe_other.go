//go:build !amd64

package bench

func arithmeticLoops(bool) []arithmeticLoop { return nil }

func readLoops() []readLoop { return []readLoop{plainRead} }
