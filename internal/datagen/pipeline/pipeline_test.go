package pipeline

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func randomWords(r *rand.Rand, n int) []string {
	words := make([]string, n)
	for i := range words {
		words[i] = fmt.Sprint("w", r.IntN(5000))
	}
	return words
}

// jaccard is the naive similarity of two texts of plain words.
func jaccard(a, b []string) float64 {
	in := map[string]int{}
	for side, words := range [][]string{a, b} {
		words = slices.Concat([]string{""}, words, []string{""})
		for i := range len(words) - 1 {
			in[words[i]+" "+words[i+1]] |= 1 << side
		}
	}
	both := 0
	for _, sides := range in {
		both += sides / 3
	}
	return float64(both) / float64(len(in))
}

func TestDuplicatesAgreeWithExactSimilarity(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var x Index
	var similarities []float64
	for range 1500 {
		a := randomWords(r, 3+r.IntN(150))
		b := slices.Clone(a)
		for range r.IntN(len(a)/4 + 2) {
			b[r.IntN(len(b))] = "changed"
		}
		x.Add(strings.Join(a, " "), "")
		x.Add(strings.ToUpper(strings.Join(b, ",  ")), "")
		similarities = append(similarities, jaccard(a, b))
	}
	duplicate, near, far := x.Duplicates(0.8), 0, 0
	for i, similarity := range similarities {
		require.False(t, duplicate[2*i])
		if similarity >= 0.92 {
			near++
			require.True(t, duplicate[2*i+1], similarity)
		} else if similarity <= 0.65 {
			far++
			require.False(t, duplicate[2*i+1], similarity)
		}
	}
	require.Greater(t, min(near, far), 100)
}

func TestWhatCountsAsADuplicate(t *testing.T) {
	chinese := "我想查询一下上个星期在你们网站上订购的那双红色运动鞋什么时候可以送到我家"
	for _, c := range []struct {
		a, b [2]string
		want bool
	}{
		{[2]string{"Café open?", "Yes."}, [2]string{"cafe\u0301  OPEN", "yes"}, true},
		{[2]string{chinese, "x"}, [2]string{chinese + "呢", "x"}, true},
		{[2]string{"What is 6+7?", "x"}, [2]string{"What is 6*7?", "x"}, false},
		{[2]string{"Name a fruit", "apple"}, [2]string{"Name a fruit", "pear"}, false},
	} {
		var x Index
		x.Add(c.a[0], c.a[1])
		x.Add(c.b[0], c.b[1])
		assert.Equal(t, []bool{false, c.want}, x.Duplicates(0.8), c)
	}
}

func TestASharedTemplateMakesNoDuplicates(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	template := strings.Join(randomWords(r, 200), " ")
	var x Index
	for range 1200 {
		x.Add(template+" "+strings.Join(randomWords(r, 6), " "), "label")
	}
	x.Add(template+" where is my card", "label")
	x.Add(template+" Where is my card?", "label")
	assert.Equal(t, 1201, slices.Index(x.Duplicates(0.8), true))
}

func TestSplitKeepsGroupsWholeWhateverTheirOrder(t *testing.T) {
	heldOut := func(order []int, seed int64) (held []int) {
		var g Groups
		for _, i := range order {
			g.Add(Sum(fmt.Append(nil, i)), fmt.Sprint(i/5))
		}
		for at, side := range g.Split(seed, 0.2, nil) {
			if side == Eval {
				held = append(held, order[at])
			}
		}
		slices.Sort(held)
		return held
	}
	r := rand.New(rand.NewPCG(5, 6))
	held := heldOut(r.Perm(500), 1)
	require.Len(t, held, 100)
	for _, i := range held {
		require.Contains(t, held, i/5*5+(i+1)%5)
	}
	assert.Equal(t, held, heldOut(r.Perm(500), 1))
	assert.NotEqual(t, held, heldOut(r.Perm(500), 2))
	assert.Len(t, heldOut(r.Perm(10), 1), 5, "two groups give one to each side")
	assert.Empty(t, heldOut(r.Perm(5), 1), "one group is trained on")
}

func TestJournalSurvivesACrashAndKeepsNoFailure(t *testing.T) {
	o, calls := Options{Dir: t.TempDir(), Similarity: 1}, 0
	session := func(fail error, keys ...string) {
		job, err := Start("test", o)
		require.NoError(t, err)
		defer job.Close()
		_, err = Start("test", o)
		require.ErrorContains(t, err, "another command is writing")
		journal, err := job.OpenJournal("journal")
		require.NoError(t, err)
		for _, key := range keys {
			answer, err := journal.Do(key, func() (string, error) { calls++; return key + "\n!", fail })
			if require.Equal(t, fail, err); err == nil {
				require.Equal(t, key+"\n!", answer)
			}
		}
	}
	session(nil, "a", "b", "a")
	require.Equal(t, 2, calls)
	info, err := os.Stat(o.Dir + "/journal")
	require.NoError(t, err)
	require.NoError(t, os.Truncate(o.Dir+"/journal", info.Size()-5))
	session(errors.New("down"), "b")
	session(nil, "a", "b", "c")
	session(nil, "c", "b", "a")
	require.Equal(t, 5, calls)
}

func TestReadersAtOnceLeaveASpoolWhole(t *testing.T) {
	job, err := Start("test", Options{Dir: t.TempDir(), Similarity: 1})
	require.NoError(t, err)
	defer job.Close()
	spool, err := job.NewSpool()
	require.NoError(t, err)
	for i := range 200 {
		want := strings.Repeat(fmt.Sprint(i, " "), 10_000)
		require.NoError(t, spool.Add([]byte(want)))
		var readers sync.WaitGroup
		for range 4 {
			readers.Go(func() {
				got, err := spool.Get(i)
				assert.True(t, err == nil && string(got) == want, "record %d: %v", i, err)
			})
		}
		readers.Wait()
	}
}

func TestANewerJournalIsRefused(t *testing.T) {
	job, err := Start("test", Options{Dir: t.TempDir(), Similarity: 1})
	require.NoError(t, err)
	defer job.Close()
	require.NoError(t, os.WriteFile(job.Path("journal"), []byte(`{"version": 2, "answer": {}}`+"\n"), 0o600))
	_, err = job.OpenJournal("journal")
	require.ErrorContains(t, err, "newer hone")
}

func TestANewTrainNeverStandsBesideAnOldEval(t *testing.T) {
	o := Options{Dir: t.TempDir(), Force: true, Similarity: 1, EvalFraction: 0.5}
	o.Progress = func(stage string, _, _ int) {
		if strings.HasPrefix(stage, "writing") {
			assert.NoFileExists(t, o.Dir+"/"+evalFile)
			assert.NoFileExists(t, o.Dir+"/"+manifestFile)
		}
	}
	for range 2 {
		job, err := Start("test", o)
		require.NoError(t, err)
		for _, text := range []string{"1", "2"} {
			require.NoError(t, job.Add(Row{JSON: []byte(text), Prompt: text}))
		}
		_, err = job.Finish()
		job.Close()
		require.NoError(t, err)
		require.FileExists(t, o.Dir+"/"+evalFile)
	}
}
