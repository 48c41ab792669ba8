package runs

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAResumeMayTurnNumberIntoMath(t *testing.T) {
	newHome(t)
	r := newRun(t, "reward.0.kind=number")
	require.ErrorContains(t, r.Amend([]string{"reward.0.kind=match"}), "only from number to math")
	require.NoError(t, r.Amend([]string{"reward.0.kind=math"}))
	require.Equal(t, "math", r.Config().Rewards[0].Kind)
}
