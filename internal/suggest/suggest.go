// Package suggest finds the name that a user probably meant.
package suggest

import (
	"fmt"
	"strings"

	"github.com/hbollon/go-edlib"
)

// Hint suggests the option nearest to word, as the tail of a message, or returns "".
func Hint(word string, options []string) string {
	if near := Nearest(word, options); near != "" {
		return fmt.Sprintf(" (did you mean %q?)", near)
	}
	return ""
}

// Nearest returns the option closest to word, or "" if none is near. An option
// is near if it is a few typing slips away, or else if one holds the other, as
// "num_epochs" holds "epochs". Case is ignored, and the first of equals wins.
func Nearest(word string, options []string) string {
	word = strings.ToLower(word)
	best, bestCost := "", 0
	for _, option := range options {
		lower := strings.ToLower(option)
		cost := edlib.OSADamerauLevenshteinDistance(word, lower)
		slip := cost <= max(1, len(word)/3) && cost < len(word)
		part := min(len(word), len(lower)) >= 4 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		if (slip || part) && (best == "" || cost < bestCost) {
			best, bestCost = option, cost
		}
	}
	return best
}
