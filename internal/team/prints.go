package rl

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"time"
)

// printsPerStep bounds what a step adds to the run's log, since a reward may print for every rollout.
const printsPerStep = 16 << 10

// prints passes what an environment's code prints to the console, and keeps it for the run's log.
type prints struct {
	console io.Writer

	mu      sync.Mutex
	pending []byte
	written int // in this step
}

func (p *prints) Write(text []byte) (int, error) {
	p.keep(text)
	return p.console.Write(text)
}

func (p *prints) keep(text []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.written <= printsPerStep {
		p.pending = append(p.pending, text[:min(len(text), printsPerStep-p.written)]...)
		if p.written += len(text); p.written > printsPerStep {
			// Part of a line could hold part of a key, which would not be recognised.
			p.pending = append(p.pending[:bytes.LastIndexByte(p.pending, '\n')+1], "(the rest of this step's prints went only to standard error)\n"...)
		}
	}
}

// beginStep renews the allowance.
func (p *prints) beginStep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.written = 0
}

// take removes the whole lines that are pending, and at the end the rest too.
func (p *prints) take(end bool) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := len(p.pending)
	if !end {
		n = bytes.LastIndexByte(p.pending, '\n') + 1
	}
	text := string(p.pending[:n])
	p.pending = p.pending[n:]
	return strings.Trim(text, "\n")
}

// logPrints copies the environment's prints to the run's log each second, so that they can explain a stall.
// Calling stop copies the last of them.
func (t *trainer) logPrints() (stop func()) {
	ended := make(chan struct{})
	var copying sync.WaitGroup
	copying.Go(func() {
		for end := false; !end; {
			select {
			case <-ended:
				end = true
			case <-time.After(time.Second):
			}
			if text := t.prints.take(end); text != "" {
				t.writer.Logf("the environment printed:\n%s", text)
			}
		}
	})
	return func() {
		close(ended)
		copying.Wait()
	}
}
