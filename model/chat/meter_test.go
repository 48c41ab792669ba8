package chat

import (
	"runtime"
	"strings"
	"testing"

	"github.com/ardanlabs/jinja"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func renderSource(source string) (string, error) {
	return specials{}.compile(source, "test").render(map[string]jinja.Value{"messages": jinja.NewList(nil)})
}

const (
	megabyte = `{% set s = 'a\n{}' * 250000 %}{% set l = range(20000) %}`
	cycle    = `{% set c = [] %}{% set _ = c.append(c) %}`
	// lateCycle makes c hold itself only when f is called.
	lateCycle = `{% set c = [] %}{% macro f() %}{{ c.append(c) }}{% endmacro %}`
)

func TestAHostileTemplateIsStopped(t *testing.T) {
	for want, sources := range map[string][]string{
		"call each other more than 100 levels": {
			`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`,
			`{% macro f(x=f()) %}{% endmacro %}{{ f() }}`,
			`{% macro __filter_f(x) %}{{ x|f }}{% endmacro %}{{ 1|f }}`,
			`{% macro f() %}{% call f() %}{% endcall %}{% endmacro %}{{ f() }}`,
			`{% macro f() %}{{ caller(caller) }}{% endmacro %}{% call(g) f() %}{{ g(g) }}{% endcall %}`,
			`{% macro f() %}{{ 'a'[f():] }}{% endmacro %}{{ f() }}`,
		},
		"holds itself": {
			cycle + `{{ c }}`, cycle + `{{ c == c }}`, cycle + `{{ c in c }}`, cycle + `{{ c|tojson }}`, cycle + `{{ {c: 1} }}`,
			cycle + `{{ {}[c] }}`, cycle + `{{ {}.get(c) }}`, cycle + `{{ c is eq(c) }}`, cycle + `{{ __filter_lower(c) }}`,
			lateCycle + `{{ c ~ f() }}`, lateCycle + `{{ c|join(f()) }}`,
		},
		"is not callable": {cycle + `{{ c() }}`, `{{ open('/etc/passwd') }}`, `{{ ''.__class__.__subclasses__() }}`},
		"more time or memory": {
			`{{ 'a' * 99999999999 }}`,
			`{{ range(99999999999) }}`,
			`{{ 'abc'[0:99999999999999:2] }}`,
			`{{ [1]|tojson(indent=99999999999) }}`,
			`{{ 'a'|indent(99999999999) }}`,
			`{% macro f(n) %}{% if n %}{{ f(n-1) }}{{ f(n-1) }}{% endif %}{% endmacro %}{{ f(60) }}`,
			`{% set n = namespace(s='a') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}`,
			`{% set n = namespace(l=[]) %}{% for i in range(99) %}{% set n.l = [n.l, n.l] %}{% endfor %}{{ n.l }}`,
			`{{ '{}'.format(` + strings.Repeat(`'{1}{2}{3}{4}{5}{6}{7}{8}{9}' * 9, `, 10) + `) }}`,
			megabyte + `{% for a in l %}{% for b in l %}{% endfor %}{% endfor %}`,
			megabyte + `{% for a in l %}{% for b in l if false %}{% endfor %}{% endfor %}`,
			megabyte + `{% for a in l %}` + strings.Repeat("text", 50000) + `{% endfor %}`,
			megabyte + `{% for a in l %}{{ s }}{% endfor %}`,
			megabyte + `{% for a in l %}{% set _ = s.upper() %}{% endfor %}`,
			megabyte + `{{ s.replace('', s) }}`,
			megabyte + `{% set r = s.replace %}{{ r('a', s) }}`,
			megabyte + `{{ {'upper': __filter_replace}.upper(s, 'a', s) }}`,
			megabyte + `{{ s|replace('a', s) }}`,
			megabyte + `{{ l|join(d=s) }}`,
			megabyte + `{{ l|tojson(separators=[s, s]) }}`,
			megabyte + `{{ s|indent(width=100000) }}`,
			megabyte + `{{ (s * 30)|list }}`,
			megabyte + `{{ (s * 30).split('') }}`,
		},
		"text as a number": {`{{ range('99999999999') }}`},
		"far more text":    {`{{ 'a' * 2000000 }}`},
		"unknown statement": {
			`{% include '/etc/passwd' %}`, `{% import '/etc/passwd' as p %}`, `{% extends '/etc/passwd' %}`,
		},
		"needs a call":         {`{% macro f() %}{% call f %}{% endcall %}{% endmacro %}{{ f() }}`},
		"only trim":            {`{% filter tojson %}"{% endfilter %}`},
		"more than 500 levels": {"{{ " + strings.Repeat("-", 100_000) + "1 }}", "{{ 1" + strings.Repeat("+1", 1000) + " }}"},
		"larger than the limit": {
			"{{ " + strings.Repeat("(", 100_000) + " }}", strings.Repeat("a", maxTemplateBytes+1),
		},
	} {
		for _, source := range sources {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := renderSource(source)
			runtime.ReadMemStats(&after)
			assert.ErrorContains(t, err, want, "%.200s", source)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8*baseWork), "%.200s", source)
		}
	}
}

// FuzzMeter compares a metered template with the library's own rendering, which is safe to run once the metered one has ended.
func FuzzMeter(f *testing.F) {
	for _, source := range []string{
		`{% set l = [3, 1, 2] %}{{ l[1:] }}{{ l[::-1] }}{{ l[:2:1] }}{{ l[0] * 2 - 1 }}{{ 'ab' * 2 ~ l|sort|join(', ') }}{{ l.pop() }}{{ l }}`,
		`{% macro f(n, end='!') %}{{ n }}{{ f(n - 1) if n > 0 else end }}{% endmacro %}{{ f(3) }}`,
		`{% macro f() %}<{{ caller(1) }}>{% endmacro %}{% call(x) f() %}{{ x is eq(1) }}{% endcall %}`,
		`{% for k, v in {'items': 1, 2: [] }.copy or {'a': 1}.items() if v %}{{ loop.index }}{{ k.upper() }}{% else %}none{% endfor %}`,
		`{% set d = {'items': {'type': 'a'}, 'format': 'b'} %}{{ d.items.type }}{{ d.format }}{{ 'a' in d }}{{ '{}-{}'.format(1, 2).split('-') }}`,
		`{% set s %} a {% endset %}{% filter upper %}{{ s.strip()|replace('a', 'b')|default('c') }}{% endfilter %}`,
	} {
		want, err := jinja.Compile(source)
		require.NoError(f, err)
		_, err = want.Render(nil)
		require.NoError(f, err, source)
		_, err = renderSource(source)
		require.NoError(f, err, source)
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		got, err := renderSource(source)
		// These are replaced, or keep their keys in a random order.
		for _, word := range []string{"tojson", "trim", "string", "strftime", "messages", "dict", "namespace", "\r", "__", "<callable"} {
			if strings.Contains(source+got, word) {
				return
			}
		}
		if err == nil {
			plain, err := jinja.Compile(strings.TrimSuffix(escape(source), "\n"))
			require.NoError(t, err)
			want, err := plain.Render(nil)
			require.NoError(t, err)
			require.Equal(t, want, got)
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
