package driver

import (
	"cmp"
	"time"
	"unsafe"
)

// Time returns how long the device takes for the work that f queues, by the device's own clock.
func (s *Stream) Time(f func()) (time.Duration, error) {
	var start, end uintptr
	s.queue(func() error {
		return cmp.Or(s.call(cuEventCreate, uintptr(unsafe.Pointer(&start)), 0), s.call(cuEventCreate, uintptr(unsafe.Pointer(&end)), 0))
	})
	s.queue(func() error { return s.call(cuEventRecord, start, s.handle) })
	f()
	s.queue(func() error { return s.call(cuEventRecord, end, s.handle) })
	var took time.Duration
	err := s.do(func() (err error) {
		if s.wait() == nil {
			took, err = s.between(start, end)
			s.record(err)
		}
		for _, event := range []uintptr{start, end} {
			if event != 0 {
				s.record(s.call(cuEventDestroy, event))
			}
		}
		return s.err
	})
	return took, err
}

// KernelTime is what the launches of one kernel took on the device.
type KernelTime struct {
	Calls int
	Time  time.Duration
}

// stopwatch times launches, each between two events.
type stopwatch struct {
	times   map[string]KernelTime // nil unless it runs
	events  []uintptr             // two for each of pending, and then spare ones
	pending []string              // kernels whose events have yet to be read
}

// StartTiming times each launch from now on, and so uses no graph. It also starts a profiler that is waiting.
func (s *Stream) StartTiming() {
	s.queue(func() error {
		s.stopwatch.times = map[string]KernelTime{}
		_ = s.call(cuProfilerStart) // that is the profiler's affair
		return nil
	})
}

// StopTiming waits for the device, and returns the times by kernel. A failure is left for Sync to report.
func (s *Stream) StopTiming() (times map[string]KernelTime) {
	_ = s.do(func() error {
		_ = s.wait()
		times = s.stopwatch.times
		s.resetStopwatch()
		return s.call(cuProfilerStop)
	})
	return times
}

func (s *Stream) resetStopwatch() {
	for _, event := range s.stopwatch.events {
		s.record(s.call(cuEventDestroy, event))
	}
	s.stopwatch = stopwatch{}
}

// timed calls launch, which launches the work of that name.
func (s *Stream) timed(name string, launch func() error) error {
	w := &s.stopwatch
	if w.times == nil {
		return launch()
	}
	first := 2 * len(w.pending)
	for len(w.events) < first+2 {
		var event uintptr
		if err := s.call(cuEventCreate, uintptr(unsafe.Pointer(&event)), 0); err != nil {
			return err
		}
		w.events = append(w.events, event)
	}
	w.pending = append(w.pending, name)
	return cmp.Or(s.call(cuEventRecord, w.events[first], s.handle), launch(), s.call(cuEventRecord, w.events[first+1], s.handle))
}

// readStopwatch needs the device to be idle.
func (s *Stream) readStopwatch() error {
	w := &s.stopwatch
	defer func() { w.pending = w.pending[:0] }()
	for i, name := range w.pending {
		took, err := s.between(w.events[2*i], w.events[2*i+1])
		if err != nil {
			return err
		}
		w.times[name] = KernelTime{w.times[name].Calls + 1, w.times[name].Time + took}
	}
	return nil
}

func (s *Stream) between(start, end uintptr) (time.Duration, error) {
	var milliseconds float32
	err := s.call(cuEventElapsedTime, uintptr(unsafe.Pointer(&milliseconds)), start, end)
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}
