//go:build !amd64

package cpu

func levels() []level { return []level{{"go", plain}} }

func flushDenormals() (mode uint32)    { return 0 }
func restoreDenormals(uint32)          {}
func prefetch(*float32, int, int, int) {}
func pause()                           {}
