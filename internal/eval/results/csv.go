package results

import (
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"hone/model/chat"
)

// WriteCSV writes a line for each rollout, and one for each loss on an SFT row or DPO pair. A missing figure is an empty cell.
func (e *Eval) WriteCSV(out io.Writer) error {
	rollouts, losses, err := e.results()
	if err != nil {
		return err
	}
	components := map[string]float64{}
	for _, r := range rollouts {
		maps.Copy(components, r.Rewards)
	}
	names := slices.Sorted(maps.Keys(components))
	header := []string{"model", "split", "prompt", "row", "loss", "tokens", "sample", "reward", "termination_reason", "error", "input_tokens", "seconds", "user", "reply"}
	for _, name := range names {
		header = append(header, "reward/"+name)
	}
	lines := [][]string{header}
	for _, r := range rollouts {
		reward := ""
		if r.Reward != nil {
			reward = fmt.Sprint(*r.Reward)
		}
		line := []string{
			asText(r.Model), r.Split, strconv.Itoa(r.Prompt), asText(string(r.Row)), "", strconv.Itoa(r.Tokens), strconv.Itoa(r.Sample), reward,
			asText(r.TerminationReason), asText(r.Error), strconv.Itoa(r.InputTokens), fmt.Sprintf("%.3f", r.Seconds),
			asText(chat.Last(r.Messages, "user").Content), asText(chat.Last(r.Messages, "assistant").Content),
		}
		for _, name := range names {
			if value, ok := r.Rewards[name]; ok {
				line = append(line, fmt.Sprint(value))
			} else {
				line = append(line, "")
			}
		}
		lines = append(lines, line)
	}
	for _, l := range losses {
		line := []string{asText(l.Model), l.Split, strconv.Itoa(l.Prompt), asText(string(l.Row)), fmt.Sprint(l.Sum / float64(l.Tokens)), strconv.Itoa(l.Tokens)}
		lines = append(lines, append(line, make([]string, len(header)-len(line))...))
	}
	return csv.NewWriter(out).WriteAll(lines)
}

// asText puts an apostrophe before what a spreadsheet would take for a formula.
func asText(cell string) string {
	visible := strings.TrimLeftFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) })
	if strings.IndexAny(visible, "=+-@＝＋－＠") == 0 || strings.IndexAny(cell, "\t\r") == 0 {
		return "'" + cell
	}
	return cell
}
