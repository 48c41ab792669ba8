package runs

import (
	"cmp"
	"database/sql"
	"slices"
	"strings"

	"hone/internal/usage"
)

// RolloutFilter picks rollouts. An empty field picks all. A bound on the reward, or an order by it, leaves out failed ones.
type RolloutFilter struct {
	// Mode is "train", the default, or "eval".
	Mode                 string
	Step                 *int
	MinReward, MaxReward *float64
	ExampleID, Reason    string
	// Sort is "step", the default, "reward", or either after "-" for the reverse.
	Sort string
	// After is the ID of the rollout before the first to return. Limit is 0 for no limit.
	After string
	Limit int
}

// Every filter, in every order, has an index in which its rollouts lie together, so a search reads little beyond what it returns.
// A range of rewards in the order of steps cannot have one. It is looked up in each block of steps in turn, and only a block is sorted.
const (
	block          = "step / 64"
	rolloutIndexes = `
CREATE INDEX rollouts_by_step ON rollouts (mode, step, position, reward, termination_reason);
CREATE INDEX rollouts_by_example ON rollouts (mode, example_id, step, position, reward, termination_reason);
CREATE INDEX rollouts_by_reward ON rollouts (mode, reward, step, position);
CREATE INDEX rollouts_by_reason_reward ON rollouts (mode, termination_reason, reward, step, position);
CREATE INDEX rollouts_by_block ON rollouts (mode, ` + block + `, reward, step, position);
CREATE INDEX rollouts_by_reason_block ON rollouts (mode, termination_reason, ` + block + `, reward, step, position);`
)

// conditions is a WHERE clause and its arguments.
type conditions struct {
	terms []string
	args  []any
}

func (c conditions) and(applies bool, term string, args ...any) conditions {
	if !applies {
		return c
	}
	return conditions{append(slices.Clip(c.terms), term), append(slices.Clip(c.args), args...)}
}

func (c conditions) String() string { return " WHERE " + strings.Join(c.terms, " AND ") }

// Rollouts returns the rollouts that pass the filter, without messages and rows.
func (r *Run) Rollouts(f RolloutFilter) ([]Rollout, error) {
	mode := cmp.Or(f.Mode, "train")
	if err := checkMode(mode); err != nil {
		return nil, err
	}
	by, reverse := strings.CutPrefix(cmp.Or(f.Sort, "step"), "-")
	keys := map[string]string{"step": "step, position", "reward": "reward, step, position"}[by]
	if keys == "" {
		return nil, usage.Errorf("rollouts sort by step, reward, -step or -reward, not by %q", f.Sort)
	}
	direction, beyond := "", ">"
	if reverse {
		direction, beyond = " DESC", "<"
	}
	order := strings.ReplaceAll(keys, ",", direction+",") + direction

	// SQLite starts from only one bound. Behind a first page that must be After, so a "+" hides the other from it.
	low, high := "reward >= ?", "reward <= ?"
	if by == "reward" && f.After != "" && reverse {
		high = "+" + high
	} else if by == "reward" && f.After != "" {
		low = "+" + low
	}
	where := conditions{}.and(true, "mode = ?", mode).and(f.MinReward != nil, low, f.MinReward).and(f.MaxReward != nil, high, f.MaxReward).
		and(by == "reward", "reward IS NOT NULL").and(f.Step != nil, "step = ?", f.Step).
		and(f.ExampleID != "", "example_id = ?", f.ExampleID).and(f.Reason != "", "termination_reason = ?", f.Reason).
		and(f.After != "", "("+keys+") "+beyond+" (SELECT "+keys+" FROM rollouts WHERE id = ?)", f.After)

	index, searched := "", order
	if f.Reason != "" {
		index = "reason_"
	}
	switch {
	case f.Step != nil:
		index = "step"
	case f.ExampleID != "":
		index = "example"
	case by == "reward":
		index += "reward"
	case f.Reason == "" && f.MinReward == nil && f.MaxReward == nil:
		index = "step"
	default:
		index, searched = index+"block", block+direction+", "+order
		where = where.and(true, block+` IN (WITH RECURSIVE blocks(b) AS (
			SELECT `+block+` FROM (SELECT max(step) AS step FROM rollouts WHERE mode = ?) UNION ALL SELECT b - 1 FROM blocks WHERE b > 0)
			SELECT b FROM blocks WHERE b `+beyond+`= coalesce((SELECT `+block+` FROM rollouts WHERE id = ?), b))`, mode, f.After)
	}
	found := []Rollout{}
	err := r.query(func(rows *sql.Rows) error {
		o, err := scanRollout(rows)
		found = append(found, o)
		return err
	}, "SELECT "+rolloutColumns+" FROM rollouts WHERE rowid IN (SELECT rowid FROM rollouts INDEXED BY rollouts_by_"+index+
		where.String()+" ORDER BY "+searched+" LIMIT ?) ORDER BY "+order, append(where.args, cmp.Or(f.Limit, -1))...)
	return found, err
}
