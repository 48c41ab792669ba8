package cli

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/guptarohit/asciigraph"
	"github.com/stretchr/testify/assert"

	"hone/internal/runs"
)

// chartOf returns the lines of the chart of values at steps 1, 2 and so on.
func chartOf(values ...float64) []string {
	points := make([]runs.Point, len(values))
	for i, value := range values {
		points[i] = runs.Point{Step: i + 1, Value: value}
	}
	var out text
	describeChart(&out, "x", points)
	return strings.Split(out.done.String(), "\n")
}

func TestChartDrawsARiseAsADiagonal(t *testing.T) {
	lines := chartOf(0, 1, 2)
	assert.Regexp(t, `^ +2 ┤ {50,}╭─+$`, lines[1])
	assert.Regexp(t, `^ +0 ┼─{1,8}╯$`, lines[chartRows])
	assert.Regexp(t, `step 1 {50,}step 3$`, lines[chartRows+2])
}

func TestChartPlacesAPointAtItsStep(t *testing.T) {
	means := columnMeans([]runs.Point{{Step: 0, Value: 0}, {Step: 60, Value: 6}, {Step: 63, Value: 0}})
	assert.InDeltaSlice(t, []float64{3, 6, 4, 0}, []float64{means[30], means[60], means[61], means[63]}, 1e-9)
}

func TestChartShowsASpikeThatTheLibraryAloneLoses(t *testing.T) {
	values := make([]float64, 1000)
	values[500] = 100
	assert.NotContains(t, asciigraph.Plot(values, asciigraph.Width(chartColumns)), "╭╮")
	assert.Contains(t, chartOf(values...)[1], "╭╮")
}

func TestChartDrawsAnyValues(t *testing.T) {
	assert.Regexp(t, `^ +1e-05 ┼─+$`, chartOf(slices.Repeat([]float64{1e-5}, 1000)...)[1])
	assert.Regexp(t, `^ +1e\+30 ┼─+$`, chartOf(1e30, 1e30)[1])
	assert.Regexp(t, `^ +3 ?┼$`, chartOf(3, math.Inf(1), math.NaN())[1])
	assert.Equal(t, "x: no values", chartOf(math.NaN())[0])
	assert.NotPanics(t, func() { chartOf(-math.MaxFloat64, math.MaxFloat64, 5e-324) })
}
