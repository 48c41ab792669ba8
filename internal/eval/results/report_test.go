package results

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"

	"hone/internal/runs"
	"hone/model/chat"
)

const hostile = `=HYPERLINK("x")</pre><script>alert(1)</script><img src=x>`

var failed = math.NaN()

// store keeps an eval of two models, each with two rewards for each of four prompts.
func store(t *testing.T) *Eval {
	t.Setenv("HONE_HOME", t.TempDir())
	models := []Model{{Name: "base", Reference: true}, {Name: hostile, InputPrice: new(2.0), OutputPrice: new(10.0)}}
	rewards := [][][]float64{
		{{0, 0}, {1, 0}, {1, 1}, {1, 0}},
		{{1, failed}, {0, 1}, {0, 0}, {failed, failed}},
	}
	var rollouts []Rollout
	for m, prompts := range rewards {
		for p, group := range prompts {
			for sample, reward := range group {
				r := Rollout{Place: Place{models[m].Name, "eval", p}, InputTokens: 100}
				r.Sample, r.Tokens, r.Row = sample, 5, fmt.Appendf(nil, `{"meta": {"depth": %d}, "text": %q}`, 10-p/2, hostile)
				r.Messages = []chat.Message{{Role: "user", Content: " \n-1+1"}, {Role: "assistant", Content: hostile}}
				if r.Error = hostile; !math.IsNaN(reward) {
					r.Reward, r.Rewards, r.Error = &reward, map[string]float64{hostile: reward}, ""
				}
				rollouts = append(rollouts, r)
			}
		}
	}
	w, err := Open(Eval{Models: models, Settings: Settings{Samples: 2, K: 2, PassThreshold: 1}}, ReuseNever)
	require.NoError(t, err)
	defer w.Close()
	require.NoError(t, w.Finish(rollouts, nil))
	e, err := Find(w.ID)
	require.NoError(t, err)
	return e
}

func TestAFailureIsNeverAZero(t *testing.T) {
	r, err := store(t).Report(ReportOptions{By: []string{"meta.depth"}})
	require.NoError(t, err)
	require.Equal(t, Partial, r.Status)
	base, other := r.Models[0], r.Models[1]
	require.Equal(t, []float64{0.5, 0.75}, base.PassCurve)
	require.InDelta(t, math.Sqrt(2./7), *base.RewardStd, 1e-12)
	require.Nil(t, base.Cost)

	require.Equal(t, []int{8, 3}, []int{other.Rollouts, other.Failed})
	require.InDelta(t, (1+0.5+0)/3, *other.Reward, 1e-12)
	require.InDelta(t, 0.5, *other.PassAtK, 1e-12, "only two prompts have k scored rollouts")
	require.InDelta(t, (800*2+40*10)/1e6, *other.Cost, 1e-12)
	c := r.Comparisons[0]
	require.Equal(t, [][]int{{0}, {2}, {1}}, [][]int{c.Wins, c.Losses, c.Ties})
	require.Equal(t, 3, c.Reward.Prompts)
	require.Contains(t, r.Warnings[0], "3 of 8 rollouts got no reward")

	require.Equal(t, []string{"9", "10"}, []string{r.Splits[0].Value, r.Splits[1].Value})
	require.InDelta(t, -1, r.Splits[0].Comparisons[0].Reward.Mean, 1e-12)
	require.InDelta(t, 0.5, r.Splits[1].Comparisons[0].Reward.Mean, 1e-12)

	require.NoError(t, Gate{"base", 0.5}.Check(r))
	require.ErrorContains(t, Gate{"base", 0.51}.Check(r), "is under 0.51")
	require.ErrorContains(t, Gate{Reward: 0}.Check(r), "too many to show")
}

func TestManyNumbersBecomeRanges(t *testing.T) {
	rows := []json.RawMessage{json.RawMessage(`{"n": null}`)}
	for n := range 20 {
		rows = append(rows, fmt.Appendf(nil, `{"n": "%d"}`, n))
	}
	values, members := partition(rows, "n")
	require.Equal(t, []string{"0 to 3", "4 to 7", "8 to 11", "12 to 15", "16 to 19", missing}, values)
	require.Equal(t, []int{9, 10, 11, 12}, members["8 to 11"])
	require.ErrorContains(t, CheckColumn(rows, "m"), `the columns are ["n"]`)
}

func TestTextStaysTextInASpreadsheet(t *testing.T) {
	var out strings.Builder
	require.NoError(t, store(t).WriteCSV(&out))
	lines, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
	require.NoError(t, err)
	require.Len(t, lines, 17)
	last := map[string]string{}
	for i, name := range lines[0] {
		last[name] = lines[16][i]
	}
	for _, name := range []string{"model", "error", "reply"} {
		require.Equal(t, "'"+hostile, last[name])
	}
	require.Equal(t, "' \n-1+1", last["user"])
	require.Empty(t, last["reward"])
}

