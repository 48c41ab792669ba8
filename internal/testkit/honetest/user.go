// Package honetest lets a test use hone as people do: as a process, through its commands and its server.
// It imports nothing of hone itself, and its types spell out the JSON that scripts rely on.
package honetest

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// UnderRaceDetector reports whether the test was built with -race.
var UnderRaceDetector = func() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}()

// Patience is how long a command or a wait may take before it counts as hung.
var Patience = func() time.Duration {
	if UnderRaceDetector {
		return 10 * time.Minute
	}
	return 3 * time.Minute
}()

// A User has a hone, a working folder, and a home inside that folder.
type User struct {
	*testing.T
	Program, Dir string
	// Env overrides the usual variables. If Bare is set, it is the whole environment.
	Env  []string
	Bare bool
}

// NewUser returns a user of a program, in an empty folder.
func NewUser(t *testing.T, program string) User {
	return User{T: t, Program: program, Dir: t.TempDir()}
}

// With returns the same user with more variables.
func (u User) With(env ...string) User {
	u.Env = slices.Concat(u.Env, env)
	return u
}

// Write writes a file in the user's folder, with any folders that its name needs.
func (u User) Write(name, text string) {
	WriteFiles(u, u.Dir, map[string]string{name: text})
}

// WriteFiles writes files by their names under dir, and returns dir.
func WriteFiles(t testing.TB, dir string, files map[string]string) string {
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// Command returns a command that has not started. It is killed at the end of the test, or of its Patience.
func (u User) Command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, u.Program, args...)
	cmd.Dir = u.Dir
	if !u.Bare {
		cmd.Env = append(os.Environ(), "HONE_HOME="+filepath.Join(u.Dir, "home"), "HF_HUB_OFFLINE=1", "HONE_SERVER=", "HONE_TOKEN="+Token, "HONE_READ_TOKEN="+ReadToken)
	}
	cmd.Env = append(cmd.Env, u.Env...)
	return cmd
}

// Hone runs a command, and requires its exit code.
func (u User) Hone(code int, args ...string) (stdout, stderr string) {
	u.Helper()
	var out, errs strings.Builder
	cmd := u.Command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	err := cmd.Run()
	require.Equal(u, code, cmd.ProcessState.ExitCode(), "hone %q: %v\n%s%s", args, err, &out, &errs)
	return out.String(), errs.String()
}

// Ask runs a command with --json, and decodes all of its stdout.
func Ask[T any](u User, code int, args ...string) T {
	u.Helper()
	stdout, _ := u.Hone(code, append(args, "--json")...)
	return Decode[T](u, stdout)
}

// Decode requires that text is the JSON of a T.
func Decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}
