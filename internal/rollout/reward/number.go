package reward

import (
	"errors"
	"fmt"
	"math/big"

	"hone/internal/rollout/reward/maths"
)

// checkNumber refuses an answer that is not one number.
func checkNumber(answer string) error {
	_, err := maths.ReadNumber(answer)
	switch {
	case errors.Is(err, maths.ErrNoNumber):
		return fmt.Errorf(`the answer %.60q %w; use kind = "math" for a formula or a choice, or "match" for words`, answer, err)
	case err != nil:
		return fmt.Errorf(`the answer %.60q %w; use kind = "math" for a formula, or write it like 1234.5 or -1,234.5`, answer, err)
	}
	return nil
}

// rightNumber reports whether the reply's final number is the answer. cut says that the reply ran out of tokens.
func rightNumber(reply string, cut bool, answer string, tolerance float64) bool {
	want, err := maths.ReadNumber(answer)
	return err == nil && want.Matches(reply, cut, tolerance)
}

func parseDecimal(text string) *big.Rat {
	n, _ := new(big.Rat).SetString(text)
	return n
}
