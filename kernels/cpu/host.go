package cpu

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// enclosing yields the folders of the control group that holds this process, and of each above it.
// Version 1 has a tree for each controller. Version 2 has one tree, under the name "".
func enclosing(root fs.FS, controller string) iter.Seq[string] {
	return func(yield func(string) bool) {
		groups, _ := fs.ReadFile(root, "proc/self/cgroup") // without it there are no limits to honour
		for line := range strings.Lines(string(groups)) {
			_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
			controllers, group, _ := strings.Cut(line, ":")
			if !slices.Contains(strings.Split(controllers, ","), controller) {
				continue
			}
			for group = path.Join("/", group); yield(path.Join("sys/fs/cgroup", controller, group)) && group != "/"; {
				group = path.Dir(group)
			}
			return
		}
	}
}

// memoryFiles name, for each version of control groups, where memory is accounted.
var memoryFiles = []struct{ controller, limit, usage, activeCache, inactiveCache string }{
	{"", "memory.max", "memory.current", "active_file", "inactive_file"},
	{"", "memory.high", "memory.current", "active_file", "inactive_file"}, // above it a process crawls
	{"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
}

// availableMemory returns the least of what the machine and each enclosing
// control group have left. Cached files count as free, since they can be dropped.
func availableMemory(root fs.FS) (int, error) {
	kib, ok := readNumber(root, "proc/meminfo", "MemAvailable:")
	if !ok {
		return 0, errors.New("cpu: cannot read MemAvailable in /proc/meminfo; is /proc mounted?")
	}
	available := kib << 10
	for _, f := range memoryFiles {
		for group := range enclosing(root, f.controller) {
			read := func(file, key string) (int, bool) { return readNumber(root, path.Join(group, file), key) }
			if limit, ok := read(f.limit, ""); ok {
				used, _ := read(f.usage, "")
				active, _ := read("memory.stat", f.activeCache+" ")
				inactive, _ := read("memory.stat", f.inactiveCache+" ")
				available = min(available, limit-max(used-active-inactive, 0))
			}
		}
	}
	return max(available, 0), nil
}

// DefaultThreads is $GOMAXPROCS, or else the cores that the affinity and every quota allow.
// Go itself reads only the innermost quota, and goes no lower than two.
func DefaultThreads() int {
	if os.Getenv("GOMAXPROCS") != "" {
		return runtime.GOMAXPROCS(0)
	}
	return withinQuotas(os.DirFS("/"), runtime.GOMAXPROCS(0))
}

func withinQuotas(root fs.FS, threads int) int {
	bound := func(text string) {
		var quota, period int // "max" and -1 mean no limit
		if _, err := fmt.Sscan(text, &quota, &period); err == nil && quota > 0 && period > 0 {
			threads = min(threads, (quota+period-1)/period)
		}
	}
	for group := range enclosing(root, "") {
		bound(readValue(root, group+"/cpu.max", ""))
	}
	for group := range enclosing(root, "cpu") {
		bound(readValue(root, group+"/cpu.cfs_quota_us", "") + " " + readValue(root, group+"/cpu.cfs_period_us", ""))
	}
	return threads
}

// readValue returns the rest of the first line that starts with key, or "".
func readValue(root fs.FS, file, key string) string {
	text, _ := fs.ReadFile(root, file) // a missing file has no such line
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(rest, " \t\n:")
		}
	}
	return ""
}

func readNumber(root fs.FS, file, key string) (int, bool) {
	n, err := strconv.Atoi(strings.TrimSuffix(readValue(root, file, key), " kB"))
	return n, err == nil
}

func processorName() string {
	if name := readValue(os.DirFS("/"), "proc/cpuinfo", "model name"); name != "" {
		return name
	}
	return runtime.GOARCH
}
