package cpu

// multiplyAMX uses only tiles and general registers. A job from sweepAMX lasts some microseconds,
// so the collector never waits long for it.
//
//go:noescape
func multiplyAMX(job amxJob)
