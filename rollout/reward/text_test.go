package reward

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/testkit/fixture"
)

// knowing returns a function that scores a reply where the rows have these answers.
func knowing(t *testing.T, spec Spec, answers ...string) func(reply, answer string) float64 {
	s := newSet(t, Options{}, spec)
	examples := make([]data.Example, len(answers))
	for i, answer := range answers {
		examples[i].Answer = answer
	}
	s.KnowAnswers(examples)
	return func(reply, answer string) float64 {
		score, err := s.Score(t.Context(), episode(reply, answer))
		require.NoError(t, err)
		return score.Total
	}
}

// replies has, for an answer, those that earn 1 and those that earn 0.
type replies map[string]struct{ right, wrong []string }

func (r replies) check(t *testing.T, score func(reply, answer string) float64) {
	t.Helper()
	for answer, c := range r {
		for _, reply := range slices.Concat(c.right, c.wrong) {
			assert.Equal(t, oneIf(slices.Contains(c.right, reply)), score(reply, answer), "%q for %q", reply, answer)
		}
	}
}

func TestContains(t *testing.T) {
	for _, spec := range []Spec{{Kind: "contains"}, {Kind: "contains", IgnoreCase: true, IgnorePunctuation: true}} {
		replies{
			"correct": {[]string{"That is correct.", "_correct_", "Not wrong: correct"}, []string{"incorrect", "correctly", "That is not correct.", "It isn't **correct**", "not at all correct", "I don't think that's correct", "is_correct"}},
			"no":      {[]string{"no", "I would say no, it is not.", "no it is not", "Well, no, sorry."}, []string{"I don't know", "nothing", "I have no idea", "yes or no"}},
			"5": {
				[]string{"5", "It is 5.", "- 5", "$5.00", "<answer>5</answer>", "2 + 3 = 5", "a 5-year plan", "答案是5个", "５", "5개입니다", "=> 5", "It is...5", "5km/h", "5 out of 10"},
				[]string{"-5", "−5", "-$5", "是-5", "2.5", "5.2", ".5", "15", "5,000", "1/5", "5:30", "5th", "5²", "10^5", "1e-5", "5-10", "x > 5", "5 million", "5万", "minus 5", "4, 5, 6", "4 5 6", "4 or 5", "5k", "3 out of 5"},
			},
			"-5":    {[]string{"It is -5.", "−5"}, []string{"5", "10-5", "-5.5"}},
			"x":     {[]string{"y = x", "- x"}, []string{"y = -x"}},
			"-x":    {[]string{"y = -x"}, []string{"y = x"}},
			"1,000": {[]string{"1000", "$1,000"}, []string{"1,000,000", "1.000"}},
			"1969":  {[]string{"in mid-1969", "July 20 1969"}, []string{"1968-1969"}},
			"wood":  {[]string{"It is made out of wood."}, []string{"stone instead of wood"}},
			"five":  {[]string{"five of them"}, []string{"twenty-five"}},
			"A+":    {[]string{"an A+.", "A+"}, []string{"A", "A-", "A++"}},
			"C":     {[]string{"(C)", "C."}, []string{"C++", "C#", "C-"}},
			"Paris": {
				[]string{"**Paris**", "Paris's mayor", "Paris, France", "Paris, not Rome", "Paris or Rome? Paris.", "是Paris。", "**Answer:**\nParis\n\n**Reason:**\nIt is.", "Paris- the capital"},
				[]string{"Parisian", "It is not Paris", "Paris is not the answer", "Paris is not it", "Rome or Paris", "Rome, Paris, Oslo", "Paris, Rome and Oslo", "- Rome\n- Oslo\n- Paris"},
			},
			"New York.": {[]string{"New York", "in **New** York City"}, []string{"New Yorker"}},
			"北京":        {[]string{"中国的首都是北京。", "北京市", "是的，北京，中国"}, []string{"不是北京", "上海或北京", "上海、北京、广州"}},
			"正确":        {[]string{"这是正确的"}, []string{"不正确"}},
			"五":         {[]string{"有五个"}, []string{"十五", "五十"}},
			"東京":        {[]string{"首都は東京です。"}, []string{"東京ではありません"}},
			"インド":       {[]string{"インドです"}, []string{"インドネシアです"}},
			"서울":        {[]string{"수도는 서울입니다.", "서울은 수도다"}, []string{"서울이 아닙니다", "동서울"}},
			"예":         {[]string{"예, 맞습니다", "예입니다"}, []string{"예약"}},
			"กรุงเทพ":   {[]string{"เมืองหลวงคือกรุงเทพครับ"}, []string{"ไม่ใช่กรุงเทพ"}},
			"ม":         {[]string{"ม"}, []string{"แมว", "ม้า"}},
		}.check(t, knowing(t, spec))
	}
	replies{"a-b": {[]string{"so a-b"}, []string{"a b", "a/b"}}, "$5": {[]string{"$5"}, []string{"5"}}}.check(t, knowing(t, Spec{Kind: "contains"}))
	for value, reply := range map[string]string{"<answer>": "x<answer>5", "```": "```go", `\boxed{`: `$\boxed{1}$`, "sorry": "not sorry or glad"} {
		assert.Equal(t, 1.0, knowing(t, Spec{Kind: "contains", Value: value})(reply, ""), value)
	}
	assert.Zero(t, knowing(t, Spec{Kind: "contains", Value: "no"})("I don't know", ""))
}

