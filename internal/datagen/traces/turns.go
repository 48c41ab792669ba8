package traces

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"hone/internal/datagen/pipeline"
	"hone/model/chat"
)

// A turn is an assistant's message that is still to be learned from.
type turn struct {
	end          *record // its conversation's last call
	at           int     // among the messages
	context      pipeline.Digest
	score        float64
	rejected     *turn // for DPO
	conversation int   // in the spool of redacted conversations
}

// A conversation is ready to be written.
type conversation struct {
	chat.Conversation
	Rejected []chat.Message `json:"rejected,omitempty"`
}

// drop counts a turn, and shows it without what redaction removes.
func (r *run) drop(stage *pipeline.Stage, t turn) error {
	example := ""
	if stage.WantsExample() {
		c, err := r.load(t.end)
		if err != nil {
			return err
		}
		r.redact(&conversation{Conversation: c})
		example = describe(t, c.Messages[t.at])
	}
	stage.Drop(example)
	return nil
}

func describe(t turn, m chat.Message) string {
	return fmt.Sprintf("%s, message %d: %s", t.end.trace, t.at+1, pipeline.Text([]chat.Message{m}, "assistant"))
}

// selectTurns lists each different turn once, and applies the filters that need no text.
func (r *run) selectTurns(ctx context.Context) error {
	o, funnel := r.options, &r.job.Funnel
	exact := funnel.Stage("exact duplicate", "turns")
	var unanswered, unscored *pipeline.Stage
	if o.As == "sft" {
		unanswered = funnel.Stage("last call has no result", "turns")
	}
	if o.needsScores() {
		unscored = funnel.Stage("no score", "turns")
	}
	seen := map[pipeline.Digest]bool{}
	for n, end := range r.ends {
		r.job.Report("listing turns", n+1, len(r.ends))
		c, err := r.load(end)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		chain := digests(c.Messages)
		for i, m := range c.Messages {
			if m.Role != "assistant" || i == 0 { // an opening greeting answers nothing
				continue
			}
			r.job.Counts["turns"]++
			t, scored := turn{end: end, at: i, context: chain[i-1]}, false
			if !seen[chain[i]] {
				t.score, scored = r.score(chain[i], end)
			}
			switch {
			case seen[chain[i]]:
				err = r.drop(exact, t)
			case unanswered != nil && i == len(c.Messages)-1 && len(m.ToolCalls) > 0:
				err = r.drop(unanswered, t)
			case unscored != nil && !scored:
				err = r.drop(unscored, t)
			default:
				r.turns = append(r.turns, t)
			}
			if err != nil {
				return err
			}
			seen[chain[i]] = true
		}
	}
	if o.As == "dpo" {
		if err := r.pair(); err != nil {
			return err
		}
	}
	if o.MinScore == nil {
		return nil
	}
	return r.dropWhere(funnel.Stage("low score", "turns"), func(_ int, t turn) bool { return t.score < *o.MinScore })
}

// dropWhere removes the turns that fails marks. It is given each one's place before any is removed.
func (r *run) dropWhere(stage *pipeline.Stage, fails func(i int, t turn) bool) error {
	kept := r.turns[:0]
	for i, t := range r.turns {
		if !fails(i, t) {
			kept = append(kept, t)
		} else if err := r.drop(stage, t); err != nil {
			return err
		}
	}
	r.turns = kept
	return nil
}

// pair keeps the best reply to each context, with the worst as its rejected one.
func (r *run) pair() error {
	best, worst := map[pipeline.Digest]turn{}, map[pipeline.Digest]turn{}
	for _, t := range r.turns {
		if b, ok := best[t.context]; !ok || t.score > b.score {
			best[t.context] = t
		}
		if w, ok := worst[t.context]; !ok || t.score < w.score {
			worst[t.context] = t
		}
	}
	err := r.dropWhere(r.job.Funnel.Stage("in no pair", "turns"), func(_ int, t turn) bool {
		b, w := best[t.context], worst[t.context]
		return b.score-w.score <= r.options.Margin || t != b && t != w
	})
	r.turns = slices.DeleteFunc(r.turns, func(t turn) bool { return t != best[t.context] })
	for i, t := range r.turns {
		r.turns[i].rejected = new(worst[t.context])
	}
	r.job.Counts["pairs"] = len(r.turns)
	return err
}

