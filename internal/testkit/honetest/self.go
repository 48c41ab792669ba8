package honetest

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// AsHone is set in every process that a test starts.
// AsHone is the variable that turns a test's binary into hone, unless it is empty.
const AsHone = "HONE_TEST_AS_BINARY"

// Main is the TestMain of tests that use Self. In the processes that they start, it runs hone in their place.
func Main(m *testing.M, hone func(args []string) int) {
	if os.Getenv(AsHone) != "" {
		os.Exit(hone(os.Args[1:]))
	}
	if err := os.Setenv(AsHone, "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// Self returns a user whose hone is the test's own binary, which therefore shares its -race and its place in go test's cache.
func Self(t *testing.T) User {
	self, err := os.Executable()
	require.NoError(t, err)
	return NewUser(t, self)
}
