package tether

import (
	"bufio"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNothingOutlivesTheProgram(t *testing.T) {
	const daemon = `trap "" TERM; (setsid sh -c 'echo up; exec sleep 600' &); read line; `
	for script, code := range map[string]int{daemon + "exit 3": 3, daemon + "sleep 600": 128 + int(syscall.SIGKILL)} {
		// Every descendant inherits the pipe, so it closes only when all have ended.
		reader, writer, err := os.Pipe()
		require.NoError(t, err)
		cmd := Command("sh", "-c", script)
		cmd.Stdout = writer
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		require.NoError(t, writer.Close())
		require.NoError(t, reader.SetReadDeadline(time.Now().Add(time.Minute)))
		_, err = bufio.NewReader(reader).ReadString('\n')
		require.NoError(t, err)

		require.NoError(t, stdin.Close())
		if code != 3 {
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		}
		_, err = io.ReadAll(reader)
		require.NoError(t, err)
		require.Error(t, cmd.Wait())
		require.Equal(t, code, cmd.ProcessState.ExitCode())
	}
}

func TestAMissingProgramIsNamed(t *testing.T) {
	require.ErrorContains(t, Command("no-such-program").Run(), "no-such-program")
	out, err := Command("./no-such-file").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "no-such-file")
}
