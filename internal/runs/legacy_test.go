package runs

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyARunOfTheFirstVersionKeepsItsReadingOfData(t *testing.T) {
	newHome(t)
	r := newRun(t)
	legacy := func() bool {
		var err error
		r, err = Find(r.ID())
		require.NoError(t, err)
		return r.Config().Data.SFTOptions(nil).Legacy
	}
	require.False(t, legacy())
	old := r.manifest
	old.Version = 1
	require.NoError(t, r.writeManifest(old))
	require.True(t, legacy())
	require.NoError(t, r.Amend([]string{"train.max_steps=9"}))
	require.True(t, legacy(), "an amendment stores the newer version")
}
