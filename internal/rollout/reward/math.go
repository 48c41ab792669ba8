package reward

import (
	"fmt"

	"hone/internal/rollout/reward/maths"
)

// checkMath refuses an answer that no reply could be compared with.
func checkMath(answer string) error {
	if _, err := maths.Read(answer); err != nil {
		return fmt.Errorf("the answer %.60q %w", answer, err)
	}
	return nil
}

// rightMath reports whether the reply's final answer has the answer's value. cut says that the reply ran out of tokens.
func rightMath(reply string, cut bool, answer string, tolerance float64) bool {
	want, err := maths.Read(answer)
	return err == nil && want.Matches(reply, cut, tolerance)
}
