package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

func TestVulnerabilitiesAreCheckedOrSaidNotToBe(t *testing.T) {
	needs(t, "curl")
	const standIn = "govulncheck-1.11.0/govulncheck"
	dir := honetest.WriteFiles(t, t.TempDir(), map[string]string{"database/index/modules.json": "[]", standIn: "#!/bin/sh\necho found in \"$2\"; exit 3"})
	require.NoError(t, os.Chmod(filepath.Join(dir, standIn), 0o700))
	for database, want := range map[string]struct {
		code int
		text string
	}{"database": {3, "found in file://" + dir}, "absent": {0, "NOT CHECKED"}} {
		cmd := exec.Command(filepath.Join(fixture.Root(), ".ci", "check-vulnerabilities"))
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "HONE_TOOLS="+dir, "GOVULNDB=file://"+filepath.Join(dir, database))
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, want.code, cmd.ProcessState.ExitCode())
		assert.Contains(t, string(out), want.text)
	}
}
