package cli

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/guptarohit/asciigraph"

	"hone/internal/runs"
)

const (
	chartColumns = 64
	chartRows    = 10
	clearScreen  = "\x1b[H\x1b[2J"
)

// describeChart draws a curve over its steps.
func describeChart(t *text, name string, points []runs.Point) {
	points = slices.DeleteFunc(slices.Clone(points), func(p runs.Point) bool { return math.IsNaN(p.Value) || math.IsInf(p.Value, 0) })
	if len(points) == 0 {
		t.linef("%s: no values", name)
		return
	}
	// The library gets heights from 0 to 1, because it panics on a flat curve of large values.
	heights := columnMeans(points)
	low, high := slices.Min(heights), slices.Max(heights)
	for x, mean := range heights {
		if heights[x] = (mean - low) / (high - low); math.IsNaN(heights[x]) {
			heights[x] = 0
		}
	}
	t.linef("%s", name)
	chart := asciigraph.Plot(heights, asciigraph.Height(chartRows-1),
		asciigraph.YAxisValueFormatter(func(height float64) string { return number(low*(1-height) + high*height) }),
		asciigraph.XAxisRange(float64(points[0].Step), float64(points[len(points)-1].Step)), asciigraph.XAxisTickCount(2),
		asciigraph.XAxisValueFormatter(func(step float64) string { return fmt.Sprintf("step %.0f", step) }))
	for line := range strings.SplitSeq(chart, "\n") {
		t.linef("%s", line)
	}
}

// columnMeans returns the mean of each column's steps, and joins those that have any by straight
// lines. Fitted to a width by the library, a long curve would lose a spike between two samples.
func columnMeans(points []runs.Point) (means []float64) {
	first, last := points[0].Step, points[len(points)-1].Step
	column := func(p runs.Point) int { return (p.Step - first) * (chartColumns - 1) / max(last-first, 1) }
	for len(points) > 0 {
		x, mean := column(points[0]), 0.0
		for n := 1.0; len(points) > 0 && column(points[0]) == x; n, points = n+1, points[1:] {
			mean += (points[0].Value - mean) / n
		}
		for len(means) < x {
			before := means[len(means)-1]
			means = append(means, before+(mean-before)/float64(x-len(means)+1))
		}
		means = append(means, mean)
	}
	return means
}

// sparkline draws the means of up to 24 equal stretches of values.
func sparkline(values []float64) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	means := make([]float64, min(len(values), 24))
	for i := range means {
		stretch := values[i*len(values)/len(means) : (i+1)*len(values)/len(means)]
		for _, value := range stretch {
			means[i] += value / float64(len(stretch))
		}
	}
	low, high := slices.Min(values), slices.Max(values)
	line := make([]rune, len(means))
	for i, mean := range means {
		line[i] = bars[0]
		if height := (mean - low) / (high - low); high > low && height > 0 {
			line[i] = bars[int(min(height, 1)*float64(len(bars)-1)+0.5)]
		}
	}
	return string(line)
}
