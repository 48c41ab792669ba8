package cuda

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"hone/internal/atomicfile"
)

// timings is the cache of what Tune has measured with one GPU, driver and build of the kernels. It
// makes runs on a machine choose alike. Losing it costs only time, so none of its errors is reported.
type timings struct {
	Machine     string                   `json:"machine"`
	Nanoseconds map[string]time.Duration `json:"nanoseconds"`

	path    string // empty without a cache folder
	changed bool
}

func (b *backend) openTimings() *timings {
	t := &timings{Machine: b.machine(), Nanoseconds: map[string]time.Duration{}}
	dir, err := os.UserCacheDir()
	if err != nil {
		return t
	}
	sum := sha256.Sum256([]byte(t.Machine))
	t.path = filepath.Join(dir, "hone", fmt.Sprintf("timings-%x.json", sum[:8]))
	var stored timings
	data, _ := os.ReadFile(t.path)
	if json.Unmarshal(data, &stored) == nil && stored.Machine == t.Machine && stored.Nanoseconds != nil {
		t.Nanoseconds = stored.Nanoseconds
	}
	return t
}

func (b *backend) machine() string {
	build := sha256.New()
	modules, _ := embeddedModules() // start reports that
	for _, module := range modules {
		_, _ = build.Write([]byte(module.Text)) // a hash never fails
	}
	release, _ := os.ReadFile(filepath.Join(systemRoot, "sys/module/nvidia/version")) // some containers hide it
	return fmt.Sprintf("%s, %d multiprocessors, driver %q for CUDA %s, kernels %x",
		b.device.Name, b.device.Multiprocessors, strings.TrimSpace(string(release)), versionText(b.cudaVersion), build.Sum(nil)[:8])
}

func (t *timings) set(key string, took time.Duration) { t.Nanoseconds[key], t.changed = took, true }

func (t *timings) save() {
	if !t.changed || t.path == "" || os.MkdirAll(filepath.Dir(t.path), 0o755) != nil {
		return
	}
	if data, err := json.MarshalIndent(t, "", "  "); err == nil {
		_ = atomicfile.WriteFile(t.path, data)
	}
}
