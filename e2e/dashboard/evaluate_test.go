package dashboard

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/eval/results"
	"hone/internal/runs"
)

// rows gives the cells of a section's table, with the headings first.
func (b *browser) rows(id string) [][]string {
	return evaluate[[][]string](b, `[...document.getElementById(%s).querySelectorAll("tr")].map((row) => [...row.cells].map((cell) => cell.textContent))`, id)
}

// checkEvaluate starts on the page of a run that has completed 4 steps.
func (b *browser) checkEvaluate(run, unevaluated *runs.Run) {
	b.press("#tab-evaluate", kb.Enter)
	b.sees(".empty", "No report yet")
	assert.Empty(b, evaluate[string](b, `document.getElementById("adapter").value`), "the latest is the default")
	b.set("eval.samples", "3")
	b.set("eval.k", "9")
	b.press("#evaluate", kb.Enter)
	b.sees("#outcome .bad", "eval.k")

	// The eval outlives a visit to another tab. Its request is held back until then, since a tiny model is quick.
	evaluate[bool](b, `((real, gate) => !!(window.fetch = async (url, options) => (options.method == "POST" && await gate, real(url, options))))(
		window.fetch, new Promise((wake) => (window.release = wake)))`)
	b.set("eval.k", "2")
	b.set("adapter", "@4")
	b.press("#evaluate", kb.Enter)
	b.sees("#outcome", "Evaluating")
	b.press("#tab-config", kb.Enter)
	b.sees("td", "train.group_size")
	b.press("#tab-evaluate", kb.Enter)
	b.until(`document.querySelector("#evaluate:disabled") && (window.release(), true)`)
	b.sees("#models", "pass@2")

	stored, err := results.List()
	require.NoError(b, err)
	require.Len(b, stored, 1)
	report, err := stored[0].Report(results.ReportOptions{Transcripts: true})
	require.NoError(b, err)
	require.Len(b, report.Models, 2)
	for i, m := range report.Models {
		model, components := b.rows("models")[i+1], b.rows("components")[i+1]
		assert.Equal(b, m.Name, model[0])
		for _, c := range []struct {
			shown string
			want  float64
		}{{model[1], *m.Reward}, {model[2], *m.RewardStd}, {model[4], *m.PassAtK}, {components[1], m.Rewards["letter"]}, {components[2], m.Rewards["short"]}} {
			shown, err := strconv.ParseFloat(c.shown, 64)
			require.NoError(b, err)
			assert.InDelta(b, c.want, shown, 0.0051) // three digits
		}
		assert.Equal(b, []string{m.Name, "6", "0"}, b.rows("usage")[i+1][:3])
	}
	assert.Equal(b, "within noise", b.rows("differences")[1][5], "two prompts show nothing")

	// Each side of a transcript is a reply of that model to that prompt, as text.
	evaluate[bool](b, `(document.querySelectorAll("#transcripts details").forEach((fold) => (fold.open = true)), true)`)
	b.until(`(document.querySelector(".pair:not(:has(article))")?.scrollIntoView(), document.querySelectorAll(".pair article").length == 4)`)
	c := report.Comparisons[0]
	for i, card := range b.texts(".pair article") {
		prompt, name := report.Prompts[slices.Concat(c.Losses, c.Wins, c.Ties)[i/2]], []string{c.Model, c.Against}[i%2]
		assert.True(b, slices.ContainsFunc(prompt.Rollouts, func(r results.Rollout) bool {
			return r.Model == name && strings.Contains(card, name+", mean") && strings.Contains(card, r.Messages[0].Content+"assistant"+r.Messages[1].Content)
		}), card)
	}
	b.sees(".pair .text", hostile)
	assert.Empty(b, b.texts(".planted"))
	b.shoot("evaluate")

	// A second eval leaves the first in the list, and another run has neither.
	b.press("#evaluate", kb.Enter)
	b.sees("#report .facts", "2 samples")
	b.press("#evals a", kb.Enter)
	b.sees("#report .facts", stored[0].ID)
	assert.Len(b, b.rows("evals"), 3)
	b.do(chromedp.Navigate(b.URL + "/?eval#/runs/" + unevaluated.ID() + "/evaluate?eval=nothing"))
	b.sees("#report .bad", "there is no eval")
	assert.Empty(b, b.rows("evals"))

	require.NoError(b, os.WriteFile(filepath.Join(stored[0].Dir, "eval.json"), []byte("{"), 0o600))
	b.do(chromedp.Navigate(b.URL + "/?damaged#/runs/" + run.ID() + "/evaluate?eval=" + stored[0].ID))
	b.sees("#report .bad", "is damaged")
	assert.Len(b, b.rows("evals"), 2, "the other is still listed")
	require.NoError(b, os.RemoveAll(stored[0].Dir))
}

