package hub

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

const (
	smallFile    = 1 << 20 // gets no bar, which would only flash
	lineInterval = 10 * time.Second
)

// say prints a line. A download does not fail for want of somewhere to report to.
func (r *repo) say(format string, args ...any) {
	_, _ = fmt.Fprintf(r.progress, format+"\n", args...)
}

// A meter shows how much of one file has arrived.
type meter interface {
	start(bytes int64) // an attempt begins with this much in hand
	set(bytes int64)
	close()
}

// terminal returns the terminal that w is or writes to, or nil.
func terminal(w io.Writer) *os.File {
	if console, ok := w.(interface{ Terminal() *os.File }); ok {
		return console.Terminal()
	}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return nil
}

func (r *repo) newMeter(file remoteFile) meter {
	if out := terminal(r.progress); out != nil && file.size > smallFile {
		screen := mpb.New(mpb.WithOutput(out))
		return &barMeter{screen: screen, bar: screen.AddBar(file.size,
			mpb.PrependDecorators(decor.Name(file.name+" "), decor.CountersKibiByte("% .1f / % .1f")),
			mpb.AppendDecorators(decor.EwmaSpeed(decor.SizeB1024(0), "% .1f ", 60), decor.EwmaETA(decor.ET_STYLE_GO, 60)),
		)}
	}
	return &lineMeter{repo: r, file: file}
}

type barMeter struct {
	screen *mpb.Progress
	bar    *mpb.Bar
	last   time.Time
	bytes  int64
}

func (m *barMeter) start(bytes int64) {
	m.last, m.bytes = time.Now(), bytes
	m.bar.SetCurrent(bytes)
}

// set reports in steps of equal time, because single reads come in bursts that would skew the speed.
func (m *barMeter) set(bytes int64) {
	m.bytes = bytes
	if elapsed := time.Since(m.last); elapsed >= 100*time.Millisecond {
		m.bar.EwmaSetCurrent(bytes, elapsed)
		m.last = time.Now()
	}
}

func (m *barMeter) close() {
	m.bar.EwmaSetCurrent(m.bytes, time.Since(m.last))
	m.bar.Abort(false) // does nothing to a bar that is full
	m.screen.Wait()
}

// lineMeter suits logs.
type lineMeter struct {
	repo *repo
	file remoteFile
	last time.Time
}

func (m *lineMeter) start(bytes int64) {
	m.last = time.Now()
	if bytes > 0 {
		m.repo.say("Resuming %s/%s at %s of %s", m.repo.name, m.file.name, humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(m.file.size)))
	} else {
		m.repo.say("Downloading %s/%s (%s)", m.repo.name, m.file.name, humanize.IBytes(uint64(m.file.size)))
	}
}

func (m *lineMeter) set(bytes int64) {
	if time.Since(m.last) >= lineInterval {
		m.last = time.Now()
		m.repo.say("  %s: %d%%", m.file.name, 100*bytes/m.file.size)
	}
}

func (m *lineMeter) close() {}
