package rollout

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hone/model/chat"
)

func TestAnEpisodesTimeCountsItsToolsAndNotItsSampling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := newLoop(t, probing(func(ctx context.Context) (string, error) {
			select {
			case <-ctx.Done():
				return "", ctx.Err()
			case <-time.After(4 * time.Second):
				return "done", nil
			}
		}))
		loop.Limits = Limits{}
		scripts := [][]Reply{{probe, probe, says("42")}, {probe, probe, probe, says("42")}}
		slow := Scripted(func(_ context.Context, s Sampling, c chat.Conversation) (Reply, error) {
			time.Sleep(time.Hour)
			return scripts[s.Seed][len(c.Messages)/2], nil
		})
		started := time.Now()
		groups, err := Collect(t.Context(), loop, slow, nil, Sampling{MaxTime: 10 * time.Second}, []Task{{Example: question, Seeds: []uint64{0, 1}}})
		require.NoError(t, err)
		inTime, late := groups[0][0], groups[0][1]
		require.Equal(t, 1.0, inTime.Score.Total)
		require.Equal(t, "episode_timeout", late.Reason)
		require.Nil(t, late.Score)
		require.ErrorContains(t, late.Err, "env.episode_seconds (10)")
		require.Equal(t, "uatata", roles(late.Messages))
		require.Equal(t, 3*time.Hour+10*time.Second, time.Since(started), "the third call is cut off")
	})
}
