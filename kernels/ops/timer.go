package ops

import "time"

// Timer is a Backend that times its kernels by the device's own clock.
type Timer interface {
	StartTiming()
	// StopTiming waits for the queue, and returns the times since StartTiming by the name of the kernel.
	StopTiming() map[string]Time
}

// Time is what one kernel or operation took, over all its calls.
type Time struct {
	Calls int
	Time  time.Duration
}
