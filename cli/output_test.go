package cli

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"hone/rl"
)

func TestEscape(t *testing.T) {
	assert.Equal(t, `a\x1b[2J\r\u009b\u202e\xff`+"\n日本 \\ \"q\"", escape("a\x1b[2J\r\u009b\u202e\xff\n日本 \\ \"q\"", "\n"))
}

func TestCellsCannotBreakATable(t *testing.T) {
	var out text
	out.row("a\tb\n", "x")
	out.row("c", "y")
	out.linef("end")
	assert.Equal(t, "a\\tb\\n  x\nc       y\nend\n", out.done.String())
}

func TestSparkline(t *testing.T) {
	assert.Equal(t, "▁▅█", sparkline([]float64{0, 0.5, 1}))
	assert.Equal(t, "▁▁", sparkline([]float64{3, 3}))
	assert.Len(t, []rune(sparkline(make([]float64, 100))), 24)
}

// screen returns the lines that a terminal shows after output.
func screen(output string) []string {
	lines := strings.Split(output, "\n")
	for i, line := range lines {
		if at := strings.LastIndex(line, eraseLine); at >= 0 {
			lines[i] = line[at+len(eraseLine):]
		}
	}
	return lines
}

func TestLiveLineStaysBelowTheNotes(t *testing.T) {
	var out strings.Builder
	c := &console{out: &out, terminal: os.Stdin}
	m := meter{console: c}
	train := map[string]float64{"train/reward": 0.25, "train/loss": 9, "perf/tokens_per_second": 120}
	m.update(rl.Progress{Phase: "training", Step: 1, Total: 9, Done: true, Scalars: train, Remaining: time.Hour})
	_, _ = c.Write([]byte("a note "))
	_, _ = c.Write([]byte("in two parts\n"))
	eval := map[string]float64{"eval/reward": 0.5}
	m.update(rl.Progress{Phase: "evaluating", Step: 1, Total: 9, Done: true, Scalars: eval})
	m.update(rl.Progress{Phase: "sampling", Step: 1, Total: 9, Scalars: eval, Remaining: 61 * time.Second})
	assert.Equal(t, []string{
		"a note in two parts",
		"step 1/9  eval  reward 0.500",
		"step 1/9  reward 0.250  120 tokens/s  1m01s left  sampling",
	}, screen(out.String()))
}
