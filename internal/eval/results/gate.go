package results

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"hone/internal/usage"
)

// mostFailed is the largest share of failed rollouts with which a model can pass a Gate.
const mostFailed = 0.1

// Gate is a least mean reward.
type Gate struct {
	// Model, if empty, stands for the run's adapter, or without one for each model that is not a reference.
	Model  string
	Reward float64
}

// ParseGate reads "X" or "NAME=X".
func ParseGate(text string) (Gate, error) {
	cut := strings.LastIndex(text, "=")
	least, err := strconv.ParseFloat(text[cut+1:], 64)
	if err != nil || math.IsNaN(least) || math.IsInf(least, 0) {
		return Gate{}, usage.Errorf("%q is not a least reward; write a number such as 0.8, or NAME=0.8 for one model", text)
	}
	return Gate{text[:max(cut, 0)], least}, nil
}

// Subjects returns the names of the models that the gate applies to.
func (g Gate) Subjects(models []Model) ([]string, error) {
	named := func(keep func(Model) bool) (names []string) {
		for _, m := range models {
			if keep(m) {
				names = append(names, m.Name)
			}
		}
		return names
	}
	all := named(func(Model) bool { return true })
	if g.Model != "" && !slices.Contains(all, g.Model) {
		return nil, usage.Errorf("there is no model %q to hold to a least reward; the models are %s", g.Model, strings.Join(all, ", "))
	} else if g.Model != "" {
		return []string{g.Model}, nil
	}
	if own := named(func(m Model) bool { return m.Step != nil }); own != nil {
		return own, nil
	} else if asked := named(func(m Model) bool { return !m.Reference }); asked != nil {
		return asked, nil
	}
	return all[len(all)-1:], nil
}

// Check returns an error for each model that falls short.
func (g Gate) Check(r *Report) error {
	names, err := g.Subjects(r.Eval.Models)
	errs := []error{err}
	for _, name := range names {
		switch m := r.Result(name); {
		case m.Preference != nil:
			errs = append(errs, usage.Errorf("DPO pairs give %s no reward to hold to %g; name a config with a task after the run", name, g.Reward))
		case m.Rollouts == 0:
			errs = append(errs, usage.Errorf("%s has only a loss, and no reward to hold to %g; add one, as in --set reward.exact.kind=match", name, g.Reward))
		case float64(m.Failed) > mostFailed*float64(m.Rollouts):
			errs = append(errs, fmt.Errorf("%d of the %d rollouts of %s got no reward, too many to show that it reaches %g", m.Failed, m.Rollouts, name, g.Reward))
		case *m.Reward < g.Reward-tie:
			errs = append(errs, fmt.Errorf("the mean reward of %s, %.6g, is under %g", name, *m.Reward, g.Reward))
		}
	}
	return errors.Join(errs...)
}
