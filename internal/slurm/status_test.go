package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheEndOfOtherTasksDoesNotHideAJobsCause(t *testing.T) {
	dir := t.TempDir()
	log := "step 1\nstep 2\nstep 3\nstep 4\nsrun: error: n1: task 0: Out Of Memory\nslurmstepd: error: *** STEP 1.0 ON n1 CANCELLED ***\n" +
		strings.Repeat("srun: error: n2: tasks 8-15: Killed\n", 8)
	require.NoError(t, os.WriteFile(filepath.Join(dir, logFile), []byte(log), 0o600))
	require.Contains(t, LastOutput(dir), "ends:\n  step 2\n  step 3\n  step 4\n  srun: error: n1: task 0: Out Of Memory\n")
}
