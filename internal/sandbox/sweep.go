package sandbox

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const workspacePrefix = "hone-workspace-"

// hold locks a workspace's folder until the file is closed, or its process ends.
func hold(dir string) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = folder.Close()
		return nil, err
	}
	return folder, nil
}

// sweep removes the workspaces that this user's killed processes left. It spares a new one, which may be about to be held.
func sweep() {
	entries, _ := os.ReadDir(os.TempDir()) // whatever stays is tried again by the next process
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), workspacePrefix) {
			continue
		}
		info, err := entry.Info()
		if err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Geteuid() && (!isRoot() || owner != nobody) {
			continue
		}
		dir := filepath.Join(os.TempDir(), entry.Name())
		if held, err := hold(dir); err == nil {
			_, _ = remove(dir), held.Close()
		}
	}
}
