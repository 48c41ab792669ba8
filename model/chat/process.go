package chat

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/sethvargo/go-retry"
)

// process is this side of a renderer. That ends when its pipe closes, so it does not outlive this program.
type process struct {
	mu       sync.Mutex
	cmd      *exec.Cmd // nil while none runs
	to, from *os.File
	encoder  *gob.Encoder
	decoder  *gob.Decoder
	stderr   bytes.Buffer // to be read once it has ended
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

// ErrNoRenderer is a fault of the machine or the program, and never of a template or a conversation.
var ErrNoRenderer = errors.New("cannot run " + rendererName + ", the process that renders chat templates")

// exhausted matches the last words of Go's runtime when the stack overflows, or the system refuses memory.
var exhausted = regexp.MustCompile(`fatal error: (stack overflow|.*(out of|cannot allocate) memory)`)

// ask returns the response to a request, or why the renderer ended instead.
func ask(req request) (response, error) {
	p := takeRenderer()
	defer p.mu.Unlock()
	pauses := retry.WithMaxRetries(6, retry.NewExponential(20*time.Millisecond))
	return retry.DoValue(context.Background(), pauses, func(context.Context) (response, error) {
		resp, err := p.try(req)
		if errors.Is(err, ErrNoRenderer) { // something may have killed it, or processes may be short for a moment
			err = retry.RetryableError(err)
		}
		return resp, err
	})
}

func (p *process) try(req request) (resp response, err error) {
	if p.cmd == nil {
		if err := p.start(); err != nil {
			return resp, fmt.Errorf("%w: %w", ErrNoRenderer, err)
		}
	}
	if p.encoder.Encode(&req) == nil && p.decoder.Decode(&resp) == nil {
		return resp, nil
	}
	const remedy = "correct the template, or use another model"
	switch state := p.stop(); {
	case state.ExitCode() == exitTime:
		return resp, errors.New("it takes more time than a chat template may; " + remedy)
	case state.ExitCode() == exitMemory, exhausted.Match(p.stderr.Bytes()):
		return resp, errors.New("it recurses without end, or takes more memory than a chat template may; " + remedy)
	default:
		return resp, fmt.Errorf("%w: %v: %.200q", ErrNoRenderer, state, p.stderr.Bytes())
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
	p.stderr.Reset()
	cmd := &exec.Cmd{
		Path: self, Args: []string{rendererName}, Stderr: &p.stderr, Env: append(os.Environ(), "GOMAXPROCS=1", "GOGC=100", "GOTRACEBACK=none"),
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