func TestContainsPaysAReplyForOneLabelAtMost(t *testing.T) {
	spec := Spec{Kind: "contains", IgnoreCase: true}
	for _, rows := range []int{1, 5} {
		labels := func(names ...string) func(string, string) float64 {
			return knowing(t, spec, slices.Repeat(names, rows)...)
		}
		score := labels("positive", "negative", "neutral")
		for reply, chosen := range map[string]string{
			"positive negative neutral":                                       "",
			"positive, negative":                                              "",
			"Positive. Negative. Neutral.":                                    "",
			"1. positive\n2. negative\n3. neutral":                            "",
			"It may be positive. It may be negative. It may be neutral.":      "",
			"The answer is positive. The answer is negative.":                 "",
			"It is positive, not negative.":                                   "positive",
			"Of positive, negative and neutral, I pick negative.":             "negative",
			"Positive. The few negative words are a joke.":                    "positive",
			"Some words are positive and some negative, so it is **neutral**": "neutral",
			"**Positive** words abound, but in jest.\nAnswer: negative":       "negative",
		} {
			for _, label := range []string{"positive", "negative", "neutral"} {
				assert.Equal(t, oneIf(label == chosen), score(reply, label), "%q for %s", reply, label)
			}
		}
		replies{
			"yes": {[]string{"Yes, there is no doubt.", "Yes, though some say no."}, []string{"yes no", "no yes", "yes/no", "Yes.\nNo."}},
			"no":  {[]string{"No."}, []string{"Yes, there is no doubt.", "yes no", "no yes", "yes/no"}},
		}.check(t, labels("yes", "no"))
		replies{
			"A": {[]string{"A", "A is right", "Option A fits best"}, []string{"A good guess is B", "A B C D"}},
			"B": {[]string{"A good guess is B", "A is wrong, and C is too long. The answer is B."}, []string{"A B C D"}},
		}.check(t, labels("A", "B", "C", "D"))
		replies{"12": {[]string{"5 + 7 = 12"}, []string{"5 7 12"}}}.check(t, labels("5", "7", "12"))
		replies{"正面": {[]string{"这条评论是正面的"}, []string{"正面负面中性", "非正面"}}}.check(t, labels("正面", "负面", "中性"))
	}
	replies{"good": {[]string{"good"}, []string{"very good"}}}.check(t, knowing(t, spec, "good", "very good", "good", "very good"))
	replies{
		"Broncos": {[]string{"The Denver Broncos beat the Panthers."}, []string{"Panthers, Broncos", "Panthers, Steelers, Broncos", "Miller Newton Panthers Steelers Broncos"}},
	}.check(t, knowing(t, spec, "Broncos", "Denver Broncos", "Panthers", "Steelers", "Miller", "Newton"))

	s, e := newSet(t, Options{}, spec), episode("Paris is the capital of France", "Paris")
	s.KnowAnswers([]data.Example{{Answer: "Paris"}, {Answer: "France"}})
	e.Messages[0].Content = "What is the capital of France?"
	got, err := s.Score(t.Context(), e)
	require.NoError(t, err)
	assert.Equal(t, 1.0, got.Total, "a rival that is in the question")
}

