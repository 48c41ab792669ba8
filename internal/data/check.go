package data

import (
	"slices"

	"hone/model/chat"
)

// AsSFT reads the row as ReadSFT would. Its error is an *Error without a path.
func (r Row) AsSFT(o SFTOptions) (chat.Conversation, error) {
	return readRow(r, func(found *report, row value) chat.Conversation {
		conversation, _ := chatReader{found, o.strict()}.sftRow(row, o)
		return conversation
	})
}

// excluded reports whether ReadSFT leaves the row out.
func (r Row) excluded(o SFTOptions) bool {
	excluded, _ := readRow(r, func(found *report, row value) bool { // a bad row is for ReadSFT to report
		found.legacy = o.Legacy
		_, excluded := chatReader{found, o.strict()}.sftRow(row, o)
		return excluded
	})
	return excluded
}

// AsExample reads the row as ReadExamples would with the named columns, or else the
// usual ones. Its error is an *Error without a path.
func (r Row) AsExample(prompt, answer string) (Example, error) {
	return readRow(r, func(found *report, row value) Example {
		reader := exampleReader{chatReader: chatReader{report: found}, options: PromptOptions{Prompt: prompt, Answer: answer, OwnPrompts: true}}
		return reader.example(row)
	})
}

// Method guesses from its columns what the row is meant for: "sft", "dpo" or "grpo".
func (r Row) Method() string {
	row, _ := parseJSON(r.JSON) // what does not parse has no columns
	has := func(names ...string) bool { return findColumn(row.keys, names...) >= 0 }
	turns := chatReader{report: new(report)}.unquoteList(row.column(chatColumns...)).items
	switch {
	case has("rejected", "non_preferred_output", "rejected_response", "rejected_messages") && PairOptions{}.lacks(row.keys) == "":
		return "dpo"
	case has("prompt_messages", "ground_truth", "reward_model"),
		has("prompt") && !has("completion", "response", "output") && !has(chatColumns...),
		len(turns) > 0 && !slices.ContainsFunc(turns, func(turn value) bool {
			return turn.get("role").text != "system" && turn.get("role").text != "user"
		}):
		return "grpo"
	}
	return "sft"
}

func readRow[T any](r Row, read func(*report, value) T) (result T, err error) {
	found := &report{line: r.Line}
	if row, err := parseJSON(r.JSON); err != nil {
		found.addf("%v", err)
	} else {
		result = read(found, row)
	}
	return result, found.err()
}
