package config

import (
	"fmt"
	"math"
	"regexp"

	"github.com/dustin/go-humanize"
)

// Bytes is an amount of memory. A config gives it as a number of bytes or as a
// string with a unit, such as "14GB" or "512MiB".
type Bytes int64

// The pattern leaves out commas, which the parser would drop, reading "1,5GB" as 15 GB.
var sizePattern = regexp.MustCompile(`^\d+(\.\d+)? ?[A-Za-z]*$`)

// ParseBytes reads a size as a config or a flag spells it.
func ParseBytes(text string) (Bytes, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 || !sizePattern.MatchString(text) {
		return 0, fmt.Errorf("%q is not a size", text)
	}
	return Bytes(n), nil
}
