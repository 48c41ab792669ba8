package maths

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bothKinds reads an answer as number does and as math does.
func bothKinds(t *testing.T, text string) []Answer {
	t.Helper()
	number, err := ReadNumber(text)
	require.NoError(t, err, text)
	formula, err := Read(text)
	require.NoError(t, err, text)
	return []Answer{number, formula}
}

func TestRepliesAsModelsWriteThem(t *testing.T) {
	// Each reply is paid for its own answer, and for none of the others.
	replies := map[string][]string{
		"72": {
			"72", "It is 72.", "3 and then **72**!", "72.00", "072", "$72", "72€", "72%", "72 m^2", "7.2e1", "144/2", "答案是72。", "７２", "- 72",
			"so...72", "done.72", "`72`", "*72*", "__72__", `{"answer": 72}`, "Total - 72", "A: 72", "(about 72)", "72kg", "It is 72m long.", "the 72nd",
			"a 72-day trip", "$72/hour", "$72 per day", "72°", "她卖了72个。", "그녀는 72개를 팔았다.", "48 + 24 = <<48+24=72>>72", "36 x 2 = 72",
			"The answer is **72** clips in 2 months", "The answer is 72 clips in 2 months.", "She sold 72 clips in 2 months.",
			"In 2 months, she sold **72 clips**, of which 3 were red.", "**She sold 72 clips in 2 months.**", "After 2 months, 72 clips.",
			"She pays $72 for 2 days.", "She sold 72 (48 + 24).", "She sold 72 clips (48 in April and 24 in May).",
			"It is 72, not 70.", "It is not 70 but 72.", "The answer is 72, not 70 or 71.", "72 is the value of x.",
			"She sold **72** clips. This includes 48 from April.", "72\n\nExplanation: 48 and half of 48.", "| Total | 72 |", "48+24 -> 72", "72 ✅",
			"72<|im_end|>", "<b>72</b>", "72 km/h", "The answer is 72 - a nice number.", "The answer is 72, and 48 of those were in April.",
			"It is 72 instead of 70.", "72 out of 100", "She sold **48** in April. So she sold 72.", `\boxed{\text{She sold 72 clips}}`, `\boxed{\color{red}{72}}`,
			"40 minutes + 52 minutes - 20 minutes = 72 minutes", "$36/week * 2 weeks = $72", "So 70 + 2 = 72 liters of the 90 are water.",
			"48/2 = 24, so she sold 72.", "She needs 72 eggs to make 16 cakes.", "She has 72 DVDs.", "36 hours x $2 = $72", `So $2x = 144$, or $x = \boxed{72}$.`,
			"48 clips + 24 clips = 72 clips", "Answer: 48 clips + 24 clips = 72 clips", "48/2 = 24\n48 + 24 = 72", "48/2 = 24, 48 + 24 = 72",
			"Answer: 48 clips were sold in April.\nHalf is 24.\nSo she sold 72.", "Answer: 72 clips.\nExplanation: 48 and 24.",
			"**Final Answer**\n72\n\nIt took 3 steps.", "**Answer:** 72", "<answer>72</answer> in 2 steps", "<answer>\n72\n</answer>",
			"<hr> 72", "<SOLUTION>72</SOLUTION>", "<reasoning>Half of 48 is 24</reasoning><result>72</result>", "<final_answer>72</final_answer> in 2 steps",
			"The answer is 70. Actually, it is 72.", "If the answer is 70, 2 are left. So there are 72.", "The answer to the question is 72 in 2 ways.",
			"#### 72", "3 #### 4\n#### $72 for 2 days", "#### Step 2\nSo 72", "#### 1. Add them\nThat gives 72.", "#### Answer: 72\nas 2 * 36",
			"1. Halve 48.\n2. That makes 72.\n3. Done.", "72 minutes, as COVID-19 showed",
			`\boxed{72} #### 4 and 5`, `First \boxed{3}, and then \boxed{72}`, `\boxed{\$72}`, `\boxed{x = 36 \cdot 2 = 72}`, `\boxed{72 \text{ m}^2}`,
			`\boxed{72 m^{2}}`, `\boxed{\text{72}}`, `\boxed{72} \boxed{3`, `\boxed{72 clips}`, `\boxed{\textbf{72}}`, `$\boxed 72$`, `\fbox{72}`,
			`\boxed{\boxed{72}}`, "\\boxed{72}\n\n\\boxed{72}", `For $x = 3$, $\boxed{72}$.`, `\boxed{72} minutes or 1.2 hours`, `**\boxed{72}**`,
			`\boxed{70}. No: the final answer is 72.`, `It costs $3, so $\boxed{72}$ dollars.`, "\\[\n48 + 24 = 72\n\\]", `\( \text{Total} = 72 \text{ clips} \)`,
			"\\begin{align*} x &= 2 \\cdot 36 \\\\ &= 72 \\end{align*}", `\boxed{\textbf{(B)}\ 72}`, `\boxed{72^\circ}`, `\boxed{72\%}`,
			"She sold 72 clips, since half of 48 is 24.", "It is 72 because she sold 48 and then 24.", "She has 72 left after giving away 5.",
			"She will have 72 if she buys 3 packs.", "She has 48, and after buying 24 she has 72.", "The cost of 3 bags after tax is 72.",
			"There are 72 students in grade 5.", "It increased by 72 in 2 months.", "Bob has 72 more clips than the 3 others.",
			"La respuesta es 72.", "A resposta é 72.", "Vendió 72 en total.", "To find the answer, 48 is halved. So she sold 72.",
			"Answer:\n\n48 / 2 = 24\n48 + 24 = 72", "The answer is 70. Wait, no, it is 72.", "\\boxed{70}\nThat is wrong. The answer is 72.",
			`\boxed{72}. I used \boxed{} as asked.`, `\boxed{\text{Answer: } 72}`, `\boxed{72}. With 3 months, the answer would be 70.`,
		},
		"-5":        {"-5", "it is −5", "-$5", "$-5", "x=-5", "(-5)", "#### -5", `\boxed{-5}`, `\boxed{- 5}`, "答案是-5", "negative 5", "x = - 5", `$- 5$`, "**-5**"},
		"1234567":   {"1,234,567", "$1,234,567.", "1'234'567", "1\u202f234\u202f567", `\boxed{1{,}234{,}567}`, `\boxed{1,\!234,\!567}`, `1\,234\,567kg`},
		"1234.5":    {"1,234.5", "(that is 1,234.50)"},
		"1000":      {"10^3", "10³", "10<sup>3</sup>", `\boxed{10^{3}}`, `1 \times 10^3`, "1 thousand", "1 000", "1e3"},
		"2,000,000": {"2 million", `\boxed{2 \text{ million}}`, "200万", "$2 million dollars"},
		"1/2":       {"0.5", ".5", "$.50", "1/2", "1 / 2", "½", `\frac{1}{2}`, `\boxed{\dfrac12}`, `\boxed{\frac{ 2 }{ 4 }}`, `#### \frac{1}{2} of 8`, "1/2 or 0.5"},
		"-1/2":      {"-1/2", "-.5", "-½", `\boxed{-\frac{1}{2}}`, `\boxed{- \frac{1}{2}}`, `- \frac{1}{2}`, `\boxed{\frac{-1}{2}}`, `\boxed{\frac{1}{-2}}`},
		"5/2":       {"2 1/2", "2½", "2 ½", `\boxed{2\frac{1}{2}}`, "It takes 2 and a half hours."},
		"1":         {"1"}, "2": {"2"}, "3": {"3"}, "5": {"5"}, "13": {"13"}, "24": {"24"}, "48": {"48"}, "70": {"70"}, "0": {"0"},
		"": {
			"", "seven", "1/0", `72 \boxed{}`, `72 \boxed{x}`, `\boxed{70 or 72}`, `\boxed{70, 72}`, `\boxed{\sqrt{72}}`, `\boxed{2\pi}`, `\boxed{\frac{x}{2}}`,
			`\boxed{2x}`, `\boxed{2 x}`, `\boxed{\text{2x}}`, `\boxed{2xy}`, `\boxed{2 abc}`, `\boxed{3i}`, `\boxed{3\text{i}}`, `\boxed{3\sqrt{13}}`, `\boxed{2m}`,
			"The answer is 2x.", "It is 3i", "x^2", "x_2", "3√13", "sqrt(13)", "2 pi", "$5!$", "3:24", "24 squared", `\boxed{72`, "The answer is 2 (x + 1)",
			"70, 71 or 72", "70, 71, 72", "70 71 72", "70\n71\n72", "- 70\n- 72", "70; 72", "70 or maybe 72", "70 clips or 72 clips", "70 clips, 72 clips",
			"The answer is 72 or 70.", "The answer is 72, 71, or 70", "The answer is 70. Or maybe 72.", "**70** or **72**", "between 70 and 72", "70 to 72", "70-72",
			"It's not really 72", "Anything but 72", "half of 72", "2 times 72", "72K", "1. 70\n2. 72", "72 (or 70)", "70 and/or 72", "70, 71, and 72 clips",
			`\boxed{\text{It is not 72}}`, `\boxed{\frac13 \approx 0.5}`, "100 clips - 72", "5 feet 3 inches", "4 clips + 72 clips",
			`\boxed{70} or \boxed{72}`, `$\boxed{70}$, $\boxed{72}$`, `\boxed{70} \boxed{72}`, `\boxed{72} or 70`, `\boxed{\pm 72}`, "70或72", "72 or more",
			"not 72", "The answer is not 72.", "It isn't **72**", "It cannot be 72", "I don't think the answer is 72", "72 is wrong", "72 is not the answer",
			`not \boxed{72}`, `\boxed{\text{not } 72}`, `\boxed{x \ne 72}`, "x ≠ 72", "x != 72", "x > 72", "more than 72", "不是72", `\boxed{2x + 3 = 5}`, "H2",
			"maybe 70, maybe 72", "It could be 70, it could be 72", "70 or, alternatively, 72", "70 vs. 72", "70 through 72", "70 ou 72", "70 oder 72",
			"It is over 72", "double 72", "72 and a quarter", "72? No.", "It is no longer 72", "It can't possibly be 72", "I cannot tell whether it is 72.",
		},
	}
	for text := range replies {
		if text == "" {
			continue
		}
		for _, answer := range bothKinds(t, text) {
			for own, texts := range replies {
				for _, reply := range texts {
					assert.Equal(t, own == text, answer.Matches(reply, false, 0), "%q for %s, plain %v", reply, text, answer.plain)
				}
			}
		}
	}
}

