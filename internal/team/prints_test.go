package team

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPrintsAreKeptInWholeLinesWithinEachStepsAllowance(t *testing.T) {
	var console strings.Builder
	p := &Prints{Console: &console}
	_, _ = fmt.Fprint(p, "one\ntw")
	require.Equal(t, "one", p.Take(false))
	long := "o\n" + strings.Repeat("x", printsPerStep) + "\n"
	_, _ = fmt.Fprint(p, long)
	_, _ = fmt.Fprint(p, "three\n")
	require.Equal(t, "two\n(the rest of this step's prints went only to standard error)", p.Take(false))
	p.BeginStep()
	_, _ = fmt.Fprint(p, "four")
	require.Empty(t, p.Take(false))
	require.Equal(t, "four", p.Take(true))
	require.Equal(t, "one\ntw"+long+"three\nfour", console.String())
}
