package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// With MOCK_LIBRARY set, a detached worker prints that past its console, as a library would.
func init() {
	if text := os.Getenv("MOCK_LIBRARY"); text != "" && slices.Contains(os.Args, "--"+workerFlag) {
		go func() {
			for range time.Tick(20 * time.Millisecond) {
				fmt.Fprintln(os.Stderr, text)
			}
		}()
	}
}

// awaitLog returns a run's worker.log once it holds text.
func (u user) awaitLog(id, text string) (log string) {
	require.Eventually(u, func() bool {
		content, _ := os.ReadFile(filepath.Join(u.dir, "home", "runs", id, workerLog))
		log = string(content)
		return strings.Contains(log, text)
	}, patience, 10*time.Millisecond)
	return log
}

func TestWhatALibraryPrintsLosesItsSecrets(t *testing.T) {
	u := newUser(t).withProject("sft")
	u.env = []string{"OPENAI_API_KEY=" + planted + "-key", "MOCK_LIBRARY=a library with " + planted + "-key"}
	t.Cleanup(func() { _ = u.command("stop", "my-run").Run() })
	stdout, _ := u.hone(0, append(endless, "--detach")...)
	requireClean(t, workerLog, u.awaitLog(decode[runJSON](u, stdout).ID, "a library with $OPENAI_API_KEY\n"))
}
