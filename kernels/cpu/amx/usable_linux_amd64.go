package amx

import (
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// Usable reports whether the processor multiplies bfloat16 tiles, and Linux lets every thread do so.
// Linux refuses before 5.16, and where a signal stack could not hold the tiles; Go's 32 KiB can.
func Usable() bool {
	const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
	if !cpu.X86.HasAMXTile || !cpu.X86.HasAMXBF16 {
		return false
	}
	_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
}
