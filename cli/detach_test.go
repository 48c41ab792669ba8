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

	"hone/internal/testkit/honetest"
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
func awaitLog(u honetest.User, id, text string) (log string) {
	require.Eventually(u, func() bool {
		content, _ := os.ReadFile(filepath.Join(u.Dir, "home", "runs", id, workerLog))
		log = string(content)
		return strings.Contains(log, text)
	}, honetest.Patience, 10*time.Millisecond)
	return log
}

func TestWhatALibraryPrintsLosesItsSecrets(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	u.Env = []string{"OPENAI_API_KEY=" + planted + "-key", "MOCK_LIBRARY=a library with " + planted + "-key"}
	t.Cleanup(func() { _ = u.Command("stop", "my-run").Run() })
	stdout, _ := u.Hone(0, append(endless, "--detach")...)
	requireClean(t, workerLog, awaitLog(u, honetest.Decode[honetest.Run](u, stdout).ID, "a library with $OPENAI_API_KEY\n"))
}
