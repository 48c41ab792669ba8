package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

func TestChatReadsMessagesAsEditorsSaveThem(t *testing.T) {
	read := func(text string, piped bool) (lines []string, err error) {
		u := honetest.Self(t)
		u.Write("messages", text)
		in, err := os.Open(filepath.Join(u.Dir, "messages"))
		require.NoError(t, err)
		if piped {
			require.NoError(t, in.Close())
			var out *os.File
			in, out, err = os.Pipe()
			require.NoError(t, err)
			_, err = out.WriteString(text)
			require.NoError(t, errors.Join(err, out.Close()))
		}
		defer func() { _ = in.Close() }()
		for next := lineReader(in); ; {
			line, err := next()
			if err != nil {
				return lines, err
			}
			lines = append(lines, line)
		}
	}
	const marked, wide = "\ufeffa\r\nb", "\xff\xfea\x00\r\x00\n\x00b\x00"
	for _, c := range []struct {
		text  string
		piped bool
	}{{marked, false}, {marked, true}, {wide, false}} {
		lines, err := read(c.text, c.piped)
		require.Equal(t, io.EOF, err)
		require.Equal(t, []string{"a", "b"}, lines, "%+v", c)
	}
	_, err := read(wide, true)
	require.ErrorContains(t, err, "standard input:1: the text is not valid UTF-8")
	_, err = read("a\ncaf\xe9", false)
	require.ErrorContains(t, err, "standard input:2: the text is not valid UTF-8")
}
