package traces

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"hone/internal/datagen/pipeline"
	"hone/internal/usage"
	"hone/model/chat"
)

// A record is what stays in memory of a span.
type record struct {
	id, trace, session, version, scored string

	start   time.Time
	scores  map[string]float64
	wrapper bool
	// These are set for a model call.
	isCall  bool
	problem error
	place   int               // in the spool of calls
	replies []pipeline.Digest // of the messages up to each assistant turn; the last is the call's own
}

// A subject is what a score is about: a span of a trace, a trace, or a session.
type subject struct{ trace, span, session string }

// readCalls spools the source's model calls, and finds where each conversation ends.
func (r *run) readCalls(ctx context.Context, source string) error {
	latest, others := map[subject]*record{}, r.job.Funnel.Stage("not a model call", "spans")
	err := r.readSource(ctx, source, func(raw gjson.Result) error {
		r.job.Counts["records"]++
		r.job.Report("reading", r.job.Counts["records"], 0)
		for _, s := range providers[r.options.From].spans(raw, r.options.Score) {
			if s.id == "" {
				s.id = fmt.Sprintf("record %d.%d", r.job.Counts["records"], len(latest))
			}
			key := subject{trace: s.trace, span: s.id}
			if known := latest[key]; known != nil && cmp.Or(cmp.Compare(len(s.version), len(known.version)), cmp.Compare(s.version, known.version)) <= 0 {
				continue
			}
			if !s.isCall && s.kind != "" {
				others.Drop(fmt.Sprintf("type %.40q", s.kind))
			}
			kept, err := r.keep(s)
			if err != nil {
				return err
			}
			latest[subject{trace: strings.Clone(s.trace), span: kept.id}] = kept
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return r.link(slices.SortedFunc(maps.Values(latest), func(a, b *record) int {
		return cmp.Or(a.start.Compare(b.start), cmp.Compare(a.trace, b.trace), cmp.Compare(a.id, b.id))
	}))
}

// keep copies what it needs, since a span's strings hold on to their whole page.
func (r *run) keep(s span) (*record, error) {
	k := &record{
		id: strings.Clone(s.id), trace: strings.Clone(s.trace), session: strings.Clone(s.session),
		version: strings.Clone(s.version), scored: strings.Clone(s.scored), start: s.start, wrapper: s.wrapper, isCall: s.isCall,
	}
	if len(s.scores) > 0 {
		k.scores = map[string]float64{}
		for name, x := range s.scores {
			k.scores[strings.Clone(name)] = x
		}
	}
	if !s.isCall {
		return k, nil
	}
	k.trace = cmp.Or(k.trace, k.id)
	since, until := r.options.Since, r.options.Until
	if s.start.IsZero() && (!since.IsZero() || !until.IsZero()) {
		k.problem = errors.New("it has no readable time to compare with --since or --until")
		return k, nil
	} else if s.start.Before(since) || !until.IsZero() && !s.start.Before(until) {
		k.isCall, k.problem = false, errOutside
		return k, nil
	} else if s.failed {
		k.problem = errFailed
		return k, nil
	}
	var c chat.Conversation
	if c, k.problem = readCall(s.input, s.output, s.tools); k.problem != nil {
		return k, nil
	}
	for i, digest := range digests(c.Messages) {
		if c.Messages[i].Role == "assistant" {
			k.replies = append(k.replies, digest)
		}
	}
	k.place = r.calls.Len()
	return k, r.calls.Add(pipeline.Marshal(c))
}

var (
	errFailed  = errors.New("the call ended in an error")
	errOutside = errors.New("the call is outside --since and --until")
)

// link joins calls into conversations. A call whose messages and reply open another
// call's messages is a turn of that one, whichever traces the two are in.
func (r *run) link(records []*record) error {
	hasCalls, names := map[string]bool{}, map[string]bool{}
	for _, k := range records {
		hasCalls[k.trace] = hasCalls[k.trace] || k.isCall && !k.wrapper
		if k.trace != "" && k.session != "" {
			r.sessions[k.trace] = k.session
		}
		for name, x := range k.scores {
			names[name] = true
			about := subject{trace: k.trace, span: k.scored}
			if k.trace == "" {
				about.session = k.session
			}
			if r.options.Score == "" || r.options.Score == name {
				r.scores[about] = append(r.scores[about], x)
			}
		}
	}
	outside := r.job.Funnel.Stage("outside the dates", "calls")
	failed, unreadable := r.job.Funnel.Stage("failed", "calls"), r.job.Funnel.Stage("unreadable", "calls")
	continued, calls := map[pipeline.Digest]bool{}, []*record(nil)
	for _, k := range records {
		if k.problem == errOutside && !k.wrapper {
			outside.Drop(k.id)
		}
		if !k.isCall || k.wrapper && hasCalls[k.trace] {
			continue
		}
		r.job.Counts["calls"]++
		if k.problem == errFailed {
			failed.Drop(k.id)
		} else if k.problem != nil {
			unreadable.Drop(k.id + ": " + k.problem.Error())
		} else {
			calls = append(calls, k)
			r.recorded[k.reply()] = append(r.recorded[k.reply()], k)
			for _, digest := range k.replies[:len(k.replies)-1] {
				continued[digest] = true
			}
		}
	}
	r.ends = slices.DeleteFunc(calls, func(k *record) bool { return continued[k.reply()] })
	r.job.Counts["conversations"] = len(r.ends)

	listed := strings.Join(slices.Sorted(maps.Keys(names)), ", ")
	switch o := r.options; {
	case r.job.Counts["calls"] == 0:
		return usage.Errorf("none of the %d records is a model call; --from %s looks for %s, within any --since and --until",
			r.job.Counts["records"], o.From, providers[o.From].expected)
	case o.needsScores() && len(r.scores) == 0 && len(names) > 0:
		return usage.Errorf("no score is named %q; the scores are %s", o.Score, listed)
	case o.needsScores() && len(r.scores) == 0:
		return usage.Errorf("the traces have no scores, which --as dpo and --min-score need")
	case o.needsScores() && o.Score == "" && len(names) > 1:
		r.job.Warnf("the scores %s are averaged; pick one with --score", listed)
	}
	return nil
}

func (k *record) reply() pipeline.Digest { return k.replies[len(k.replies)-1] }

func (r *run) load(k *record) (c chat.Conversation, err error) {
	raw, err := r.calls.Get(k.place)
	if err != nil {
		return c, err
	}
	return c, json.Unmarshal(raw, &c)
}

// score returns the mean score of the calls that gave a reply, each by its own score, its
// trace's or its session's. A reply that is known only as history takes that of the call which holds it.
func (r *run) score(reply pipeline.Digest, holder *record) (float64, bool) {
	calls := r.recorded[reply]
	if len(calls) == 0 {
		calls = []*record{holder}
	}
	var found []float64
	for _, k := range calls {
		for _, about := range []subject{{trace: k.trace, span: k.id}, {trace: k.trace}, {session: r.sessions[k.trace]}} {
			if scores := r.scores[about]; len(scores) > 0 && about != (subject{}) {
				found = append(found, mean(scores))
				break
			}
		}
	}
	return mean(found), len(found) > 0
}

func mean(values []float64) (m float64) {
	for i, x := range values {
		m += (x - m) / float64(i+1) // exact for equal values, which must not make a pair
	}
	return m
}

// groups names the traces and sessions of a conversation. An opening that
// many calls share, such as a greeting, does not tie their conversations together.
func (r *run) groups(end *record) (names []string) {
	calls := []*record{end}
	for _, reply := range end.replies {
		if len(r.recorded[reply]) == 1 {
			calls = append(calls, r.recorded[reply][0])
		}
	}
	for _, k := range calls {
		names = append(names, "trace "+k.trace)
		if session := r.sessions[k.trace]; session != "" {
			names = append(names, "session "+session)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
