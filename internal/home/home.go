package runs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// homeFolders are those that hone makes in its home, each for its owner alone.
var homeFolders = []string{"runs", "evals", "rescored", "uploads", "launches", "queues"}

// Home returns the folder that holds hone's state: $HONE_HOME, or else "hone" in the user's data directory.
// If others can enter it, and it holds nothing but hone's, it is closed to them.
func Home() (string, error) {
	home, err := locateHome()
	if err == nil {
		closeHome(home)
	}
	return home, err
}

func locateHome() (string, error) {
	if dir := os.Getenv("HONE_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "hone"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set HONE_HOME to a folder for the runs", err)
	}
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support", "hone"), nil
	}
	return filepath.Join(home, ".local", "share", "hone"), nil
}

// closeHome mends what mkdir or a copy left open. Of a folder with other uses, it closes only hone's parts.
func closeHome(home string) {
	const others = 0o077
	if info, err := os.Stat(home); err != nil || info.Mode()&others == 0 {
		return
	}
	shut := func(dir string) {
		if info, err := os.Stat(dir); err == nil && info.IsDir() && info.Mode()&others != 0 && info.Mode()&fs.ModeSticky == 0 {
			_ = os.Chmod(dir, info.Mode()&^others) // only its owner can
		}
	}
	entries, err := os.ReadDir(home)
	foreign := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !slices.Contains(homeFolders, e.Name()) })
	if err == nil && !foreign {
		shut(home)
	}
	for _, folder := range homeFolders {
		shut(filepath.Join(home, folder))
	}
}

func runsDir() (string, error) {
	home, err := Home()
	return filepath.Join(home, "runs"), err
}
