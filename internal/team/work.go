package rl

import (
	"cmp"
	"context"
	"slices"

	"hone/engine"
	"hone/model/token"
	"hone/rollout"
)

// deal gives each unit of work to a device: the dearest first, to the device that has least so far.
func deal(costs []int, devices int) (owners []int) {
	units := make([]int, len(costs))
	for i := range units {
		units[i] = i
	}
	slices.SortStableFunc(units, func(a, b int) int { return cmp.Compare(costs[b], costs[a]) })
	owners, loads := make([]int, len(costs)), make([]int, devices)
	for _, unit := range units {
		owners[unit] = slices.Index(loads, slices.Min(loads))
		loads[owners[unit]] += costs[unit]
	}
	return owners
}

// shards holds, for each device, its places in a list, in order.
type shards [][]int

// take returns a device's items.
func take[T any](items []T, places []int) (taken []T) {
	if items == nil {
		return nil
	}
	for _, place := range places {
		taken = append(taken, items[place])
	}
	return taken
}

// merge puts the devices' results back in the order of the list.
func merge[T any](s shards, parts [][]T) []T {
	all := make([]T, len(slices.Concat(s...)))
	for device, places := range s {
		for i, place := range places {
			all[place] = parts[device][i]
		}
	}
	return all
}

// splitBatch is a batch whose units, such as groups or pairs, have each been given whole to one device.
type splitBatch struct {
	engine.Batch
	shards
	owners []int // of each unit
}

// split balances a batch by tokens. sizes has the number of sequences in each unit.
func (t *team) split(b engine.Batch, sizes []int) splitBatch {
	costs, rest := make([]int, len(sizes)), b.Sequences
	for i, size := range sizes {
		costs[i], rest = distinctTokens(rest[:size]), rest[size:]
	}
	s, next := splitBatch{Batch: b, shards: make(shards, len(t.members)), owners: deal(costs, len(t.members))}, 0
	for i, size := range sizes {
		for range size {
			s.shards[s.owners[i]], next = append(s.shards[s.owners[i]], next), next+1
		}
	}
	return s
}

// splitRows is split for units that are each a list of sequences.
func (t *team) splitRows(rows [][]token.Sequence) splitBatch {
	sizes := make([]int, len(rows))
	for i, row := range rows {
		sizes[i] = len(row)
	}
	return t.split(engine.Batch{Sequences: slices.Concat(rows...)}, sizes)
}

// distinctTokens counts once the prompt that a sequence shares with the first, as the engine computes it once.
func distinctTokens(sequences []token.Sequence) int {
	n := countTokens(sequences)
	for i := 1; i < len(sequences); i++ {
		first, s := sequences[0], sequences[i]
		for p := 0; p < min(len(s.IDs), len(first.IDs)) && s.IDs[p] == first.IDs[p] && !s.Trained[p]; p++ {
			n--
		}
	}
	return n
}

func (s splitBatch) part(device int) engine.Batch {
	return engine.Batch{Sequences: take(s.Sequences, s.shards[device]), Temperature: s.Temperature}
}

// tokens returns those of each device's sequences.
func (s splitBatch) tokens() []int {
	tokens := make([]int, len(s.shards))
	for device := range tokens {
		tokens[device] = countTokens(s.part(device).Sequences)
	}
	return tokens
}

// score is engine.Score on every device.
func (t *team) score(ctx context.Context, s splitBatch, reference bool) ([]engine.Scores, error) {
	parts, err := ask[[]engine.Scores](ctx, t, func(i int) order { return scoreOrder{s.part(i), reference} })
	if err != nil {
		return nil, err
	}
	return merge(s.shards, parts), nil
}

// backward leaves on each device its part of the gradient. The objective is that of the global batch,
// so the parts need only be added. The loss is that of the trajectories, if it has any.
func (t *team) backward(ctx context.Context, s splitBatch, o objective) (scores []engine.Scores, loss float64, err error) {
	reports, err := ask[backwardReport](ctx, t, func(i int) order {
		return backwardOrder{s.part(i), objective{take(o.Slopes, s.shards[i]), take(o.Trajectories, s.shards[i]), o.Policy}}
	})
	if err != nil {
		return nil, 0, err
	}
	parts := make([][]engine.Scores, len(reports))
	for i, r := range reports {
		parts[i], loss = r.Scores, loss+r.Loss
	}
	return merge(s.shards, parts), loss, nil
}

// dealTasks returns the device that samples each group. The replies' lengths are unknown, so it takes them for equal.
func (t *team) dealTasks(tasks []rollout.Task) []int {
	costs := make([]int, len(tasks))
	for i, task := range tasks {
		costs[i] = len(task.Seeds) << 20
		for _, m := range task.Example.Messages {
			costs[i] += len(m.Content)
		}
	}
	return deal(costs, len(t.members))
}

// play is Environment.Collect on every device. A rollout's seed is its task's, so it is the same on any of them.
func (t *team) play(ctx context.Context, tasks []rollout.Task, temperature float64) ([][]rollout.Rollout, error) {
	s := make(shards, len(t.members))
	for place, device := range t.dealTasks(tasks) {
		s[device] = append(s[device], place)
	}
	parts, err := ask[[][]rollout.Rollout](ctx, t, func(i int) order { return playOrder{take(tasks, s[i]), temperature} })
	if err != nil {
		return nil, err
	}
	return merge(s, parts), nil
}
