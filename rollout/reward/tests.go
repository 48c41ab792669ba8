package reward

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"hone/internal/data"
	"hone/internal/failure"
	"hone/internal/sandbox"
)

//go:embed harness.py
var harness string

// codeBlock has the groups indent, language and code.
var codeBlock = regexp.MustCompile("(?ms)^([ \t]*)```[ \t]*([^\\s`]*)[^\n`]*\n(.*?)^[ \t]*```")

// tester runs a row's unit tests on a reply's Python code, in the sandbox.
type tester struct {
	Spec
	running *semaphore.Weighted
}

func newTester(s Spec) (*tester, error) {
	if err := sandbox.Check(); err != nil {
		return nil, err
	}
	result, err := sandbox.Run(context.Background(), sandbox.Command{Argv: []string{"python3", "-c", ""}})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("the sandbox has no working python3 (%s); install the system's", strings.TrimSpace(result.Stderr))
	}
	// More runs than cores would make a reply's time limit depend on its siblings.
	return &tester{s, s.slots(runtime.GOMAXPROCS(0))}, err
}

// testsOf returns the row's tests: one text, or a list of them.
func (s Spec) testsOf(e data.Example) (tests []string, err error) {
	name := cmp.Or(s.Column, "tests")
	for i, item := range listIn(column(e, name)) {
		test, _ := item.(string)
		if strings.TrimSpace(test) == "" {
			return nil, fmt.Errorf(`item %d of %q is not Python code; write it like "assert add(1, 2) == 3"`, i+1, name)
		}
		tests = append(tests, test)
	}
	if tests == nil {
		return nil, fmt.Errorf("the row has no %q; give it Python code that asserts, or name that column in column", name)
	}
	return tests, nil
}

// codeIn returns a reply's last Python block, else its last unlabelled one, else all of it.
func codeIn(reply string) string {
	blocks := codeBlock.FindAllStringSubmatch(reply, -1)
	for _, languages := range [][]string{{"python", "python3", "py"}, {""}} {
		for _, block := range slices.Backward(blocks) {
			if slices.Contains(languages, strings.ToLower(block[2])) {
				return strings.ReplaceAll("\n"+block[3], "\n"+block[1], "\n")[1:]
			}
		}
	}
	return reply
}

func (t *tester) score(ctx context.Context, e data.Example, reply string) (verdict, error) {
	tests, err := t.testsOf(e)
	if err != nil {
		return verdict{}, err
	}
	code := codeIn(reply)
	if strings.TrimSpace(code) == "" {
		return verdict{note: "the reply has no code"}, nil
	}
	// A pass counts only if it is reported with this token, so that code cannot pass by exiting or printing.
	token := rand.Text()
	entryPoint, _ := column(e, "entry_point").(string)
	job, _ := json.Marshal(map[string]any{"token": token, "tests": tests, "entry_point": entryPoint, "all": t.measure() == "all"}) // strings always encode
	if err := t.running.Acquire(ctx, 1); err != nil {
		return verdict{}, err
	}
	defer t.running.Release(1)
	result, err := sandbox.Run(ctx, sandbox.Command{
		Argv: []string{"python3", "-B", "-c", harness}, Stdin: string(job), Files: map[string]string{"solution.py": code},
		Env: []string{"PYTHONHASHSEED=0"}, Timeout: t.timeout(10 * time.Second), MaxOutput: 1<<16 + 64*len(tests),
	})
	if err != nil {
		return verdict{}, err
	}
	return t.read(result, token, len(tests))
}

// read turns the harness's lines into a verdict.
func (t *tester) read(result sandbox.Result, token string, count int) (v verdict, err error) {
	started, passed := false, 0
	for line := range strings.Lines(result.Stdout) {
		report, ours := strings.CutPrefix(strings.TrimSpace(line), token+" ")
		switch event, detail, _ := strings.Cut(report, " "); {
		case !ours:
		case event == "broken" && !started:
			return v, fmt.Errorf("%w: %s", ErrMalformed, detail)
		case event == "started":
			started = true
		case event == "passed":
			passed++
		case event == "failed":
			v.note = cmp.Or(v.note, detail)
		}
	}
	switch {
	case !started:
		return v, failure.New("sandbox_error", fmt.Errorf("the tests did not start (%s): %.300q",
			cmp.Or(result.Exceeded, fmt.Sprint("exit code ", result.ExitCode)), result.Stderr))
	case passed >= count:
		return verdict{value: 1}, nil
	case result.Exceeded != "":
		v.note = cmp.Or(v.note, "the code passed its limit on "+result.Exceeded)
	}
	if v.note = cmp.Or(v.note, "the code exited before the tests ended"); t.measure() == "share" {
		v.value = float64(passed) / float64(count)
	}
	return v, nil
}
