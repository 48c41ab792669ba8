package runs

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/queue"
)

func TestStopWaitsUntilTheDevicesAreFree(t *testing.T) {
	newHome(t)
	r := newRun(t)
	w, devices := open(t, r), []queue.Device{{Name: "gpu", ID: "a"}}
	ticket, err := queue.Enqueue(devices, true)
	require.NoError(t, err)
	ticket.Announce(r.ID(), 0)
	var worker sync.WaitGroup
	defer worker.Wait()
	worker.Go(func() {
		<-w.StopRequested()
		assert.NoError(t, w.Finish(Stopped, nil))
		time.Sleep(10 * pollInterval) // as a worker frees its memory
		ticket.Leave()
	})
	require.NoError(t, r.Stop(t.Context()))
	next, err := queue.Enqueue(devices, true)
	require.NoError(t, err)
	defer next.Leave()
	obstacle, err := next.Obstacle()
	require.NoError(t, err)
	assert.Empty(t, obstacle)
}
