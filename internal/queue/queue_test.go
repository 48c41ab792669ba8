package queue

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// enqueue asks for the devices that the letters of ids name.
func enqueue(t *testing.T, run, ids string, anyOne bool) *Ticket {
	var devices []Device
	for _, id := range ids {
		devices = append(devices, Device{"gpu-" + string(id), string(id)})
	}
	ticket, err := Enqueue(devices, anyOne)
	require.NoError(t, err)
	ticket.Announce(run, 0)
	return ticket
}

// turn returns the IDs that a ticket holds, or what it waits for.
func turn(t *testing.T, ticket *Ticket) (text string) {
	text, err := ticket.Obstacle()
	require.NoError(t, err)
	if text == "" {
		for _, d := range ticket.Devices() {
			text += d.ID
		}
	}
	return text
}

func TestSmallRunsShareAMachineAndALargeOneIsNotOvertaken(t *testing.T) {
	t.Setenv("HONE_HOME", t.TempDir())
	first, second := enqueue(t, "first", "ab", true), enqueue(t, "second", "ab", true)
	assert.Equal(t, "for gpu-a or gpu-b, which is kept for run first; number 2 in the queue", turn(t, second))
	assert.Equal(t, []string{"a", "b"}, []string{turn(t, first), turn(t, second)})

	large, late, elsewhere := enqueue(t, "large", "ab", false), enqueue(t, "late", "ab", true), enqueue(t, "elsewhere", "bc", true)
	assert.Equal(t, "for gpu-a and gpu-b, which runs first, second hold; number 1 in the queue", turn(t, large))
	assert.Equal(t, "c", turn(t, elsewhere))
	first.Leave()
	assert.Equal(t, "for gpu-a or gpu-b, which run second holds; number 2 in the queue", turn(t, late))
	demands, err := Demands()
	require.NoError(t, err)
	assert.Equal(t, Demand{Waiting: 2}, demands["a"])
	assert.Equal(t, []any{"second", 2, "elsewhere", 0}, []any{demands["b"].Holder.Run, demands["b"].Waiting, demands["c"].Holder.Run, demands["c"].Waiting})

	release(second.lock) // as the system does for a killed worker
	assert.Equal(t, "ab", turn(t, large))
	large.Leave()
	assert.Equal(t, "a", turn(t, late))
	late.Leave()
	elsewhere.Leave()
}

func TestEveryTicketIsServedAndNoDeviceHasTwoHolders(t *testing.T) {
	t.Setenv("HONE_HOME", t.TempDir())
	var holders [4]atomic.Int32
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for range 25 {
				var devices []Device
				for _, i := range random.Perm(len(holders))[:1+random.IntN(len(holders))] {
					devices = append(devices, Device{ID: string(rune('0' + i))})
				}
				anyOne, want := random.IntN(3) > 0, len(devices)
				if anyOne {
					want = 1
				}
				ticket, err := Enqueue(devices, anyOne)
				if !assert.NoError(t, err) {
					return
				}
				assert.Eventually(t, func() bool { obstacle, err := ticket.Obstacle(); return obstacle == "" && err == nil }, time.Minute, time.Millisecond)
				assert.Len(t, ticket.Devices(), want)
				assert.Subset(t, devices, ticket.Devices())
				for _, d := range ticket.Devices() {
					assert.EqualValues(t, 1, holders[d.ID[0]-'0'].Add(1))
				}
				time.Sleep(2 * time.Millisecond)
				for _, d := range ticket.Devices() {
					holders[d.ID[0]-'0'].Add(-1)
				}
				ticket.Leave()
			}
		})
	}
	workers.Wait()
}