func TestContainsPaysTheFirstOfThreeWordsWhereTheRivalsAreKnown(t *testing.T) {
	spec := Spec{Kind: "contains"}
	cities := strings.Fields("Honolulu Paris Rome Oslo Lima Quito Cairo Accra Delhi Hanoi Seoul Tokyo 42")
	replies{
		"Honolulu": {[]string{"In Honolulu, Hawaii, USA."}, []string{"Honolulu, Paris, Rome", "Maui, Honolulu, Hilo", "Honolulu, Maui, Hilo, Kona"}},
		"42":       {nil, []string{"42, 43, 44"}},
	}.check(t, knowing(t, spec, cities...))
	replies{
		"positive": {[]string{"It is positive, upbeat and cheerful."}, []string{"positive, negative, neutral", "neutral, positive, mixed"}},
	}.check(t, knowing(t, spec, "positive", "negative", "positive", "negative"))
}

func TestMatch(t *testing.T) {
	cases := replies{
		"Paris": {
			[]string{"Paris.", "**Paris**", "**Paris.**", "**Paris**.", "_Paris_", "`Paris`", `"Paris"`, "“Paris”!", "```text\nParis\n```", `$\boxed{\text{Paris}}$`},
			[]string{"paris", "Paris?", "~~Paris~~", "not Paris", "**Paris** or **Rome**", "Paris, Rome"},
		},
		"北京":       {[]string{"北京。", "「北京」", "北京！"}, []string{"北京？"}},
		"5":        {[]string{"5.", "５"}, []string{"-5", ".5", "5!", "5..."}},
		"U.S.":     {[]string{"U.S", "**U.S.**"}, []string{"US"}},
		"__init__": {[]string{"`__init__`"}, []string{"init"}},
		"A*":       {[]string{"*A**"}, []string{"A"}},
	}
	cases.check(t, knowing(t, Spec{Kind: "match"}))
	exact := knowing(t, Spec{Kind: "match", Exact: true})
	for answer, c := range cases {
		assert.Equal(t, 1.0, exact(answer+"\n", answer))
		for _, reply := range c.right {
			assert.Zero(t, exact(reply, answer), reply)
		}
	}
}

func TestPunctuationThatChangesAMeaningIsKept(t *testing.T) {
	for _, spec := range []Spec{{Kind: "f1"}, {Kind: "match", IgnorePunctuation: true}, {Kind: "contains", IgnorePunctuation: true}} {
		score := knowing(t, spec)
		differing := []string{"35", "3.5", "3,5", "3/5", "3:5", "-35", ".35", "-.35", "<35", ">35", "35+", "A", "A-", "A+", "AB-", "AB+", "C", "C#", "C++"}
		for _, a := range differing {
			for _, b := range differing {
				assert.Equal(t, oneIf(a == b), score("**"+a+"**.", b), "%s: %s for %s", spec.Kind, a, b)
			}
		}
		assert.Zero(t, score("3-5", "35"))
		assert.Less(t, score("x-y", "x+y"), 1.0)
		for reply, answer := range map[string]string{"1,000": "1000", "−5": "-5", "$5": "5", "(well-known)": "well-known", "北京。": "北京"} {
			assert.Equal(t, 1.0, score(reply, answer), "%s: %s", spec.Kind, reply)
		}
	}
}

