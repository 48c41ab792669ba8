package team

import (
	"bytes"
	"io"
	"strings"
	"sync"
)

// printsPerStep bounds what a step adds to the run's log, since a reward may print for every rollout.
const printsPerStep = 16 << 10

// Prints passes what an environment's code prints to the console, and keeps it for the run's log.
type Prints struct {
	Console io.Writer

	mu      sync.Mutex
	pending []byte
	written int // in this step
}

func (p *Prints) Write(text []byte) (int, error) {
	p.keep(text)
	return p.Console.Write(text)
}

func (p *Prints) keep(text []byte) {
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

// BeginStep renews the allowance.
func (p *Prints) BeginStep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.written = 0
}

// Take removes the whole lines that are pending, and at the end the rest too.
func (p *Prints) Take(end bool) string {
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
