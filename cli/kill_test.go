package cli

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

// halfSaved reports whether a run holds part of a save: a folder being written or deleted, or an adapter without its checkpoint.
func halfSaved(u honetest.User, id string) bool {
	for _, pattern := range []string{"*/.tmp-*", "*/.old-*", fmt.Sprint("adapters/", lastCheckpoint(u, id)+1)} {
		if found, _ := filepath.Glob(runDir(u, id, pattern)); len(found) > 0 {
			return true
		}
	}
	return false
}

// One run takes all the kills of its method, so a flaw in any resume shows in its end.
func TestAHundredKillsChangeNothing(t *testing.T) {
	kills := 5 // for each of two methods
	if os.Getenv("HONE_TEST_ALL") == "1" {
		kills = 50
	}
	for _, method := range []string{"sft", "grpo"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			u := honetest.Self(t).WithProject(method)
			alter(u, filepath.Join(u.Dir, "config.toml"), replacing("save_interval = 3", "save_interval = 1"))
			first := startUntil(u, "run ", endless...)
			first.signal(syscall.SIGKILL)
			first.wait()
			id := honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run").ID

			var starting, saving, training int
			pace := 20 * time.Millisecond // what a start takes, as last seen
			for kill := 0; kill < kills || saving == 0; kill++ {
				require.Less(t, kill, 200, "no kill fell in a save")
				if kill%5 == 4 { // from the start of the process, through the rewind
					cmd := u.Command("resume", id)
					require.NoError(t, cmd.Start())
					time.Sleep(rand.N(pace))
					require.NoError(t, cmd.Process.Kill())
					require.EqualError(t, cmd.Wait(), "signal: killed")
					starting++
					continue
				}
				began := time.Now()
				p := startUntil(u, "disk:", "resume", id)
				pace = time.Since(began)
				for target := lastCheckpoint(u, id) + rand.N(3); lastCheckpoint(u, id) < target; time.Sleep(time.Millisecond) {
					require.Less(t, time.Since(began), honetest.Patience)
				}
				// Half the kills wait for a save to begin, and the rest fall anywhere in the next few steps.
				if spread := 30 * time.Millisecond; kill%2 == 0 {
					for ; !halfSaved(u, id); time.Sleep(100 * time.Microsecond) {
						require.Less(t, time.Since(began), honetest.Patience)
					}
					time.Sleep(rand.N(spread / 10))
				} else {
					time.Sleep(rand.N(spread))
				}
				p.signal(syscall.SIGKILL)
				require.Equal(t, -1, p.wait())
				if halfSaved(u, id) {
					saving++
				} else {
					training++
				}
			}
			killed := honetest.Ask[honetest.Run](u, 0, "runs", "status", id)
			t.Logf("kills up to step %d: %d while starting, %d in a save, %d elsewhere in training", killed.Step, starting, saving, training)
			require.Equal(t, "failed", killed.Status)
			assert.Contains(t, killed.Error, "killed")
			requireSameAsUninterrupted(u, lastCheckpoint(u, id))
			assert.False(t, halfSaved(u, id))
			log, _ := u.Hone(0, "runs", "logs", id)
			assert.NotContains(t, log, "damaged", "a kill left half a checkpoint in view")
		})
	}
}
