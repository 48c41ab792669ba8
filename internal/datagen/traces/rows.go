package traces

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/tidwall/gjson"

	"hone/internal/data"
	"hone/internal/datagen/pipeline"
	"hone/model/chat"
)

// row has the columns of all three layouts.
type row struct {
	Messages       []chat.Message    `json:"messages,omitempty"`
	PromptMessages []chat.Message    `json:"prompt_messages,omitempty"`
	GroundTruth    any               `json:"ground_truth,omitempty"`
	Prompt         []chat.Message    `json:"prompt,omitempty"`
	Chosen         []chat.Message    `json:"chosen,omitempty"`
	Rejected       []chat.Message    `json:"rejected,omitempty"`
	Tools          []json.RawMessage `json:"tools,omitempty"`
	Metadata       map[string]any    `json:"metadata"`
}

// addRows makes a row of each turn, or for SFT of each conversation.
func (r *run) addRows(ctx context.Context) error {
	invalid := r.job.Funnel.Stage("fails the data check", "rows")
	r.job.Counts["kept_turns"] = len(r.turns)
	for rest := r.turns; len(rest) > 0; {
		t, n := rest[0], 1
		for r.options.As == "sft" && n < len(rest) && rest[n].end == t.end {
			n++
		}
		c, err := r.prepared(t)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		result, err := r.row(c, rest[:n])
		rest = rest[n:]
		r.job.Report("making rows", len(r.turns)-len(rest), len(r.turns))
		if bad, ok := errors.AsType[*data.Error](err); ok {
			invalid.Drop(t.end.trace + ": " + bad.Problems[0].Message)
		} else if err := r.job.Add(result); err != nil {
			return err
		}
	}
	return nil
}

// row also checks its result as training will.
func (r *run) row(c conversation, turns []turn) (result pipeline.Row, err error) {
	t := turns[0]
	result = pipeline.Row{Groups: r.groups(t.end), Prompt: contextText(c.Messages[:t.at])}
	for _, m := range slices.Concat(c.Messages, c.Rejected) {
		for i, call := range m.ToolCalls { // as OpenAI's files have them
			m.ToolCalls[i].Function.Arguments = pipeline.Marshal(string(call.Function.Arguments))
		}
	}
	out := row{Tools: c.Tools, Metadata: map[string]any{"trace_id": t.end.trace}}
	switch reply := c.Messages[t.at]; r.options.As {
	case "sft":
		out.Messages = c.Messages
		if last := len(c.Messages) - 1; len(c.Messages[last].ToolCalls) > 0 {
			out.Messages = c.Messages[:last] // the format wants a result for every call
		}
		for i, m := range out.Messages {
			if m.Role == "assistant" && !slices.ContainsFunc(turns, func(t turn) bool { return t.at == i }) {
				out.Messages[i].Weight = new(0)
			}
		}
		result.Prompt = cmp.Or(pipeline.Text(out.Messages, "user"), result.Prompt)
		result.JSON = pipeline.Marshal(out)
		_, err = data.Row{JSON: result.JSON}.AsSFT(data.SFTOptions{})
		return result, err
	case "grpo":
		// The tool_call reward reads messages and the others read text, so a set keeps to one of them.
		out.PromptMessages, out.GroundTruth = c.Messages[:t.at], reply.Content
		if r.callsTools {
			out.GroundTruth = reply
		}
	default:
		out.Prompt, out.Chosen, out.Rejected = c.Messages[:t.at], []chat.Message{reply}, c.Rejected
		out.Metadata["rejected_trace_id"] = t.rejected.end.trace
		out.Metadata["chosen_score"], out.Metadata["rejected_score"] = t.score, t.rejected.score
		result.Groups = append(result.Groups, r.groups(t.rejected.end)...)
	}
	result.JSON = pipeline.Marshal(out)
	if written := (data.Row{JSON: result.JSON}); r.options.As == "grpo" {
		_, err = written.AsExample("", "")
	} else {
		_, err = written.AsPair("")
	}
	return result, err
}

// defineTools adds a definition for each tool that is called without one: the
// tool's name, and the types of the arguments that this conversation gives it.
func (r *run) defineTools(c *conversation) {
	properties, names := map[string]map[string]any{}, []string(nil)
	for _, m := range slices.Concat(c.Messages, c.Rejected) {
		for _, call := range m.ToolCalls {
			name := call.Function.Name
			if properties[name] == nil {
				properties[name], names = map[string]any{}, append(names, name)
			}
			for key, v := range gjson.ParseBytes(call.Function.Arguments).Map() {
				properties[name][key] = schemaOf(v)
			}
		}
	}
	before := len(c.Tools)
	for _, name := range names {
		parameters := pipeline.Marshal(map[string]any{"type": "object", "properties": properties[name]})
		c.Tools = define(c.Tools, function{Name: name, Parameters: parameters})
	}
	if len(c.Tools) > before {
		if r.job.Counts["inferred_tools"] == 0 {
			r.job.Warnf("some calls log no definition of their tool, such as %q; one was inferred from the arguments", toolName(c.Tools[before]))
		}
		r.job.Counts["inferred_tools"] += len(c.Tools) - before
	}
}

func schemaOf(v gjson.Result) map[string]string {
	switch {
	case v.IsObject():
		return map[string]string{"type": "object"}
	case v.IsArray():
		return map[string]string{"type": "array"}
	case v.IsBool():
		return map[string]string{"type": "boolean"}
	case v.Type == gjson.Number:
		return map[string]string{"type": "number"}
	case v.Type == gjson.String:
		return map[string]string{"type": "string"}
	}
	return map[string]string{}
}
