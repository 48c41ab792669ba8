package runs

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"hone/internal/usage"
)

// On a shared file system, a run's lock may not reach another machine, nor does the memory that run.db's readers share,
// and another cluster's Slurm does not know the run's job. So a worker also keeps writing where it is into the lock's file.

const (
	presenceInterval = 5 * time.Second
	presenceLife     = 30 * time.Second
)

type presence struct {
	Host, Boot string
	Seen       time.Time // not the file's own time, which a copy renews
}

func here() presence {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // only Linux has it
	return presence{host, strings.TrimSpace(string(boot)), time.Now()}
}

// announce writes the worker's presence until withdraw is called. It drops failures: on one machine the lock is enough.
func (r *Run) announce() (withdraw func()) {
	file, err := os.OpenFile(r.path(lockFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return func() {}
	}
	write := func() {
		text, _ := json.Marshal(here())
		_, _ = file.WriteAt(fmt.Appendf(nil, "%-511s\n", text), 0) // in place and of one length, so that the file is never empty
		_ = file.Sync()                                            // or else NFS would keep it here
	}
	write()
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(presenceInterval):
				write()
			}
		}
	}()
	return sync.OnceFunc(func() {
		done <- struct{}{}
		_, _ = file.Truncate(0), file.Close()
	})
}

// checkNotElsewhere refuses a run that has a live worker on another machine. Containers of one machine share its
// boot, and a machine that has restarted keeps its name, so both must differ.
func (r *Run) checkNotElsewhere() error {
	var p presence
	text, _ := os.ReadFile(r.path(lockFile))
	if json.Unmarshal(text, &p) != nil || time.Since(p.Seen).Abs() > presenceLife {
		return nil
	}
	if self := here(); p.Host == self.Host || p.Boot == self.Boot {
		return nil
	}
	return usage.Errorf("run %s has a worker on %s, and is not safe to use from this machine; use it there or through `hone serve`, "+
		"or wait %v if that worker was killed", r.ID(), p.Host, presenceLife)
}
