package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"hone/internal/secret"
)

// A console is stderr: notes that stay and, on a terminal, one live line below them.
// It hides secrets, and drops write errors, since a closed pipe must not end a run. It is safe for concurrent use.
type console struct {
	mu       sync.Mutex
	out      io.Writer
	terminal *os.File // out, if it is a terminal
	live     string   // the live line, if it is showing
	lines    secret.Lines

	impatient bool
	stuck     chan struct{} // closed when the write that was given up on ends
}

// writePatience is how long an impatient console waits for a reader, such as a frozen SSH connection.
const writePatience = 2 * time.Second

// setImpatient chooses whether notes are dropped while nobody reads them, so that work goes on.
func (c *console) setImpatient(impatient bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.impatient = impatient
}

func (c *console) put(text string) {
	file, isFile := c.out.(*os.File)
	if !c.impatient || !isFile {
		_, _ = io.WriteString(c.out, text)
		return
	}
	if c.stuck != nil {
		select {
		case <-c.stuck:
			c.stuck = nil
		default:
			return
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = file.WriteString(text)
	}()
	select {
	case <-done:
	case <-time.After(writePatience):
		c.stuck = done
	}
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

func newConsole(f *os.File) *console {
	c := &console{out: f}
	if isTerminal(f) {
		c.terminal = f
	}
	return c
}

// Terminal returns the terminal behind the console, or nil. A download draws its bar there.
func (c *console) Terminal() *os.File {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.terminal
}

func (c *console) width() int {
	if width, _, err := term.GetSize(int(c.terminal.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

const eraseLine = "\r\x1b[K"

// Write adds a note above the live line, once its line has ended: half a secret would not be recognised.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.note(c.lines.Add(p))
	return len(p), nil
}

// flush shows a note whose line has not ended.
func (c *console) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.note(c.lines.Rest())
}

// note escapes its text, since notes quote data and reward code.
func (c *console) note(text string) {
	if text == "" {
		return
	}
	text = escape(secret.Hide(strings.TrimSuffix(text, "\n")), "\n\t") + "\n"
	if c.live != "" {
		text = eraseLine + text + c.live
	}
	c.put(text)
}

func (c *console) notef(format string, args ...any) { _, _ = fmt.Fprintf(c, format+"\n", args...) }

// show replaces the live line, or with "" removes it. It reports whether the console has one.
func (c *console) show(line string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.terminal == nil {
		return false
	}
	line = secret.Hide(line)
	// A line that wraps cannot be erased.
	if line = line[:min(len(line), c.width()-1)]; line == c.live {
		return true
	}
	c.live = line
	c.put(eraseLine + line)
	return true
}

// redirect sends all later notes to w. It returns the former writer, at the start of a line.
func (c *console) redirect(w io.Writer) io.Writer {
	c.mu.Lock()
	defer c.mu.Unlock()
	former := c.out
	c.out, c.terminal, c.live, c.stuck = w, nil, "", nil
	return former
}
