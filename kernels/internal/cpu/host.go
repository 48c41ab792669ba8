package cpu

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
)

// cgroupFiles names, for one version of control groups, where memory is accounted.
type cgroupFiles struct{ mount, limit, usage, activeCache, inactiveCache string }

// cgroups is keyed by the controller's name in /proc/self/cgroup, which version 2 leaves empty.
var cgroups = map[string]cgroupFiles{
	"":       {"sys/fs/cgroup", "memory.max", "memory.current", "active_file", "inactive_file"},
	"memory": {"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
}

// availableMemory returns the least of what the machine and each enclosing
// control group have left. Cached files count as free, since they can be dropped.
func availableMemory(root fs.FS) (int, error) {
	kib, ok := readNumber(root, "proc/meminfo", "MemAvailable:")
	if !ok {
		return 0, errors.New("cpu: cannot read MemAvailable in /proc/meminfo; is /proc mounted?")
	}
	available := kib << 10
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // without it there are no limits to honour
	for line := range strings.Lines(string(groups)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		for controller := range strings.SplitSeq(controllers, ",") {
			if files, ok := cgroups[controller]; ok {
				available = files.bound(root, path.Join("/", group), available)
			}
		}
	}
	return max(available, 0), nil
}

func (f cgroupFiles) bound(root fs.FS, group string, available int) int {
	read := func(file, key string) (int, bool) { return readNumber(root, path.Join(f.mount, group, file), key) }
	if limit, ok := read(f.limit, ""); ok {
		used, _ := read(f.usage, "")
		active, _ := read("memory.stat", f.activeCache+" ")
		inactive, _ := read("memory.stat", f.inactiveCache+" ")
		available = min(available, limit-max(used-active-inactive, 0))
	}
	if group == "/" {
		return available
	}
	return f.bound(root, path.Dir(group), available)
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