func TestACutOffReplyIsPaidOnlyForAnAnswerThatItFinished(t *testing.T) {
	for reply, paid := range map[string]bool{
		"48 + 24 = 72":                     false,
		"She has 72 clips. Next, we":       false,
		"The answer is 72":                 false,
		"The answer is 72.":                false,
		"#### 72":                          false,
		`so \boxed{72`:                     false,
		"72":                               false,
		"The answer is 72 or maybe":        false,
		"Answer: 72 in April, and then":    false,
		"The answer is 72 or":              false,
		`\boxed{72}`:                       true,
		`\boxed{72}. To check, 3 times`:    true,
		"The answer is 72. To check, 3 is": true,
		"#### 72\nQuestion: Tom has 3":     true,
	} {
		for _, answer := range bothKinds(t, "72") {
			assert.Equal(t, paid, answer.Matches(reply, true, 0), reply)
		}
	}
}

func TestNumberRefusesAnAnswerThatIsNotOneNumber(t *testing.T) {
	for _, text := range []string{
		`3\sqrt{13}`, `2\pi`, "2x", "6+9i", "x^2", "2^{10}", "1, 2", "(1, 2)", "[0, 1)", "52_8", `1 \pm 2`, "y = 2x + 3", "1:2", "1/0", "3 or 4",
		`\text{October 30}`, "5 feet 3 inches", "6,50", "1.234,5", "1 000", "(3)", "3-", "2024-01-02", "First 3, then 4.", `So \boxed{\sqrt{2}}.`, "x > 3",
	} {
		_, err := ReadNumber(text)
		assert.ErrorIs(t, err, ErrNotPlain, text)
	}
	for _, text := range []string{"seven", "B", `\pi`} {
		_, err := ReadNumber(text)
		assert.ErrorIs(t, err, ErrNoNumber, text)
	}
	for _, text := range []string{"18", "$18", `18^\circ`, "18 apples", "18 m", "x = 18", `\frac{36}{2}`, "9 * 2\n#### 18", "The answer is 18.", `So $\boxed{18}$.`} {
		assert.True(t, bothKinds(t, text)[0].Matches("18", false, 0), text)
	}
}

func TestNumberDoesNotPayForRepeatingTheQuestion(t *testing.T) {
	number := bothKinds(t, "72")[0]
	for _, reply := range []string{"36 * 2", `\boxed{48 + 24}`, `\boxed{\sqrt{5184}}`, "72_8"} {
		assert.False(t, number.Matches(reply, false, 0), reply)
	}
}

func TestAnEquationThatIsYetToBeSolvedIsNoAnswer(t *testing.T) {
	for _, read := range []func(string) (Answer, error){Read, ReadNumber} {
		a, err := read("120")
		require.NoError(t, err)
		for reply, want := range map[string]bool{
			`\boxed{2x=120}`: false, `\boxed{\frac{x}{2} = 120}`: false, `\boxed{-x = 120}`: false, "So 2x = 120.": false, `\boxed{2x + 3 = 120}`: false,
			`\boxed{x = 120}`: true, `\boxed{xy = 120}`: true, `\boxed{x + y = 120}`: true, `\boxed{f(2) = 120}`: true,
			`\boxed{2x = 2 \cdot 60 = 120}`: true, `2x = \boxed{120}`: true, "2 h = 120 minutes": true,
		} {
			require.Equal(t, want, a.Matches(reply, false, 0), reply)
		}
	}
}
