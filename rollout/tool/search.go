package tool

import (
	"cmp"
	"context"
	"fmt"
	"sort"
	"strings"

	"hone/internal/failure"
	"hone/internal/usage"
	"hone/internal/web"
)

const defaultHits = 3

func (set *Set) addSearch(spec Spec, o Options) error {
	if o.Corpus == nil {
		return usage.Errorf(`search has nothing to search; add a [corpus] table, with path = "documents/"`)
	}
	const description = "Search the documents. Each passage comes back after its id in brackets."
	return set.addText(spec, description, "query", func(ctx context.Context, _ *Session, query string) (string, error) {
		if strings.TrimSpace(query) == "" {
			return mistake("the query is empty")
		}
		ctx, cancel := context.WithTimeout(ctx, spec.timeout(o.Timeout))
		defer cancel()
		chunks, err := o.Corpus.Search(ctx, query, cmp.Or(spec.Hits, defaultHits))
		switch {
		case failure.IsRejected(err):
			return "", failure.Rejected("tool_error", err)
		case err != nil:
			return "", web.Failure("tool_error", err)
		case len(chunks) == 0:
			return "No results.", nil
		}
		labels, sizes := make([]string, len(chunks)), make([]int, len(chunks))
		room := cmp.Or(spec.MaxOutput, defaultMaxOutput)
		for i, chunk := range chunks {
			labels[i], sizes[i] = fmt.Sprintf("[%s] ", chunk.ID), len(chunk.Text)
			room -= len(labels[i]) + len(cutMark) + len(hitSeparator)
		}
		// Passages are shortened one by one, so that the limit on output hides no id.
		longest := fairShare(sizes, room)
		for i, chunk := range chunks {
			if len(chunk.Text) > longest {
				chunk.Text = strings.ToValidUTF8(chunk.Text[:longest], "") + cutMark
			}
			labels[i] += chunk.Text
		}
		return strings.Join(labels, hitSeparator), nil
	})
}

const cutMark, hitSeparator = "...", "\n\n"

// fairShare returns the largest cap on each of sizes that keeps their sum within room.
func fairShare(sizes []int, room int) int {
	return sort.Search(max(room, 0), func(limit int) bool {
		sum := 0
		for _, size := range sizes {
			sum += min(size, limit+1)
		}
		return sum > room
	})
}
