package maths

import (
	"math/cmplx"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

// vast are formulas whose value, or whose nesting, is too large to work out.
var vast = []string{
	`9^{9^{9}}`, `9^{9^{9^{9^{9}}}}`, `(10^{9})!`, `((9!)!)!`, `1e999^{1e999}`, `0.1^{10^{18}}`, `\binom{10^{9}}{60000}`, `\binom{\pi}{60000}`,
	`e^{e^{e^{e^{e}}}}`, `\sin(10^{5000})`, `(x+1)^{99999999}`, `x^{x^{x^{x}}}`, `\sqrt[10^{-9}]{2}`, `\pi^{-9^{18}}`, `\lfloor \pi^{9999} \rfloor`,
	strings.Repeat(`\pm 1`, 60), strings.Repeat(`\arcsin `, 300) + "x", strings.Repeat(`\frac{3^{9000}}{7^{x+5000}}+`, 45) + "x",
	strings.Repeat(`\{1,`, 200) + "2" + strings.Repeat(`\}`, 200), strings.Repeat(`(x=`, 200) + "2" + strings.Repeat(`)`, 200),
	strings.Repeat(`\{\pm(`, 4) + strings.Repeat("1+", 400) + "1" + strings.Repeat(`)\}`, 4), strings.Repeat("2", 400) + `^{9}` + strings.Repeat(` \matrix 1 \endmatrix`, 100),
	`(\pm 1) \matrix` + strings.Repeat(" 1 &", 99) + `1 \endmatrix`, strings.Repeat("(1+", 50) + "1" + strings.Repeat(`)\matrix 1 & 2 \endmatrix`, 50),
	strings.Repeat(`1\frac{`, 200) + "2" + strings.Repeat(`}{3}`, 200),
}

// allocated returns the bytes that f allocates, which follow its work as time does, but not the machine's speed.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestVastFormulasTakeBoundedWork(t *testing.T) {
	fixture.Slow(t)
	for _, formula := range vast {
		for _, pair := range [][2]string{{"7", formula}, {formula, "7"}, {formula, formula + " + 0"}} {
			answer, err := Read(pair[0])
			if err != nil {
				continue
			}
			var paid bool
			bytes := allocated(func() { paid = answer.Matches(`\boxed{`+pair[1]+`}`, false, 0) })
			assert.Less(t, bytes, uint64(100<<20), "%.40s", formula)
			assert.False(t, paid && (pair[0] == "7" || pair[1] == "7"), "%.40s", formula)
		}
	}
}

func TestALongReplyTakesWorkInProportion(t *testing.T) {
	fixture.Slow(t)
	for _, piece := range []string{"9", "(", "{", "-", "1,", "111,", "1 or ", `\boxed{`, `\boxed{1} `, `\text{`, "$", "** ", "answer is 1 ", "final answer: 1. ", "1 (", "x", "1\n", "é", `\(`} {
		for _, text := range []string{"7", "B", `\text{even}`} {
			answer, err := Read(text)
			require.NoError(t, err)
			reply := strings.Repeat(piece, 30_000/len(piece))
			assert.Less(t, allocated(func() { assert.False(t, answer.Matches(reply, false, 0)) }), uint64(60<<20), piece)
		}
	}
}

func TestFunctionsAgreeWithFloat64(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, want := range map[string]func(complex128) complex128{
		`\exp`: cmplx.Exp, `\ln`: cmplx.Log, `\log`: cmplx.Log10, `\sin`: cmplx.Sin, `\cos`: cmplx.Cos, `\tan`: cmplx.Tan, `\cot`: cmplx.Cot,
		`\sinh`: cmplx.Sinh, `\cosh`: cmplx.Cosh, `\tanh`: cmplx.Tanh, `\arcsin`: cmplx.Asin, `\arccos`: cmplx.Acos, `\arctan`: cmplx.Atan,
	} {
		for range 10 {
			z, c := complex(3*random.NormFloat64(), random.NormFloat64()), calculator{budget}
			got := c.apply(name, scalar{float: floatOf(z)}).approximate()
			re, _ := got.re.Float64()
			im, _ := got.im.Float64()
			assert.Less(t, cmplx.Abs(complex(re, im)/want(z)-1), 1e-11, "%s%v", name, z)
		}
	}
}

func TestPiHasItsKnownDigits(t *testing.T) {
	assert.Equal(t, "3.1415926535897932384626433832795028841971693993751058209749445923078164062862089986280348253421170680", pi.float.re.Text('f', 100))
}

func TestRandomTokensNeverPanic(t *testing.T) {
	fixture.Slow(t)
	pieces := strings.Split(`0|1|2|12|0.5|1,000|x|y|i|B|m|f|\pi|+|-|*|/|^|_|!|%|°|$|=|<|≥|≠|≈|\pm|:|,|.|(|)|[|]|{|}|\{|\}|\cup|\infty|\emptyset|&|\\|`+
		`\frac|\sqrt|\sin|\log|\binom|\overline|\lfloor|\rfloor|\vert|\text{|\boxed{|\matrix|\endmatrix|**|####| or | not | cm| million| answer is |`+"\n| ", "|")
	random := rand.New(rand.NewPCG(3, 4))
	soup := func() (text string) {
		for range 1 + random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	for range 20_000 {
		text, reply := soup(), soup()
		if random.IntN(2) == 0 {
			text = values[random.IntN(len(values))][0]
		}
		require.NotPanics(t, func() {
			_, _ = ReadNumber(text)
			if answer, err := Read(text); err == nil {
				answer.Matches(reply, random.IntN(4) == 0, 0)
				answer.Matches(`\boxed{`+reply+`}`, false, 0)
			}
		}, "%q for %q", reply, text)
	}
}

// FuzzMatches looks for a panic, for unbounded work, and for a reply that is paid for two different answers.
func FuzzMatches(f *testing.F) {
	for _, v := range values {
		f.Add(v[0], strings.Split(v[1], " ¦ ")[0])
	}
	f.Add(vast[0], "The answer is **72** clips (48 in April), not 70 or 71.\n#### $1,000")
	f.Fuzz(func(t *testing.T, text, reply string) {
		bytes := allocated(func() {
			for _, read := range []func(string) (Answer, error){Read, ReadNumber} {
				if answer, err := read(text); err == nil {
					answer.Matches(reply, len(reply)%2 == 0, 0)
					answer.Matches(`\boxed{`+reply+`}`, false, 0.5)
				}
			}
		})
		require.Less(t, bytes, uint64(400<<20))
		both := bothKinds(t, "1")[1].Matches(reply, false, 0) && bothKinds(t, "7")[1].Matches(reply, false, 0)
		require.False(t, both)
	})
}
