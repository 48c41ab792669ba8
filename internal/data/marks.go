package data

import (
	"slices"
	"strconv"
	"strings"

	"hone/model/chat"
)

var (
	// turnMarks are the names that trainers give to a message's weight.
	turnMarks = []string{"weight", "loss", "loss_mask", "loss_weight", "loss_scale", "step_loss_mask", "train", "training", "label"}
	// rowFlags mark a whole row with true or false, and rowWeights with a number.
	rowFlags   = []string{"label", "kto_tag", "train", "trainable", "loss"}
	rowWeights = []string{"weight", "sample_weight", "loss_weight", "loss_scale"}
	// tokenMasks count the tokens of some tokenizer, which need not be the model's.
	tokenMasks = []string{"completion_mask", "assistant_masks"}
)

// number reads a mark as JSON or a table's cell spells it. False is 0.
func number(v value) (n float64, ok bool) {
	if v.kind == kindList || v.kind == kindObject {
		return 0, false
	}
	text := strings.ToLower(strings.TrimSpace(v.asText()))
	if text == "true" {
		return 1, true
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil || text == "false"
}

func isFalse(v value) bool {
	return len(v.items) == 0 && strings.EqualFold(strings.TrimSpace(v.asText()), "false")
}

// weight reads a message's marks. Any that says not to train it wins.
func (c chatReader) weight(at, role string, message value) (weight *int) {
	if c.strict {
		return c.strictWeight(at+".weight", role, message.get("weight"))
	}
	for _, name := range turnMarks {
		v := message.get(name)
		if v.empty() || name == "loss" && role != "assistant" { // ms-swift reads it only on a reply
			continue
		}
		switch n, ok := number(v); {
		case !ok || v.kind == kindString || n != 0 && n != 1:
			c.addf("%s.%s must be 0 or 1, not %s; a turn is trained whole or not at all", at, name, quote(string(v.raw)))
		case role != "assistant" && n == 1:
			c.addf("%s.%s asks to train a %s message, and only the assistant's are trained; set it to 0, or remove it", at, name, role)
		case role == "assistant" && (weight == nil || n == 0):
			weight = new(int(n))
		}
	}
	return weight
}

func (c chatReader) strictWeight(at, role string, v value) *int {
	switch spelled := string(v.raw); {
	case role != "assistant" || v.kind == kindAbsent:
	case spelled == "0":
		return new(0)
	case spelled == "1":
		return new(1)
	case c.is(at, v, kindNumber):
		c.addf("%s must be the integer 0 or 1, not %s", at, quote(spelled))
	}
	return nil
}

// exclusion names the column that marks a whole row as not to be trained, or returns "".
func (c chatReader) exclusion(row value) string {
	for _, name := range rowFlags {
		// A label of 0 may be a class, and a loss of 0 a measurement.
		if n, ok := number(row.column(name)); isFalse(row.column(name)) || ok && n == 0 && strings.HasPrefix(name, "train") {
			return name
		}
	}
	for _, name := range rowWeights {
		if n, ok := number(row.column(name)); ok && n == 0 {
			return name
		} else if ok && n != 1 {
			c.addf("the column %s is %s, and a row is trained whole or not at all; make it 0 or 1, or rename the column", quote(name), row.column(name).asText())
		}
	}
	for _, name := range tokenMasks {
		if !row.column(name).empty() {
			c.addf(`the column %s marks tokens, and only whole turns can be marked; give those a "weight" of 0, and remove the column`, quote(name))
		}
	}
	if slices.ContainsFunc(c.unquoteList(row.column("labels")).items, func(id value) bool { return string(id.raw) == "-100" }) {
		c.addf(`the column "labels" marks tokens, and only whole turns can be marked; give those a "weight" of 0, and remove the column`)
	}
	return ""
}

// refuseUnclearLabel refuses a number that may stand for false as well as for a class.
func (c chatReader) refuseUnclearLabel(row value) {
	for _, name := range []string{"label", "kto_tag"} {
		v := row.column(name)
		if n, ok := number(v); ok && (n == 0 || n == -1) && !isFalse(v) {
			c.addf("the column %s is %s, which may mark a bad reply or name a class; write false to leave the row out, or rename the column", quote(name), v.asText())
		}
	}
}

// applyMask obeys a row's loss_mask, and reports whether that leaves nothing to train. The mask
// has a 0 or 1 for each assistant turn, or for each message, or one for all.
func (c chatReader) applyMask(row value, messages []chat.Message) (excluded bool) {
	mask := c.unquoteList(row.column("loss_mask"))
	if mask.empty() {
		return false
	}
	var replies []int
	for i, m := range messages {
		if m.Role == "assistant" {
			replies = append(replies, i)
		}
	}
	marks, places := mask.items, replies
	switch {
	case mask.kind != kindList:
		marks = slices.Repeat([]value{mask}, len(replies))
	case len(marks) == len(messages):
		places = nil
	case len(marks) != len(replies):
		c.addf(`the column "loss_mask" has %d values; it needs a 0 or 1 for each assistant turn, and the row has %d`, len(marks), len(replies))
		return false
	}
	for i, mark := range marks {
		if places != nil {
			i = places[i]
		}
		switch n, ok := number(mark); {
		case !ok || n != 0 && (n != 1 || messages[i].Role != "assistant"):
			c.addf(`the column "loss_mask" has %s for a turn of the %s; it needs a 0 or 1 for each assistant turn`, quote(mark.asText()), messages[i].Role)
			return false
		case n == 0 && messages[i].Role == "assistant":
			messages[i].Weight = new(0)
		}
	}
	return len(replies) > 0 && !slices.ContainsFunc(messages, chat.IsTrained)
}
