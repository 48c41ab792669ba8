// Package suggest finds the name that a user probably meant.
package suggest

import (
	"fmt"
	"strings"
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
		cost := distance([]rune(word), []rune(lower))
		slip := cost <= max(1, len(word)/3) && cost < len(word)
		part := min(len(word), len(lower)) >= 4 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		if (slip || part) && (best == "" || cost < bestCost) {
			best, bestCost = option, cost
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps of neighbours between a and b.
func distance(a, b []rune) int {
	before, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		before, above, row = above, row, before
		row[0] = i + 1
		for j := range b {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], before[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
