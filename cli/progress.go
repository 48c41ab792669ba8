package cli

import (
	"fmt"
	"strings"
	"time"

	"hone/rl"
)

// A meter shows training's progress: as a live line on a terminal, and elsewhere
// as a line for each step. An evaluation always gets a line that stays.
type meter struct {
	console *console
	latest  string // the figures of the last finished step
}

func (m *meter) update(p rl.Progress) {
	step := fmt.Sprintf("step %d/%d", p.Step, p.Total)
	stepEnded := p.Done && p.Phase != "evaluating"
	if stepEnded {
		m.latest = figures(p.Scalars, "train")
	} else if p.Done {
		m.console.notef("%s", fields(step, "eval", figures(p.Scalars, "eval")))
	}
	left := ""
	if p.Remaining > 0 {
		left = duration(p.Remaining) + " left"
	}
	if live := m.console.show(fields(step, m.latest, left, p.Phase)); !live && stepEnded {
		m.console.notef("%s", fields(step, m.latest, left))
	}
}

// figures gives the reward where there is one: GRPO's loss says nothing of progress.
func figures(scalars map[string]float64, mode string) string {
	var quality, speed string
	if reward, ok := scalars[mode+"/reward"]; ok {
		quality = fmt.Sprintf("reward %.3f", reward)
	} else if loss, ok := scalars[mode+"/loss"]; ok {
		quality = fmt.Sprintf("loss %.4f", loss)
	}
	if rate, ok := scalars["perf/tokens_per_second"]; ok && mode == "train" {
		speed = fmt.Sprintf("%.0f tokens/s", rate)
	}
	return fields(quality, speed)
}

func fields(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, "  ")
}

func duration(d time.Duration) string {
	switch s := int(max(d.Round(time.Second), time.Second).Seconds()); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	default:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	}
}