// checkEvaluateDPO evaluates a run that has no rollouts and no rewards.
func (b *browser) checkEvaluateDPO() {
	rows := ""
	for _, word := range []string{"one", "two", "three"} {
		rows += `{"prompt": "Say ` + word + `.", "chosen": "` + word + `", "rejected": "No."}` + "\n"
	}
	require.NoError(b, os.WriteFile(filepath.Join(b.Dir, "pairs.jsonl"), []byte(rows), 0o600))
	run := b.train("pairs", `{"method": "dpo", "data": {"train": "pairs.jsonl", "eval": "pairs.jsonl"}, "train": {"max_steps": 3, "lora_rank": 4, "learning_rate": 1e-3}}`)
	b.sees("h1 .status", "completed")
	b.press("#tab-evaluate", kb.Enter)
	b.press("#evaluate", kb.Enter)
	b.sees("#models", "base")
	stored, err := results.List()
	require.NoError(b, err)
	require.Equal(b, run.ID(), stored[0].Run)
	report, err := stored[0].Report(results.ReportOptions{})
	require.NoError(b, err)
	assert.Equal(b, []string{"Model", "Loss", "Prefers the chosen"}, b.rows("models")[0][:3])
	require.Len(b, report.Models, 2)
	for i, m := range report.Models {
		var loss, percent float64
		_, err := fmt.Sscanf(strings.Join(b.rows("models")[i+1][1:3], " "), "%g %g%%", &loss, &percent)
		require.NoError(b, err)
		assert.InEpsilon(b, *m.Loss, loss, 0.005)
		assert.InDelta(b, 100**m.Preference, percent, 0.05)
	}
	assert.Equal(b, []string{"Loss", "Preference"}, b.texts("#differences td:nth-child(3)"))
	assert.Empty(b, b.texts("#wins, #usage, #transcripts"))
	b.shoot("evaluate-dpo")
}

func checkReport(t *testing.T, b *browser) {
	report := results.Report{
		Eval:     results.Eval{Settings: results.Settings{K: 2}},
		Warnings: []string{hostile},
		Models: []results.Result{
			{Model: results.Model{Name: hostile}, Summary: results.Summary{Reward: new(0.0), RewardStd: new(0.25), Rewards: map[string]float64{hostile: 0.5}, Rollouts: 8, Failed: 1}},
			{Model: results.Model{Name: "down"}, Summary: results.Summary{Rollouts: 8, Failed: 8}},
		},
		Comparisons: []results.Comparison{{
			Model: "a", Against: hostile, Wins: []int{0, 1, 2}, Losses: []int{3}, Ties: []int{4, 5},
			Reward:  &results.Difference{Mean: 0.5, Interval: &results.Interval{0.25, 0.75}},
			PassAtK: &results.Difference{Mean: 0.1, WithinNoise: true},
			Loss:    &results.Difference{Mean: -2, Interval: &results.Interval{-3, -1}},
			Rewards: map[string]*results.Difference{hostile: {Mean: -2, Interval: &results.Interval{-3, -1}}},
		}},
	}
	b.until("true")
	evaluate[bool](b, `Promise.all([import("./report.js"), import("./dom.js")]).then(([r, dom]) => !!dom.fill(document.querySelector("main"), r.reportView(%s)))`, report)
	assert.Equal(t, [][]string{{"Model", "Mean reward", "Standard deviation"}, {hostile, "0", "0.25"}, {"down", "–", "–"}}, b.rows("models"))
	assert.Equal(t, [][]string{{"Model", hostile}, {hostile, "0.5"}, {"down", "–"}}, b.rows("components"))
	assert.Equal(t, [][]string{
		{"a", hostile, "Reward", "+0.5", "+0.25 to +0.75", "better"},
		{"a", hostile, "pass@2", "+0.1", "–", "within noise"},
		{"a", hostile, "Loss", "-2", "-3 to -1", "better"},
		{"a", hostile, "Component " + hostile, "-2", "-3 to -1", "worse"},
	}, b.rows("differences")[1:])
	assert.Equal(t, [][]string{{"Model", "Against", "Wins", "Losses", "Ties"}, {"a", hostile, "3", "1", "2"}}, b.rows("wins"))
	assert.Equal(t, [][]string{{hostile, "7", "1", ""}, {"down", "0", "8", ""}}, b.rows("usage")[1:])
	assert.Equal(t, []string{hostile}, b.texts(".warning"))
	assert.Empty(t, b.texts(".planted"))
}
