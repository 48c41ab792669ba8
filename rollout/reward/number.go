package reward

import (
	"errors"
	"fmt"

	"hone/rollout/reward/maths"
)

// readValue reads the answer of the kind number or math, and refuses one that no reply could be compared with.
func (c component) readValue(answer string) (maths.Answer, error) {
	read, remedy := maths.ReadNumber, ""
	if c.Kind == "math" {
		read = maths.Read
	} else if c.legacy {
		read = maths.ReadAny
	}
	value, err := read(answer)
	switch {
	case err == nil:
		return value, nil
	case errors.Is(err, maths.ErrNoNumber):
		remedy = `; use kind = "math" for a formula or a choice, or "match" for words`
	case errors.Is(err, maths.ErrNotPlain):
		remedy = `; use kind = "math" for a formula, or give the number alone, like 1234.5 or -1,234.5`
	}
	return value, fmt.Errorf("the answer %.60q %w%s", answer, err, remedy)
}
