package driver

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"
)

// GraphsVariable is the environment variable with which a user turns graphs off.
const GraphsVariable = "HONE_CUDA_GRAPHS"

const (
	// graphLaunches is the most launches in a graph. The device runs one while the host gathers the next.
	graphLaunches = 128
	// captureAt is the sighting at which a run becomes a graph, which costs several direct runs.
	// The earlier ones load its kernels and opt in to their shared memory, outside any capture.
	captureAt = 3
	// maxRuns bounds the runs that are remembered, and so the memory of graphs.
	maxRuns = 256
)

// UseGraphs says whether the launches that follow are likely to repeat. If so they are held back
// until other work is queued, and a run of them that has come before is replayed as a graph.
func (s *Stream) UseGraphs(on bool) {
	s.release()
	s.holding = on
}

func (s *Stream) hold(l launch) {
	if s.held = append(s.held, l); len(s.held) == graphLaunches {
		s.release()
	}
}

// release queues the launches that were held back.
func (s *Stream) release() {
	if held := s.held; len(held) > 0 {
		s.held = nil
		s.queue(func() error { return s.launchRun(held) })
	}
}

// graphCache remembers runs of launches, by all that a graph would freeze.
type graphCache struct {
	runs    map[string]*run
	clock   int
	replays int
	key     []byte // kept for its capacity
}

type run struct {
	sightings, lastSeen int
	graph               uintptr // instantiated, or 0
}

func (s *Stream) launchRun(launches []launch) error {
	if s.stopwatch.times != nil {
		return s.launchEach(launches...)
	}
	r, err := s.sight(launches)
	if err == nil && r.sightings == captureAt {
		r.graph, err = s.instantiate(launches)
	}
	if err != nil {
		return graphError(err)
	}
	if r.graph == 0 {
		return s.launchEach(launches...)
	}
	if err := s.call(cuGraphLaunch, r.graph, s.handle); err != nil {
		return graphError(err)
	}
	s.graphs.replays++
	for _, l := range launches {
		s.noteLaunch(l.kernel.name)
	}
	return nil
}

// Replays counts the graphs that have been launched.
func (s *Stream) Replays() (count int) {
	_ = s.do(func() error { count = s.graphs.replays; return nil }) // a closed stream has none
	return count
}

func graphError(err error) error {
	return fmt.Errorf("%w (in a CUDA graph; %s=0 turns those off)", err, GraphsVariable)
}

// sight counts one more sighting of a run. A new one may displace the one unseen for longest.
func (s *Stream) sight(launches []launch) (r *run, err error) {
	c := &s.graphs
	c.key = c.key[:0]
	for _, l := range launches {
		// The kernel decides the arguments' length and offsets.
		for _, n := range [...]int{int(l.kernel.handle), l.Grid[0], l.Grid[1], l.Grid[2], l.Threads, l.Shared} {
			c.key = binary.AppendUvarint(c.key, uint64(n))
		}
		c.key = append(c.key, l.Arguments...)
	}
	if r = c.runs[string(c.key)]; r == nil {
		if len(c.runs) == maxRuns {
			err = s.forget(c.oldest())
		}
		r = new(run)
		c.runs[string(c.key)] = r
	}
	c.clock++
	r.sightings, r.lastSeen = r.sightings+1, c.clock
	return r, err
}

func (c *graphCache) oldest() (key string) {
	seen := c.clock + 1
	for k, r := range c.runs {
		if r.lastSeen < seen {
			key, seen = k, r.lastSeen
		}
	}
	return key
}

// forget need not wait: the driver keeps a graph that is in flight until it is done.
func (s *Stream) forget(key string) error {
	graph := s.graphs.runs[key].graph
	delete(s.graphs.runs, key)
	if graph == 0 {
		return nil
	}
	return s.call(cuGraphExecDestroy, graph)
}

func (s *Stream) dropGraphs() (err error) {
	for key := range s.graphs.runs {
		err = cmp.Or(err, s.forget(key))
	}
	return err
}

// instantiate returns a graph of the launches without running them, or 0 if there is no memory for one.
func (s *Stream) instantiate(launches []launch) (executable uintptr, err error) {
	graph, err := s.capture(launches)
	if err == nil {
		err = s.call(cuGraphInstantiateWithFlags, uintptr(unsafe.Pointer(&executable)), graph, 0)
		err = cmp.Or(err, s.call(cuGraphDestroy, graph))
	}
	if err == nil {
		return executable, nil
	}
	if failure, ok := errors.AsType[*Error](err); ok && failure.Code == OutOfMemory {
		return 0, nil
	}
	return 0, err
}

func (s *Stream) capture(launches []launch) (graph uintptr, err error) {
	if err := s.call(cuStreamBeginCapture, s.handle, captureThreadLocal); err != nil {
		return 0, err
	}
	err = s.launchEach(launches...)
	// Even a failed capture must end, or the stream could not be waited for.
	err = cmp.Or(err, s.call(cuStreamEndCapture, s.handle, uintptr(unsafe.Pointer(&graph))))
	return graph, err
}