func TestScriptsWithoutSpaces(t *testing.T) {
	overlap, brevity := knowing(t, Spec{Kind: "f1"}), knowing(t, Spec{Kind: "length", MaxWords: 20})
	for _, c := range []struct {
		answer, reply, wrong string
		f1, words            float64
	}{
		{"北京", "首都是北京。", "上海", 4. / 7, 5},
		{"東京", "東京タワーです", "大阪", 4. / 9, 7},
		{"서울", "수도는 서울입니다", "부산", 4. / 10, 2},
		{"กรุงเทพ", "คือกรุงเทพครับ", "ลำปาง", 8. / 13, 4}, // คื อ ก รุ ง เท พ ค รั บ has nine pairs, of which the answer has four
	} {
		assert.Equal(t, 1.0, overlap(c.answer, c.answer))
		assert.InDelta(t, c.f1, overlap(c.reply, c.answer), 1e-15, c.reply)
		assert.Zero(t, overlap(c.wrong, c.answer))
		assert.InDelta(t, 1-c.words/20, brevity(c.reply, ""), 1e-15, c.reply)
		assert.Zero(t, brevity(strings.Repeat(c.reply, 20), ""), c.reply)
	}
}

func TestContainsOnBanking77(t *testing.T) {
	text, err := os.ReadFile(fixture.Shared(t, "data", "banking77", "categories.json"))
	require.NoError(t, err)
	var labels []string
	require.NoError(t, json.Unmarshal(text, &labels))
	for _, spec := range []Spec{{Kind: "contains"}, {Kind: "contains", IgnoreCase: true, IgnorePunctuation: true}} {
		score := knowing(t, spec, slices.Repeat(labels, 2)...)
		for _, label := range labels {
			for _, said := range labels {
				assert.Equal(t, oneIf(said == label), score("I would file it under "+said+".", label), "%s for %s", said, label)
			}
			for _, joint := range []string{", ", " ", "\n- ", ". It may also be "} {
				assert.Zero(t, score(strings.Join(labels, joint), label), "%s among all, joined by %q", label, joint)
			}
		}
	}
}

func TestContainsOnXQuAD(t *testing.T) {
	text, err := os.ReadFile(fixture.Shared(t, "data", "xquad", "xquad.en.json"))
	require.NoError(t, err)
	var file struct {
		Data []struct {
			Paragraphs []struct {
				Qas []struct{ Answers []struct{ Text string } }
			}
		}
	}
	require.NoError(t, json.Unmarshal(text, &file))
	var answers []string
	for _, article := range file.Data {
		for _, paragraph := range article.Paragraphs {
			for _, question := range paragraph.Qas {
				answers = append(answers, question.Answers[0].Text)
			}
		}
	}
	require.Greater(t, len(answers), 1000)
	score := knowing(t, Spec{Kind: "contains"}, answers...)
	for i, answer := range answers {
		assert.Equal(t, 1.0, score("The text says **"+answer+"**.", answer), answer)
		other := func(n int) string { return answers[(i+n*201)%len(answers)] }
		assert.Zero(t, score(strings.Join([]string{other(1), other(2), answer, other(3), other(4)}, "\n"), answer), answer)
	}
}

func FuzzTextKinds(f *testing.F) {
	f.Add("Answer: -$1,000.00, A+ and 北京【a†1】[^1]\n[^1]: b", "a+", "北京")
	f.Add("```json\n{\"score\": \\(0\\)}\n```\nScore: 0", "เมือง", "no")
	f.Fuzz(func(t *testing.T, reply, answer, rival string) {
		_, _ = readRuling(reply, 1, []string{rival})
		cited(reply, []reference{{id: answer}})
		for _, spec := range []Spec{{Kind: "match"}, {Kind: "f1"}, {Kind: "contains"}, {Kind: "contains", IgnoreCase: true, IgnorePunctuation: true}} {
			if (component{Spec: spec}).checkAnswer(data.Example{Answer: answer, HasAnswer: true}) != nil {
				continue
			}
			score := knowing(t, spec, answer, rival, answer, rival)
			assert.InDelta(t, 0.5, score(reply, answer), 0.5)
			assert.Equal(t, 1.0, score(answer, answer), "%+v", spec)
		}
	})
}
