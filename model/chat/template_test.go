package chat

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/ardanlabs/jinja"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

func renderSource(source string) (string, error) {
	return specials{}.compile(source, "test").render(map[string]jinja.Value{"messages": jinja.NewList(nil)})
}

const (
	endless = `{% set l = range(99999) %}{% for a in l %}{% for b in l %}{% endfor %}{% endfor %}`
	cycle   = `{% set c = [] %}{% set _ = c.append(c) %}`
)

func TestAHostileTemplateIsStopped(t *testing.T) {
	for want, sources := range map[string][]string{
		"more time": {endless},
		"recurses without end, or takes more memory": {
			`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`,
			cycle + `{{ c == c }}`,
			"{{ " + strings.Repeat("(", 100_000) + " }}",
			`{{ 'a' * 99999999999 }}`,
			`{% set n = namespace(s='a') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}`,
		},
		"far more text":         {`{{ 'a' * 2000000 }}`},
		"is not callable":       {`{{ open('/etc/passwd') }}`, `{{ ''.__class__.__subclasses__() }}`},
		"unknown statement":     {`{% include '/etc/passwd' %}`, `{% import '/etc/passwd' as p %}`, `{% extends '/etc/passwd' %}`},
		"larger than the limit": {strings.Repeat("a", maxTemplateBytes+1)},
	} {
		for _, source := range sources {
			_, err := renderSource(source)
			assert.ErrorContains(t, err, want, "%.200s", source)
		}
	}
}

// The watchdog alone lets a string of several gigabytes be filled.
func TestTheSystemCapsARenderersMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says how much address space a process has")
	}
	withTemplate(t, chatML)
	assert.Regexp(t, `Max address space +\d+ `, read(t, fmt.Sprintf("/proc/%d/limits", renderers[0].cmd.Process.Pid)))
}

func TestATemplateThatNeverEndsIsRefusedWhenItLoads(t *testing.T) {
	err := withTemplate(t, cycle+`{{ c == c }}`).CheckTemplate()
	assert.ErrorContains(t, err, templateFile+" failed: it recurses without end")
}

func TestAConversationThatIsStoppedHarmsNoOther(t *testing.T) {
	f := withTemplate(t, `{% if messages[0].content == 'stop' %}`+cycle+`{{ c == c }}{% endif %}{{ messages[0].content }}`)
	var all sync.WaitGroup
	for i := range 16 {
		all.Go(func() {
			if i == 1 {
				_, err := f.render(talk(user("stop")), options{})
				assert.ErrorContains(t, err, "the chat template failed: it recurses")
			}
			want := strings.Repeat("a", i*10_000) // some fill a pipe
			text, err := f.render(talk(user(want)), options{})
			assert.NoError(t, err)
			assert.Equal(t, want, text)
		})
	}
	all.Wait()
}

func TestARendererThatWasKilledIsReplaced(t *testing.T) {
	f := withTemplate(t, chatML)
	want := prompt(t, f, talk(user("a")), false)
	require.NoError(t, renderers[0].cmd.Process.Kill())
	assert.Equal(t, want, prompt(t, f, talk(user("a")), false))
}

func TestARendererEndsWithItsPipeAndNotAtASignalToStop(t *testing.T) {
	withTemplate(t, chatML)
	first := renderers[0].cmd
	require.NoError(t, first.Process.Signal(syscall.SIGTERM))
	withTemplate(t, chatML)
	assert.Same(t, first, renderers[0].cmd)
	assert.True(t, renderers[0].stop().Success())
}

// The texts are those of Python's Jinja, set up as transformers does.
func TestWhatTheLibraryDoesOtherwiseIsCorrected(t *testing.T) {
	for source, want := range map[string]string{
		"a {{ 1 }}{{- 2 -}}{{ 3 }} b":                                         "a 123 b",
		"{% if true %}{{ 1 }}\n{##}{{ 2 }}\n{# it's #}{% endif %}b\n":         "1\n2\nb",
		"{% macro f() %}{{ 1 }}{{ 2 }}{% endmacro %}{{ f()|length }}":         "2",
		`{{ '}}{{ a|trim'|length }} |trim {{ "it's|string" }}`:                "11 |trim it's|string",
		"{% raw %}{{ a|tojson }}{{ b[c():] }}{% endraw %}{{ 1.0 | tojson }}":  "{{ a|tojson }}{{ b[c():] }}1.0",
		"{{ 1.0|string }}{{ none|string }}{{ ' a\x1c'|\ntrim }}":              "1.0Nonea",
		"{{ 'abcd'['a'|length:{'b': [1, 2, 3][:[1]|length + 2]}.b|length] }}": "bc",
		"{{ 'abcd'[::-('a'|length) if true else 1] }}":                        "dcba",
		"{% set l = [1, 2] %}{{ 'abcd'[l.pop():] }}{{ l }}":                   "cd[1]",
		"{% filter upper %}a{% endfilter %}":                                  "A",
	} {
		text, err := renderSource(source)
		assert.NoError(t, err, source)
		assert.Equal(t, want, text, source)
	}
}

