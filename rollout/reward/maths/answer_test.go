package maths

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// values has an answer, the right replies and the wrong ones. Replies are parted by ¦.
var values = [][3]string{
	{`\frac{14}{3}`, `14/3 ¦ 4\frac23 ¦ \tfrac{28}6 ¦ 4.\overline{6} ¦ 4.666667 ¦ 14 \div 3 ¦ \frac{14}{3} \approx 4.67`, `4.67 ¦ 4.666666 ¦ 3/14 ¦ -\frac{14}{3} ¦ 14 ¦ 3`},
	{`\frac16`, `0.1\overline{6} ¦ 6^{-1} ¦ 6^-1`, `0.\overline{16} ¦ 16`},
	{`3\sqrt{13}`, `\sqrt{117} ¦ 3√13 ¦ 3*sqrt(13) ¦ 3 \cdot 13^{1/2} ¦ \frac{39}{\sqrt{13}} ¦ 10.816654 ¦ 10.816653826391969`, `13 ¦ 3 ¦ \sqrt[3]{13} ¦ 10.8 ¦ 3\sqrt{13} + 10^{-40}`},
	{`1+\sqrt2`, `\sqrt{3+2\sqrt{2}} ¦ \frac{1}{\sqrt2-1}`, `1-\sqrt2 ¦ 1 \pm \sqrt2`},
	{`-2`, `\sqrt[3]{-8} ¦ (-8)^{1/3} ¦ 2i^2 ¦ \lfloor -1.5 \rfloor ¦ -|{-2}| ¦ \log_2 \frac14 ¦ -\lceil \sqrt4 \rceil`, `2 ¦ \sqrt{-4} ¦ |-2|`},
	{`0`, `\sin\pi ¦ \ln 1 ¦ e^{i\pi}+1 ¦ \cos 90^\circ ¦ x - x`, `10^{-200} ¦ 0.0000001 ¦ 0/0 ¦ \emptyset ¦ 10^{200}\pi + 1 - 10^{200}\pi ¦ x`},
	{`2^{100} - 2`, `1267650600228229401496703205374 ¦ 2(2^{99}-1) ¦ 2**100 - 2`, `2^{100} ¦ 2^{100} - 1 ¦ 1.2676506e30`},
	{`2^{1000}\pi`, `\pi 4^{500}`, `2^{1000}\pi + 1`},
	{`120`, `1 \cdot 5!/1 ¦ \binom{10}{3} ¦ {10 \choose 7} ¦ \log_2 128 + 113`, `(5!!) ¦ (120)! ¦ 12 ¦ 1 20`},
	{`\frac{\pi}{4}`, `pi/4 ¦ π/4 ¦ \frac14\pi ¦ 0.25\pi ¦ \arctan 1 ¦ \cos^{-1}\frac{\sqrt2}{2} ¦ \arcsin(1/\sqrt2)`, `\frac14 ¦ \frac{1}{4\pi} ¦ 0.785 ¦ 45`},
	{`6+9i`, `9i + 6 ¦ 3(2+3i) ¦ 6 + \sqrt{-81} ¦ 6+9\mathrm{i}`, `6-9i ¦ 9+6i ¦ 6 ¦ 15`},
	{`x^3+3x-6`, `-6 + 3x + x^{3} ¦ x(x^2+3) - 6 ¦ x³ + 3x − 6 ¦ f(x) = x**3 + 3*x - 6`, `x^3+3x+6 ¦ y^3+3y-6 ¦ x^3+3x`},
	{`(a+5)(b+2)`, `ab + 2a + 5b + 10 ¦ (2+b)(5+a)`, `(a+2)(b+5)`},
	{`|x|`, `\sqrt{x^2} ¦ abs(x)`, `x ¦ -x`},
	{`|x - 1000|`, `|1000 - x|`, `1000 - x ¦ x - 1000`},
	{`|x + 50|`, `\sqrt{(x+50)^2}`, `x + 50`},
	{`\lfloor x/100 \rfloor`, `\lfloor 0.01x \rfloor`, `\lfloor x/200 \rfloor`},
	{`e^{2x}`, `(e^x)^2 ¦ \cosh 2x + \sinh 2x`, `2e^x`},
	{`2s`, `s + s ¦ 2 s`, `2 ¦ 2S`},
	{`\cot x`, `\frac{\cos x}{\sin x} ¦ 1/tan(x)`, `\tan x ¦ \cot 2x`},
	{`2 \sin 5x \cos x`, `\sin 6x + \sin 4x`, `2 \sin x \cos 5x`},
	{`\lfloor \frac{2n-1}{5} \rfloor`, `\lfloor 0.4n - 0.2 \rfloor`, `\lfloor \frac{2n}{5} \rfloor`},
	{`n!`, `n (n-1)!`, `(n+1)! ¦ n`},
	{`f(4 - x)`, `f(-x + 4) ¦ f{\left(4 - x\right)}`, `-f(x - 4) ¦ g(4 - x)`},
	{`9^{9^{9}}`, `9^{387420489} ¦ 9^9^9`, `9^{9^{8}} ¦ 9^{9^{9}} + 1 ¦ (9^9)^9 ¦ \infty ¦ 9^{9^{9^9}}`},
	{`\infty`, `+\infty ¦ infinity ¦ ∞`, `-\infty ¦ 1/0`},
	{`\left( 3, \frac{\pi}{2} \right)`, `(3,\pi/2) ¦ 3, \frac\pi2 ¦ (r, \theta) = (3, 0.5\pi)`, `(\pi/2, 3) ¦ [3, \pi/2] ¦ (3, \pi/2, 0) ¦ \{3, \pi/2\} ¦ 3`},
	{`(3,331)`, `(3, 331) ¦ x = 3, y = 331 ¦ y = 331 \text{ and } x = 3`, `3331 ¦ x = 331, y = 3 ¦ y = 3, x = 331`},
	{`x = 1, y = 2`, `y = 2, x = 1 ¦ (1, 2) ¦ 1, 2`, `x = 2, y = 1 ¦ (2, 1) ¦ 2, 1`},
	{`3, 5, 7`, `7,5,3 ¦ \{3, 5, 7\} ¦ 3, 5 \text{ and } 7 ¦ x = 3 \text{ or } x = 5 \text{ or } x = 7 ¦ x = 3, 5, 7 ¦ x \in \{3, 5, 7\}`, `3, 5 ¦ 3, 5, 7, 9 ¦ 3, 5, 5 ¦ 7 ¦ 357`},
	{`45,135`, `45, 135 ¦ 45135`, `135`},
	{`\{1\pm\sqrt{5},-2\}`, `-2, 1-\sqrt5, 1+\sqrt5 ¦ {-2, 1 ± √5}`, `1+\sqrt5, -2 ¦ 1 \pm \sqrt5`},
	{`\emptyset`, `\{\} ¦ \varnothing`, `0 ¦ \{0\}`},
	{`(3, 5]`, `3 < x \le 5 ¦ 5 \geq x > 3 ¦ x \in (3, 5] ¦ \{x \mid 3 < x \leq 5\}`, `[3, 5] ¦ (3, 5) ¦ [3, 5) ¦ 3 \le x \le 5 ¦ 3, 5`},
	{`(-\infty, 3) \cup (3, \infty)`, `(3,+\infty)\cup(-\infty,3) ¦ (-inf, 3) U (3, inf) ¦ x \neq 3 ¦ x < 3 \text{ or } x > 3`, `(-\infty, \infty) ¦ (-\infty, 3) ¦ (-\infty, 3] \cup (3, \infty) ¦ 3`},
	{`(-\infty,\infty)`, `\mathbb{R} ¦ \text{all real numbers}`, `(0, \infty)`},
	{`x \ge 2`, `2 \le x ¦ [2, \infty) ¦ 2x - 4 >= 0`, `x > 2 ¦ x \le 2 ¦ 2 ¦ x = 2 ¦ y \ge 2 ¦ 4 - 2x \ge 0`},
	{`\begin{pmatrix} 1 & -1/2 \\ 0 & 4 \end{pmatrix}`, `\begin{bmatrix}1&-0.5\\0&4\\\end{bmatrix} ¦ [[1, -0.5], [0, 4]] ¦ \left[\begin{array}{cc}1&-\frac12\\0&4\end{array}\right] ¦ \frac12 \begin{pmatrix} 2 & -1 \\ 0 & 8 \end{pmatrix}`, `\begin{pmatrix} 1 & 0 \\ -1/2 & 4 \end{pmatrix} ¦ (1, -1/2, 0, 4) ¦ \begin{vmatrix} 1 & -1/2 \\ 0 & 4 \end{vmatrix} ¦ 2\begin{pmatrix} 1 & -1/2 \\ 0 & 4 \end{pmatrix}`},
	{`\begin{pmatrix} -18 \\ 49 \\ 96 \end{pmatrix}`, `(-18, 49, 96) ¦ \langle -18, 49, 96 \rangle`, `(18, 49, 96) ¦ \begin{pmatrix} -18 & 49 & 96 \end{pmatrix}`},
	{`y = 2x + 3`, `y = 3 + 2x ¦ 2x - y + 3 = 0 ¦ 2x + 3 = y ¦ 2x + 3`, `y = 2x - 3 ¦ x = 2y + 3 ¦ y > 2x + 3 ¦ 0 = 0 ¦ 3`},
	{`5x - 7y + 11z + 4 = 0`, `-5x + 7y - 11z = 4`, `5x - 7y + 11z = 4 ¦ 0 ¦ x - x = 0`},
	{`x = 5`, `5 ¦ x = \frac{10}{2} ¦ 5 = x`, `y = 5 ¦ x = -5 ¦ x^2 = 25 ¦ x = \pm 5`},
	{`5\text{ cm}`, `5 ¦ 5 cm ¦ 5cm ¦ 5 \text{ centimeters} ¦ 5\,\mathrm{cm}`, `5 \text{ m} ¦ 5 m ¦ 5 \text{ cm}^2 ¦ 50 \text{ mm} ¦ 5 \text{ inches}`},
	{`864 \mbox{ inches}^2`, `864 \text{ square inches} ¦ 864 \text{ sq. in.} ¦ 864 \text{ in}^{2}`, `864^2 ¦ 864 \text{ in}^3`},
	{`45 \text{ units}^2`, `45 \text{ square units} ¦ 45 \text{ cm}^2`, `45 \text{ units}^3 ¦ 45 \text{ cm}`},
	{`5 m/s`, `5 ¦ 5 \text{ meters per second} ¦ 5m/s`, `5 \text{ km/h}`},
	{`\$32,\!348`, `32348 ¦ 32,348.00 \text{ dollars}`, `32348 \text{ cents} ¦ 348`},
	{`10\%`, `10 ¦ 0.1 ¦ 10 \text{ percent}`, `0.1\% ¦ 1`},
	{`\frac14`, `25\%`, `0.25 \text{ million} ¦ 25`},
	{`30^\circ`, `30 ¦ 30° ¦ 30^{\circ} ¦ 30 \text{ degrees}`, `30 \text{ radians} ¦ 60^\circ ¦ 1`},
	{`52_8`, `52_{8} ¦ 52₈ ¦ 52`, `52_9 ¦ 42 ¦ 8 ¦ 53_8`},
	{`\text{A5}_{11}`, `A5_{11}`, `5A_{11} ¦ A5_{12}`},
	{`12^{\text{th}}`, `12 ¦ 12th`, `11`},
	{`3 : 2`, `6:4 ¦ \frac32`, `2:3`},
	{`2\!:\!30 \text{ p.m.}`, `2:30 PM ¦ 02:30`, `2:30 \text{ a.m.} ¦ 1:15 ¦ 30`},
	{`\text{(B)}`, `B ¦ (B) ¦ \textbf{(B)}\ 12 ¦ \text{B} ¦ b ¦ B) 12 ¦ \text{B. even}`, `C ¦ \text{(A) or (B)} ¦ A, B ¦ AB ¦ (B) (C) ¦ 2B`},
	{`\text{A, C}`, `C, A ¦ A \text{ and } C`, `A ¦ A, B, C`},
	{`\text{CBAD}`, `CBAD`, `ABCD`},
	{`LQSX`, `\text{LQSX}`, `LQXS`},
	{`\text{Evelyn}`, `Evelyn ¦ \textbf{evelyn}`, `\text{Carla} ¦ \text{not Evelyn} ¦ \text{Evelyn or Carla}`},
	{`\sum_{k=1}^{n} k^2`, `\sum_{k = 1}^n k^{2}`, `\sum_{k=0}^{n} k^3 ¦ k^2`},
}

