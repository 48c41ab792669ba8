package outage

import (
	"cmp"
	"slices"
	"strings"

	"hone/internal/failure"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
)

// A service is a reward or a tool, and can be down by itself. An environment that plays its own episodes
// may not name its judges and tools. These are then known by the reason for which they fail.
const (
	// wholeEnvironment is the service that every rollout needs.
	wholeEnvironment = ""
	ownJudges        = "judge_error"
	ownTools         = "tool_error"
	toolPrefix       = "tool "
)

// services are the config's rewards, which say what a rollout's score has needed.
type services []reward.Spec

// culprit returns the service whose failure left a rollout without a reward.
func culprit(r rollout.Rollout) string {
	if service := failure.Service(r.Err); service != "" {
		return service
	}
	switch r.Reason {
	case ownJudges, "reward_error":
		return ownJudges
	case ownTools:
		if _, unanswered := toolsCalled(r.Messages); unanswered != nil {
			return unanswered[0]
		}
		return ownTools
	}
	return wholeEnvironment
}

// toolsCalled returns the tools that gave a result, and those of the last turn that gave none.
func toolsCalled(messages []chat.Message) (answered, unanswered []string) {
	for _, m := range messages {
		if m.Role == "assistant" {
			unanswered = nil
			for _, call := range m.ToolCalls {
				unanswered = append(unanswered, toolPrefix+call.Function.Name)
			}
		} else if m.Role == "tool" && len(unanswered) > 0 {
			if !strings.HasPrefix(m.Content, "Error: ") { // arguments that do not fit never reach the tool
				answered = append(answered, unanswered[0])
			}
			if unanswered = unanswered[1:]; len(unanswered) == 0 {
				unanswered = nil
			}
		}
	}
	return answered, unanswered
}

// working returns the services that a scored rollout shows to be up.
func (s services) working(r rollout.Rollout) []string {
	up, _ := toolsCalled(r.Messages)
	if up != nil {
		up = append(up, ownTools)
	}
	if r.Played != nil {
		up = append(up, r.Played.Services...)
	}
	if r.Score.Total != 0 { // a gate of the environment's own may have stood before its judge
		up = append(up, ownJudges)
	}
	for _, spec := range s {
		open := spec.Gate == "" || r.Score.Components[spec.Gate] != 0
		if open && (spec.Kind != "ranking" || r.Score.Notes[spec.Name] != "") { // equal replies are ranked without a call
			up = append(up, spec.Service())
		}
	}
	return append(up, wholeEnvironment)
}

// tally counts the rollouts for which a service worked, and those that it failed. Any others never needed it.
func (s services) tally(group []rollout.Rollout, service string) (worked, failed int) {
	for _, r := range group {
		if r.Score != nil && slices.Contains(s.working(r), service) {
			worked++
		} else if r.Score == nil && (service == wholeEnvironment || culprit(r) == service) {
			failed++
		}
	}
	return worked, failed
}

// A suspect is a service that failed most of the siblings that needed it, in some group.
type suspect struct {
	service string
	cause   error
	// worked counts the rollouts of all groups that it served, and lost the groups in which it served none of those that needed it.
	worked, lost int
}

func (s services) suspects(groups [][]rollout.Rollout) (found []suspect) {
	for _, group := range groups {
		stricken := func(service string) bool {
			worked, failed := s.tally(group, service)
			return failed > worked
		}
		failures := slices.DeleteFunc(slices.Clone(group), func(r rollout.Rollout) bool { return r.Score != nil })
		blamed := slices.DeleteFunc(slices.Clone(failures), func(r rollout.Rollout) bool { return !stricken(culprit(r)) })
		for _, r := range blamed {
			found = append(found, suspect{service: culprit(r), cause: r.Err})
		}
		if len(blamed) == 0 && stricken(wholeEnvironment) {
			found = append(found, suspect{service: wholeEnvironment, cause: failures[0].Err})
		}
	}
	slices.SortStableFunc(found, func(a, b suspect) int { return cmp.Compare(a.service, b.service) })
	found = slices.CompactFunc(found, func(a, b suspect) bool { return a.service == b.service })
	for i, each := range found {
		for _, group := range groups {
			worked, failed := s.tally(group, each.service)
			if found[i].worked += worked; worked == 0 && failed > 0 {
				found[i].lost++
			}
		}
	}
	return found
}

// presumedDown decides where no canary needs the service. One that has served no rollout is down, except for
// a tool that failed in a single group, since a model's odd arguments can make any tool fail.
func (s suspect) presumedDown() bool {
	isTool := s.service == ownTools || strings.HasPrefix(s.service, toolPrefix)
	return s.worked == 0 && (!isTool || s.lost > 1)
}
