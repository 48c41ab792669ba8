package reward

import (
	"fmt"
	"strings"
)

// checkMath refuses an answer that math cannot compare with a reply.
func checkMath(answer string) error {
	if spelling(answer) == "" {
		return fmt.Errorf("the answer %.60q has no value", answer)
	}
	return nil
}

// rightMath reports whether the reply's final answer is the answer. cut says that the reply ran out of tokens.
func rightMath(reply string, cut bool, answer string, tolerance float64) bool {
	return spelling(reply) == spelling(answer) || checkNumber(answer) == nil && rightNumber(reply, cut, answer, tolerance)
}

// spelling returns the last box of text, or all of it, without white space.
func spelling(text string) string {
	if box, ok := lastBox(text); ok {
		text = box
	}
	return strings.Join(strings.Fields(respell.Replace(text)), "")
}