func TestTextStaysTextInThePage(t *testing.T) {
	r, err := store(t).Report(ReportOptions{By: []string{"text"}, Transcripts: true})
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, r.WriteHTML(&out))
	require.NotContains(t, out.String(), "ZgotmplZ")
	page, err := html.Parse(strings.NewReader(out.String()))
	require.NoError(t, err)
	elements, replies := map[string]int{}, 0
	for node := range page.Descendants() {
		if node.Type == html.ElementNode {
			elements[node.Data]++
		} else if node.Parent.Data == "pre" && node.Data == hostile {
			replies++
		}
	}
	require.Equal(t, 16, replies)
	require.Zero(t, elements["script"]+elements["img"]+elements["link"])
	require.Equal(t, 2+1+4+2, elements["circle"], "rewards, their difference, pass@k and the split")
}

func TestTheJournalOutlivesATornLine(t *testing.T) {
	t.Setenv("HONE_HOME", t.TempDir())
	for attempt := range 3 {
		w, err := Open(Eval{Run: "r"}, ReuseIncomplete)
		require.NoError(t, err)
		require.NoError(t, w.Start())
		_, err = Open(Eval{Run: "r"}, ReuseIncomplete)
		require.ErrorContains(t, err, "evaluating the same thing now")
		for earlier := range attempt {
			var got int
			require.True(t, w.Get(fmt.Sprint(earlier), &got))
			require.Equal(t, earlier, got)
		}
		require.NoError(t, w.Put(fmt.Sprint(attempt), attempt))
		_, err = w.journal.WriteString(`{"key": "cut`)
		require.NoError(t, err)
		w.Close()
	}
}

func TestLeavingAModelOutKeepsAnIncompleteEval(t *testing.T) {
	t.Setenv("HONE_HOME", t.TempDir())
	both := Eval{Run: "r", Fingerprint: "task", Models: []Model{{Name: "base", Fingerprint: "b"}, {Name: "paid", Fingerprint: "p"}}}
	first, err := Open(both, ReuseIncomplete)
	require.NoError(t, err)
	require.NoError(t, first.Put("reply", 7))
	require.NoError(t, os.Mkdir(first.CacheDir(), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(first.CacheDir(), "verdict"), nil, 0o600))
	require.NoError(t, first.Finish([]Rollout{{}}, nil))
	first.Close()

	fewer, err := Open(Eval{Run: "r", Fingerprint: "task", Models: both.Models[:1]}, ReuseIncomplete)
	require.NoError(t, err)
	require.NotEqual(t, first.ID, fewer.ID)
	require.True(t, fewer.Get("reply", new(int)))
	require.FileExists(t, filepath.Join(fewer.CacheDir(), "verdict"))
	require.NoError(t, fewer.Finish(nil, nil))
	fewer.Close()

	again, err := Open(both, ReuseIncomplete)
	require.NoError(t, err)
	defer again.Close()
	require.Equal(t, first.ID, again.ID)
	require.True(t, again.Get("reply", new(int)))
}

func TestAnEvalWithoutFingerprintsIsContinuedOnlyWhileItHasNoResults(t *testing.T) {
	t.Setenv("HONE_HOME", t.TempDir())
	old, err := Open(Eval{Run: "r"}, ReuseIncomplete)
	require.NoError(t, err)
	require.NoError(t, errors.Join(old.Start(), old.Put("reply", 7)))
	old.Close()
	for _, continued := range []bool{true, false} {
		w, err := Open(Eval{Run: "r", Fingerprint: "task"}, ReuseIncomplete)
		require.NoError(t, err)
		require.Equal(t, continued, w.ID == old.ID)
		require.True(t, w.Get("reply", new(int)))
		w.Close()
		require.NoError(t, old.Finish([]Rollout{{}}, nil))
	}
}

func TestAKeyReachesNeitherAnEvalsFilesNorItsReports(t *testing.T) {
	const key = "a-key-that-a-tool-returned"
	t.Setenv("HONE_HOME", t.TempDir())
	t.Setenv("OPENAI_API_KEY", key)
	w, err := Open(Eval{Models: []Model{{Name: "m", Params: map[string]any{"api_key": key}}}, Settings: Settings{K: 1}}, ReuseNever)
	require.NoError(t, err)
	defer w.Close()
	require.NoError(t, w.Finish([]Rollout{{Place: Place{Model: "m", Split: "eval"}, Rollout: runs.Rollout{Error: "refused " + key}}}, nil))
	path := filepath.Join(w.Dir, rolloutsFile)
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(stored), "refused $OPENAI_API_KEY")

	require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(stored, []byte("$OPENAI_API_KEY"), []byte(key)), 0o600)) // as an older hone left it
	report, err := w.Report(ReportOptions{Transcripts: true})
	require.NoError(t, err)
	var out bytes.Buffer
	require.NoError(t, errors.Join(report.WriteHTML(&out), w.WriteCSV(&out)))
	require.Contains(t, out.String(), "refused $OPENAI_API_KEY")
	require.NotContains(t, out.String(), key)
}

func TestANewerEvalIsRefused(t *testing.T) {
	e := store(t)
	require.NoError(t, os.WriteFile(filepath.Join(e.Dir, manifestFile), []byte(`{"version": 2, "models": 1}`), 0o600))
	_, err := Find(e.ID)
	require.ErrorContains(t, err, "newer hone")
}
