package release

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

func TestTheArchiveIsComplete(t *testing.T) {
	install(t)
	version := strings.Trim(newUser(t).ask("--version")["version"].(string), "()")
	assert.Equal(t, fmt.Sprintf("hone-%s-linux-%s.tar.gz: OK\n", version, runtime.GOARCH), run(t, filepath.Join(shelf, "dist"), "sha256sum", "--check", "SHA256SUMS"))

	dir := filepath.Join(shelf, "release")
	assert.Equal(t, "./hone\n", run(t, dir, "find", "-type", "f", "-executable"))
	assert.Contains(t, run(t, dir, "cat", "LICENSE"), "Apache License")
	assert.FileExists(t, filepath.Join(dir, "docs", "install.md"))

	// The linker's own list is the oracle of the notices.
	info, err := buildinfo.ReadFile(filepath.Join(dir, "hone"))
	require.NoError(t, err)
	require.NotEmpty(t, info.Deps)
	notices := run(t, dir, "cat", "THIRD-PARTY-NOTICES")
	for _, module := range info.Deps {
		assert.True(t, strings.Contains(notices, "=\n"+module.Path+" "+module.Version+"\n"), module.Path)
	}
	assert.True(t, strings.Contains(notices, "The PDFium Authors"))
}

func TestGoInstallFromAClone(t *testing.T) {
	install(t)
	if _, err := os.Stat(filepath.Join(fixture.Root(), ".git")); err != nil {
		t.Skip("this is not a Git repository")
	}
	u, clone := newUser(t), t.TempDir()
	run(t, clone, "git", "clone", "--quiet", "--depth=1", "file://"+fixture.Root(), ".")
	// Without optimisation, hone's own packages compile in a fraction of the time.
	run(t, clone, "env", "CGO_ENABLED=0", "GOBIN="+u.Dir, "go", "install", "-buildvcs=true", "-gcflags=hone/...=-N -l", "-ldflags=-s -w", ".")
	commit := run(t, clone, "sh", "-c", "git describe --tags --exact-match 2>/dev/null || git rev-parse --short=12 HEAD")
	require.NoError(t, os.RemoveAll(clone))

	u.Program = filepath.Join(u.Dir, "hone")
	assert.Contains(t, u.ask("--version")["version"], strings.TrimSpace(commit))
	u.demo(filepath.Join(shelf, "model"))
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	install(t)
	unit := run(t, filepath.Join(shelf, "release"), "cat", "hone.service")
	assert.Contains(t, unit, "\nKillMode=process\n")
	needs(t, "systemd-analyze")
	dir := honetest.WriteFiles(t, t.TempDir(), map[string]string{"hone.service": strings.ReplaceAll(unit, "/usr/local/bin", filepath.Join(shelf, "release"))})
	assert.NotContains(t, run(t, dir, "systemd-analyze", "verify", "./hone.service"), "hone.service", "a mistyped key is only a warning")
}