// filterTurns redacts and spools the conversations, and applies the filters that read a turn.
func (r *run) filterTurns(ctx context.Context) error {
	o, funnel := r.options, &r.job.Funnel
	trivial, relay := funnel.Stage("trivial", "turns"), funnel.Stage("relays a tool result", "turns")
	var index pipeline.Index
	var c conversation
	var previous *record
	kept := r.turns[:0]
	for i, t := range r.turns {
		r.job.Report("filtering", i+1, len(r.turns))
		if t.end != previous || t.rejected != nil {
			var err error
			if c, err = r.prepare(t); cmp.Or(err, ctx.Err()) != nil {
				return cmp.Or(err, ctx.Err())
			}
		}
		previous, t.conversation = t.end, r.conversations.Len()-1
		switch m := c.Messages[t.at]; {
		case isTrivial(m, o):
			trivial.Drop(describe(t, m))
		case relayed(c.Messages[:t.at], m) > o.Relay:
			relay.Drop(describe(t, m))
		default:
			kept = append(kept, t)
			r.callsTools = r.callsTools || len(m.ToolCalls) > 0
			index.Add(contextText(c.Messages[:t.at]), pipeline.Text(c.Messages[t.at:t.at+1], "assistant"))
		}
	}
	if r.turns = kept; o.keeps("near") {
		return nil
	}
	duplicate, err := index.SureDuplicates(o.Similarity, func(i int) (string, error) {
		c, err := r.prepared(kept[i])
		if err != nil {
			return "", err
		}
		return contextText(c.Messages[:kept[i].at]), ctx.Err()
	})
	if err != nil {
		return err
	}
	return r.dropWhere(funnel.Stage("near duplicate", "turns"), func(i int, _ turn) bool { return duplicate[i] })
}

// prepare spools a turn's conversation with its tools defined and its secrets replaced.
func (r *run) prepare(t turn) (c conversation, err error) {
	if c.Conversation, err = r.load(t.end); err != nil {
		return c, err
	}
	if t.rejected != nil {
		other, err := r.load(t.rejected.end)
		if err != nil {
			return c, err
		}
		c.Messages, c.Rejected = c.Messages[:t.at+1], other.Messages[t.at:t.at+1]
	}
	for _, kind := range r.redact(&c) {
		r.job.Counts["replaced_"+strings.ToLower(kind)]++
	}
	r.defineTools(&c)
	return c, r.conversations.Add(pipeline.Marshal(c))
}

func (r *run) prepared(t turn) (c conversation, err error) {
	raw, err := r.conversations.Get(t.conversation)
	if err != nil {
		return c, err
	}
	return c, json.Unmarshal(raw, &c)
}

// contextText leaves out the system prompt, which would make all turns look alike.
func contextText(messages []chat.Message) string {
	return cmp.Or(pipeline.Text(messages, "user", "assistant", "tool"), pipeline.Text(messages, "system"))
}

// pleasantries are whole sentences, as their words. Length alone would also drop a label or a "no".
var pleasantries = []string{
	"ok", "okay", "sure", "sure thing", "got it", "understood", "noted", "done", "great", "alright", "all right", "of course",
	"thanks", "thank you", "you re welcome", "you are welcome", "no problem", "my pleasure", "anytime", "happy to help",
	"glad to help", "glad i could help", "hi", "hi there", "hello", "hello there", "hey", "bye", "goodbye", "take care",
	"have a nice day", "have a great day", "how can i help", "how can i help you", "how can i help you today",
	"how can i assist you today", "anything else", "is there anything else i can help you with", "one moment",
}

func isTrivial(m chat.Message, o Options) bool {
	if len(m.ToolCalls) > 0 {
		return false
	}
	if utf8.RuneCountInString(strings.TrimSpace(m.Content)) < o.MinChars {
		return true
	}
	for sentence := range strings.FieldsFuncSeq(m.Content, func(r rune) bool { return strings.ContainsRune(".,!?\n", r) }) {
		if words := strings.Join(pipeline.Words(sentence), " "); words != "" && !slices.Contains(pleasantries, words) {
			return false
		}
	}
	return !o.keeps("trivial")
}

// relayed returns the greatest share of a turn's words that one tool result since the user last spoke holds.
func relayed(before []chat.Message, m chat.Message) (share float64) {
	if len(m.ToolCalls) > 0 {
		return 0
	}
	for _, earlier := range slices.Backward(before) {
		if earlier.Role == "user" {
			break
		} else if earlier.Role == "tool" {
			share = max(share, pipeline.Share(pipeline.Words(m.Content), pipeline.Words(earlier.Content)))
		}
	}
	return share
}
