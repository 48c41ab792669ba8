package data

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const totalsRow = "the row looks like the table's totals, which are no example; delete it, or move it to the top if it is one"

var (
	totalLabel = regexp.MustCompile(`(?i)^((grand |sub[- ]?)?totals?|sum|average|summe|gesamt|totaal|totale|итого|合[計计]|[总總][计計]|합계)\s*(\(.*\))?\s*[:：]?$`)
	amount     = regexp.MustCompile(`^(=.*|\PL*)$`) // a formula, a number or nothing
	withUnit   = regexp.MustCompile(`^(\pL+ )?[\d.,]+( \pL+)?$`)
)

// totals spots the rows in which a spreadsheet sums the others.
type totals struct {
	sums []float64 // of each column, since the last row of totals
	rows int
	last int // the line of the latest row, if it is labelled as totals
}

// add reports whether a row is labelled as totals, and has the sum of a column above it.
func (t *totals) add(line int, cells []string) bool {
	texts := filled(cells)
	label := slices.IndexFunc(texts, func(cell string) bool { return !amount.MatchString(cell) })
	t.last = 0
	if t.sums != nil && len(cells) > 1 && label >= 0 && totalLabel.MatchString(texts[label]) &&
		!slices.ContainsFunc(texts[label+1:], func(cell string) bool { return !amount.MatchString(cell) && !withUnit.MatchString(cell) }) {
		t.last = line
	}
	if t.sums == nil {
		t.sums = make([]float64, len(cells))
	}
	summed := false
	for i, cell := range cells {
		if n, err := strconv.ParseFloat(strings.ReplaceAll(cell, ",", ""), 64); err == nil {
			summed = summed || t.last > 0 && t.rows > 1 && n != 0 && math.Abs(n-t.sums[i]) < 0.005
			t.sums[i] += n
		}
	}
	if t.rows++; summed {
		*t = totals{sums: make([]float64, len(cells))}
	}
	return summed
}
