package chat

import (
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"syscall"
	"time"
)

// The limits of one rendering. Most grow with each byte of the conversation.
const (
	baseTime, timePerByte     = 2 * time.Second, 10 * time.Microsecond // of the processor, so that a busy machine stops nothing
	baseMemory, memoryPerByte = 256 << 20, 64
	baseText, textPerByte     = 1 << 20, 16
	maxStack                  = 64 << 20
	addressesPerByte          = 4 // of the heap's limit, since the heap has gaps, and stacks need some too
	spareThreads              = 16
)

// The exit codes of a renderer that reached a limit.
const (
	exitTime   = 73
	exitMemory = 74
)

// watchdog ends a renderer at its limits.
type watchdog struct {
	current atomic.Pointer[limits] // nil between renderings
	wake    chan struct{}
	heap    int // the limit for the largest conversation so far, whose garbage may still be there
	mapped  int // the bytes of address space that are not the heap's, or 0 where the system does not say
}

type limits struct {
	time time.Duration
	heap int
}

func startWatchdog() *watchdog {
	debug.SetMaxStack(maxStack)
	w := &watchdog{wake: make(chan struct{}, 1)}
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		_, _ = fmt.Sscan(string(statm), &w.mapped)
		w.mapped *= os.Getpagesize()
		// Each new thread maps a stack as large as `ulimit -s`, which clusters set to gigabytes.
		var stack syscall.Rlimit
		if syscall.Getrlimit(syscall.RLIMIT_STACK, &stack) == nil && stack.Cur < 1<<40 {
			w.mapped += spareThreads * int(stack.Cur)
		}
	}
	go func() {
		for range w.wake {
			w.follow(w.current.Load())
		}
	}()
	return w
}

// begin starts the limits for a conversation of this many bytes.
func (w *watchdog) begin(size int) {
	if heap := baseMemory + memoryPerByte*size; heap > w.heap {
		w.heap = heap
		w.capAddressSpace()
	}
	w.current.Store(&limits{baseTime + timePerByte*time.Duration(size), w.heap})
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// capAddressSpace has the system refuse one huge string, which could fill the memory before the watchdog gets its turn.
func (w *watchdog) capAddressSpace() {
	var limit syscall.Rlimit
	if w.mapped > 0 && syscall.Getrlimit(syscall.RLIMIT_AS, &limit) == nil {
		limit.Cur = min(limit.Max, uint64(w.mapped+addressesPerByte*w.heap))
		_ = syscall.Setrlimit(syscall.RLIMIT_AS, &limit) // it fails only above Max
	}
}

func (w *watchdog) end() { w.current.Store(nil) }

// follow returns once a rendering has ended. It always sleeps first, so that a run of short ones seldom wakes it.
func (w *watchdog) follow(l *limits) {
	began := processorTime()
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for {
		if time.Sleep(10 * time.Millisecond); l == nil || w.current.Load() != l {
			return
		}
		if metrics.Read(heap); heap[0].Value.Uint64() > uint64(l.heap) {
			os.Exit(exitMemory)
		} else if processorTime()-began > l.time {
			os.Exit(exitTime)
		}
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for other arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
