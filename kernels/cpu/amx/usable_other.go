//go:build !linux || !amd64

package amx

// Usable is true only under Linux on x86-64.
func Usable() bool { return false }
