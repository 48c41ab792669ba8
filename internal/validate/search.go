package validate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"hone/internal/data"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
	"hone/rollout/tool"
)

const maxSearchedQuestions = 100

// SearchCheck says how often the search tool, given a row's question, returns one of its reference chunks.
type SearchCheck struct {
	Questions int `json:"questions"`
	Found     int `json:"found"`
}

// checkSearch goes through the tool and the retrieval reward, so that it sees what training will.
func (t *trial) checkSearch(ctx context.Context) error {
	c := t.env.Config
	loop, standard := t.env.Driver.(*rollout.Loop)
	search := slices.IndexFunc(c.Tools, func(s tool.Spec) bool { return s.Kind == "search" })
	if !standard || search < 0 {
		return nil
	}
	spec := reward.Spec{Name: "retrieval", Kind: "retrieval"}
	for _, s := range c.Rewards {
		if s.Kind == "citation" || s.Kind == "retrieval" {
			spec.Column = cmp.Or(spec.Column, s.Column)
		}
	}
	retrieval, err := reward.New([]reward.Spec{spec}, reward.Options{})
	if err != nil {
		return err
	}
	defer func() { _ = retrieval.Close() }()
	rows := slices.DeleteFunc(slices.Clone(t.env.Train), func(e data.Example) bool { return retrieval.CheckExample(e) != nil })
	var check SearchCheck
	var missed []data.Example
	for _, e := range spread(rows, maxSearchedQuestions) {
		hits, err := callSearch(ctx, loop.Tools, cmp.Or(c.Tools[search].Name, "search"), e, questionOf(e, c.Data.Prompt))
		if err != nil {
			return fmt.Errorf("search failed: %w", err)
		}
		score, err := retrieval.Score(ctx, reward.Episode{Example: e, Messages: []chat.Message{{Role: "tool", Content: hits}}})
		if err != nil {
			return err
		}
		if check.Questions++; score.Total > 0 {
			check.Found++
		} else {
			missed = append(missed, e)
		}
		t.report.Search = &check
	}
	if len(missed) > check.Found {
		t.report.warnf("search finds a reference chunk for only %d of %d questions, and misses %s; "+
			"check with hone data search that the references are this corpus's ids, or raise the tool's hits", check.Found, check.Questions, place(missed[0]))
	}
	return nil
}

func callSearch(ctx context.Context, tools *tool.Set, name string, e data.Example, query string) (string, error) {
	session := tools.Start(e)
	defer func() { _ = session.Close() }()
	arguments, _ := json.Marshal(map[string]string{"query": query}) // a string always encodes
	return session.Call(ctx, name, arguments)
}

// questionOf prefers a row's own column to the message, which a template may have padded.
func questionOf(e data.Example, column string) string {
	var question string
	_ = json.Unmarshal(data.Column(e.Row, cmp.Or(column, "question")), &question) // it may be absent, or messages
	return cmp.Or(question, chat.Last(e.Messages, "user").Content)
}
