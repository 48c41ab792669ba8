package chat

import (
	"encoding/gob"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
)

// process is this side of a renderer. That ends when its pipe closes, so it does not outlive this program.
type process struct {
	mu       sync.Mutex
	cmd      *exec.Cmd // nil while none runs
	to, from *os.File
	encoder  *gob.Encoder
	decoder  *gob.Decoder
}

// renderers serve all formats. Each starts at the first request that finds those before it busy.
var renderers = make([]process, min(1+runtime.GOMAXPROCS(0)/4, 8))

// takeRenderer returns one that is locked.
func takeRenderer() *process {
	for i := range renderers {
		if renderers[i].mu.TryLock() {
			return &renderers[i]
		}
	}
	p := &renderers[rand.N(len(renderers))]
	p.mu.Lock()
	return p
}

var errNoRenderer = errors.New("cannot run the process that renders it")

// ask returns the response to a request, or why the renderer ended instead.
func ask(req request) (response, error) {
	p := takeRenderer()
	defer p.mu.Unlock()
	resp, err := p.try(req)
	if errors.Is(err, errNoRenderer) { // something may have killed it while it waited
		return p.try(req)
	}
	return resp, err
}

func (p *process) try(req request) (resp response, err error) {
	if p.cmd == nil {
		if err := p.start(); err != nil {
			return resp, fmt.Errorf("%w: %w", errNoRenderer, err)
		}
	}
	if p.encoder.Encode(&req) == nil && p.decoder.Decode(&resp) == nil {
		return resp, nil
	}
	const remedy = "correct the template, or use another model"
	switch state := p.stop(); state.ExitCode() {
	case exitTime:
		return resp, errors.New("it takes more time than a chat template may; " + remedy)
	case exitMemory:
		return resp, errors.New("it recurses without end, or takes more memory than a chat template may; " + remedy)
	default:
		return resp, fmt.Errorf("%w: %v", errNoRenderer, state)
	}
}

func (p *process) start() (err error) {
	self := "/proc/self/exe" // which stays this program even when an upgrade replaces its file
	if runtime.GOOS != "linux" {
		if self, err = os.Executable(); err != nil {
			return err
		}
	}
	requests, to, toErr := os.Pipe()
	from, responses, fromErr := os.Pipe()
	defer func() { _, _ = requests.Close(), responses.Close() }()
	cmd := &exec.Cmd{
		Path: self, Args: []string{rendererName}, Env: append(os.Environ(), "GOMAXPROCS=1", "GOGC=100", "GOTRACEBACK=none"),
		ExtraFiles: []*os.File{requests, responses}, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}, Err: errors.Join(toErr, fromErr),
	}
	if err := cmd.Start(); err != nil {
		_, _ = to.Close(), from.Close()
		return err
	}
	p.cmd, p.to, p.from, p.encoder, p.decoder = cmd, to, from, gob.NewEncoder(to), gob.NewDecoder(from)
	return nil
}

func (p *process) stop() *os.ProcessState {
	cmd := p.cmd
	p.cmd = nil
	_, _, _ = p.to.Close(), p.from.Close(), cmd.Wait() // the state says how it ended
	return cmd.ProcessState
}
