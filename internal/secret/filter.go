package secret

import (
	"bufio"
	"encoding/gob"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// A filter is this same binary under another name, which init turns aside before main.
const filterName = "hone-log"

// Filter returns a pipe whose text goes to log without its secrets, as they are known now. A process of its own
// does that, and ends when the pipe closes, so the last words of a writer that crashes still arrive.
func Filter(log *os.File) (*os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	from, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: self, Args: []string{filterName}, Stdin: from, Stdout: log, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
	if err = errors.Join(cmd.Start(), from.Close()); err == nil {
		err = errors.Join(gob.NewEncoder(pipe).Encode(current()), cmd.Process.Release())
	}
	if err != nil {
		return nil, errors.Join(err, pipe.Close())
	}
	return pipe, nil
}

func init() {
	if len(os.Args) != 1 || os.Args[0] != filterName {
		return
	}
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP) // a writer that is being stopped has more to say
	in, k := bufio.NewReader(os.Stdin), known{}
	if gob.NewDecoder(in).Decode(&k) != nil {
		os.Exit(1)
	}
	_, _ = Copy(lossy{os.Stdout}, in, k.hide) // there is nobody to tell
	os.Exit(0)
}

// lossy drops what cannot be written, so that the log goes on once a full disk has room again.
type lossy struct{ to *os.File }

func (l lossy) Write(p []byte) (int, error) {
	_, _ = l.to.Write(p)
	return len(p), nil
}