func TestAnswersAreComparedByValue(t *testing.T) {
	for _, v := range values {
		answer, err := Read(v[0])
		require.NoError(t, err, v[0])
		for replies, paid := range map[string]bool{v[0] + " ¦ " + v[1]: true, v[2]: false} {
			for reply := range strings.SplitSeq(replies, " ¦ ") {
				for _, form := range []string{`So $\boxed{%}$.`, `The answer is $%$.`, `%`} {
					reply := strings.Replace(form, "%", reply, 1)
					assert.Equal(t, paid, answer.Matches(reply, false, 0), "%s for %s", reply, v[0])
				}
			}
		}
	}
}

func TestAnswersAreFoundInProse(t *testing.T) {
	for _, c := range []struct {
		answer, reply string
		paid          bool
	}{
		{"B", "The answer is (B).", true},
		{"B", "A total of 3 remain, so B is correct.", true},
		{"B", "Answer: B. 12", true},
		{"B", "The correct option is **B) 12 apples**, not C.", true},
		{"B", "The answer is b.", true},
		{"A", "A total of 3 remain.", false},
		{"A", "A good question", false},
		{"I", "I think so", false},
		{"B", "Option B is correct; A and C are wrong.", true},
		{"B", "If B is correct, the sum is odd. So C.", false},
		{"B", `\boxed{\text{B. vitamin C}}`, true},
		{"B", `\boxed{\text{B. iron or C}}`, false},
		{"B", `\boxed{\text{B. iron C. zinc}}`, false},
		{"B", "A or B", false},
		{"B", `\boxed{(B) \text{ or } 7}`, false},
		{"B", "It is not B.", false},
		{"D", "A, B, C, D", false},
		{"D", "A\nB\nC\nD", false},
		{"-2, 1", "So x = 1 or x = -2.", true},
		{"-2, 1", `The roots are $\boxed{1}$ and $\boxed{-2}$.`, true},
		{"-2, 1", `So $x = \boxed{1}$ or $x = \boxed{-2}$.`, true},
		{"1", `So $x = \boxed{-2}$ or $x = \boxed{1}$.`, false},
		{`2\sqrt3`, "The side is 2√3 cm long.", true},
		{`5 \text{ cm}`, "The side is 5 meters long.", false},
		{"No solution", `\boxed{No solution}`, true},
		{"(3, 5)", `So $3 < x < 5$ and $x \ne 6$, or $x \in \boxed{(3, 5)}$.`, true},
		{"x + y", "The answer is y + x.", true},
		{`\text{even}`, "Since f(-x) = f(x), the answer is even.", true},
		{`\text{even}`, "The answer is not even.", false},
	} {
		answer, err := Read(c.answer)
		require.NoError(t, err)
		assert.Equal(t, c.paid, answer.Matches(c.reply, false, 0), c.reply)
	}
}

func TestToleranceAppliesToEachNumber(t *testing.T) {
	answer, err := Read(`(\pi, 1)`)
	require.NoError(t, err)
	assert.True(t, answer.Matches("(3.14, 1.01)", false, 0.01))
	assert.False(t, answer.Matches("(3.13, 1)", false, 0.01))
}

func TestAnAnswerThatNoReplyCouldGiveIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`So it is \boxed{}.`: "has no value",
		`\frac{1}{2`:         "brace",
		"First we halve the number that was sold in April, and then we add the two, which gives 72 clips.": "too long",
	} {
		_, err := Read(text)
		assert.ErrorContains(t, err, want)
	}
}
