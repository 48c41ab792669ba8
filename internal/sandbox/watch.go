package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// The kernel's limits hold for each process and each file. The totals are measured this often.
const watchInterval = 100 * time.Millisecond

// watch returns the first limit that the processes under pid exceed, or "" once done is closed.
func (w *Workspace) watch(pid int, c Command, done <-chan struct{}) string {
	deadline, tick := time.After(c.Timeout), time.Tick(watchInterval)
	for {
		select {
		case <-done:
			return ""
		case <-deadline:
			return "time"
		case <-tick:
		}
		if memoryUnder(pid) > c.Memory {
			return "memory"
		}
		if w.exceeds(c.Disk) {
			return "disk"
		}
	}
}

// memoryUnder returns the bytes that a process and its descendants hold, apart from mapped files.
func memoryUnder(pid int) (total int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		if f := strings.Fields(line); len(f) == 3 && (f[0] == "RssAnon:" || f[0] == "RssShmem:") {
			kB, _ := strconv.ParseInt(f[1], 10, 64)
			total += kB << 10
		}
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(children)) {
			if child, err := strconv.Atoi(field); err == nil {
				total += memoryUnder(child)
			}
		}
	}
	return total
}

// exceeds reports whether the workspace holds more than limit bytes. Even an empty file counts as a block.
func (w *Workspace) exceeds(limit int64) bool {
	const block = 4096
	_ = filepath.WalkDir(w.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // The command is changing these files.
		}
		if info, err := entry.Info(); err == nil {
			limit -= max(info.Size(), block)
		}
		if limit < 0 {
			return fs.SkipAll
		}
		return nil
	})
	return limit < 0
}
