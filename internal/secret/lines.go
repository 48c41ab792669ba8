package secret

import (
	"bytes"
	"io"
	"sync"
)

// longestLine bounds what waits for the end of its line.
const longestLine = 1 << 20

// Lines gathers a stream into pieces that cut no secret in two. Its zero value is ready.
type Lines struct{ pending []byte }

// Add returns the lines that p completes. It keeps back a private key until that has ended.
func (l *Lines) Add(p []byte) string {
	l.pending = append(l.pending, p...)
	end := 0
	if bytes.IndexByte(p, '\n') >= 0 {
		end = bytes.LastIndexByte(l.pending, '\n') + 1
	}
	if begin := bytes.LastIndex(l.pending[:end], []byte("-----BEGIN ")); begin >= 0 && end-begin < 16<<10 && isOpenKey(l.pending[begin:end]) {
		end = bytes.LastIndexByte(l.pending[:begin], '\n') + 1
	}
	if len(l.pending)-end > longestLine {
		if end = bytes.LastIndexAny(l.pending, " ,\x00") + 1; len(l.pending)-end > longestLine {
			end = len(l.pending)
		}
	}
	whole := string(l.pending[:end])
	l.pending = l.pending[end:]
	return whole
}

// isOpenKey reports whether text is the start of a private key, and nothing else.
func isOpenKey(text []byte) bool {
	longer := append(bytes.Clone(text), "AAAAAAAAAAAAAAAA"...)
	return len(privateKey.Find(longer)) == len(longer)
}

// Rest returns what has been kept back.
func (l *Lines) Rest() string {
	rest := string(l.pending)
	l.pending = nil
	return rest
}

// Copy passes a stream through hide, which is Hide or one like it, and reports whether that changed it.
func Copy(to io.Writer, from io.Reader, hide func(string) string) (changed bool, err error) {
	var lines Lines
	for buffer := make([]byte, 64<<10); err == nil; {
		n, readErr := from.Read(buffer)
		text := lines.Add(buffer[:n])
		if readErr != nil {
			text += lines.Rest()
		}
		clean := hide(text)
		changed = changed || clean != text
		if _, err = io.WriteString(to, clean); err == nil {
			err = readErr
		}
	}
	if err == io.EOF {
		err = nil
	}
	return changed, err
}

// Writer hides the secrets in what it passes on, a line at a time. It is safe for concurrent use.
type Writer struct {
	To io.Writer

	mu    sync.Mutex
	lines Lines
}

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := io.WriteString(w.To, Hide(w.lines.Add(p)))
	return len(p), err
}

// Flush passes on a line that has not ended.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, _ = io.WriteString(w.To, Hide(w.lines.Rest())) // nobody is left to tell
}
