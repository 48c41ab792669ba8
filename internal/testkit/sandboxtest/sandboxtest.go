// Package sandboxtest is for tests that run code in the sandbox.
package sandboxtest

import (
	"sync"
	"testing"

	"hone/internal/sandbox"
	"hone/internal/testkit/fixture"
)

var check = sync.OnceValue(sandbox.Check)

// Need skips a test where there is no sandbox, or fails it if HONE_REQUIRE_TOOLS is 1.
func Need(t testing.TB) {
	t.Helper()
	if err := check(); err != nil {
		fixture.SkipForTool(t, err)
	}
}