func TestWhatTheLibraryWouldSkipIsRefused(t *testing.T) {
	for source, want := range map[string]string{
		`{{ 'abc'['abc'.rfind('b'):] }}`:                 "a bound of a slice",
		`{{ 'abc'[:'b'|unknown] }}`:                      "a bound of a slice",
		`{% filter tojson %}"{% endfilter %}`:            "only trim",
		"{% filter replace('a',\n'b') %}{% endfilter %}": "only trim",
	} {
		_, err := renderSource(source)
		assert.ErrorContains(t, err, want, source)
	}
}

func TestValuesReachTheRendererWhole(t *testing.T) {
	const text = `{"b": [-0.0, 0.0, 0, -1, 1e-07, -1e999, 123456789012345678901234567890, true, false, null, "", [], {}], "": "é\u001f\n<", "a": 1.0}`
	value, err := parseJSON([]byte(text))
	require.NoError(t, err)
	got, err := specials{}.compile(`{{ v|tojson }}`, "test").render(map[string]jinja.Value{"v": value})
	require.NoError(t, err)
	assert.Equal(t, strings.Replace(text, "1e999", "Infinity", 1), got)
}

// FuzzRewrite checks that rewriting changes no text, but for the corrections.
func FuzzRewrite(f *testing.F) {
	f.Add(`{% set l = [3, 1, 2] %}a{{ l[l|length - 2:] }}{{ {'a': l[:l.pop():1]} }}{# ' #}{% raw %}{{ l[f():] }}{% endraw %}`)
	f.Fuzz(func(t *testing.T, source string) {
		got, err := renderSource(source)
		for _, word := range []string{"tojson", "trim", "string", "strftime", "message", "dict", "namespace", "\r", "\n", "\t", "__", marker} {
			if strings.Contains(source, word) {
				return
			}
		}
		if err == nil { // so it is safe to run here
			plain, err := jinja.Compile(escape(source))
			require.NoError(t, err)
			want, err := plain.Render(nil)
			require.NoError(t, err)
			require.Equal(t, strings.ReplaceAll(want, " ", ""), strings.ReplaceAll(got, " ", ""))
		}
	})
}

func TestTheLongestRowIsWithinTheLimits(t *testing.T) {
	var c Conversation
	for range 511 {
		c.Messages = append(c.Messages, user(strings.Repeat("a", 1000)), assistant("<think>b</think>"+strings.Repeat("c", 1000)))
	}
	accumulating := `{% set n = namespace(out='') %}{% for m in messages %}{% set n.out = n.out + m.content %}{% endfor %}{{ n.out }}`
	for _, source := range []string{chatML, read(t, "testdata/reasoning.jinja"), read(t, "testdata/xml.jinja"), accumulating} {
		_, err := withTemplate(t, source).render(c, options{})
		assert.NoError(t, err)
	}
}

func TestARowOfManyMegabytesOrValuesIsWithinTheLimits(t *testing.T) {
	f := withTemplate(t, `{% for m in messages %}{{ m.content|trim + m.tool_calls|tojson }}{% endfor %}`)
	for _, m := range []Message{user(strings.Repeat("a", 16<<20)), calling("f", `{"a": [`+strings.Repeat("{},", 300_000)+`0]}`)} {
		renderers[0].stop() // so that its limits are those of this row alone
		_, err := f.render(talk(m), options{})
		assert.NoError(t, err)
	}
}

// withoutRenderers has each new renderer end at its start with Go's own exit code for a crash.
func withoutRenderers(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "malformed")
	for i := range renderers {
		if renderers[i].cmd != nil {
			renderers[i].stop()
		}
	}
}

func TestARendererThatCannotRunIsBlamedOnNoTemplateOrRow(t *testing.T) {
	f, c := withTemplate(t, chatML), exchange(Message{Content: "a"})
	withoutRenderers(t)
	_, loadErr := Load(fixture.Path("qwen3", "model"))
	endingErr := f.CheckEnding() // which passes a template that refuses its probe
	_, rowErr := f.Sequences(c)
	for _, err := range []error{loadErr, endingErr, rowErr} {
		require.ErrorIs(t, err, ErrNoRenderer)
		assert.ErrorContains(t, err, "GOMEMLIMIT")
		assert.False(t, usage.Is(err))
	}
}
