package ranks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"hone/internal/atomicfile"
	"hone/internal/usage"
)

const (
	idFile    = "nccl.id"
	causeFile = "cause"

	// A rank rewrites its entry at each beat. One that lets silentBeats pass after a failure is named as lost.
	beat        = 500 * time.Millisecond
	silentBeats = 4
	lookPause   = beat / 5
)

var attemptPattern = regexp.MustCompile(`^\w[\w.-]{0,99}$`)

// roll is an attempt's folder, which all the ranks can reach. It brings them NCCL's id, and it says
// what NCCL cannot: which rank is lost, or why one failed when it had no link. No run's progress depends on it.
type roll struct {
	dir          string
	index, count int
	stopBeating  func()
}

// entry is a rank's file.
type entry struct {
	Host  string `json:"host"`
	Beats int    `json:"beats"`
	Left  bool   `json:"left"`
}

func openRoll(root, attempt string, index, count int) (*roll, error) {
	if index < 0 || index >= count || !attemptPattern.MatchString(attempt) {
		return nil, usage.Errorf("there can be no rank %d of %d in the attempt %q; ranks count from 0, and an attempt is named by letters, digits, dots and dashes", index, count, attempt)
	}
	r := &roll{dir: filepath.Join(root, attempt), index: index, count: count}
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(r.entryPath(index), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil, usage.Errorf("the attempt %q has had a rank %d before; give each start of the run a new attempt, and each process its own rank", attempt, index)
	} else if err != nil {
		return nil, err
	}
	if earlier, _ := os.ReadDir(root); index == 0 {
		for _, e := range earlier {
			if e.Name() != attempt {
				_ = os.RemoveAll(filepath.Join(root, e.Name())) // nothing reads it again
			}
		}
	}
	r.startBeating()
	return r, file.Close()
}

func (r *roll) entryPath(rank int) string { return filepath.Join(r.dir, strconv.Itoa(rank)) }

// startBeating rewrites the file in place, since a network file system shows that to other hosts at their next open.
func (r *roll) startBeating() {
	var e entry
	e.Host, _ = os.Hostname() // it only helps a message
	write := func() {
		e.Beats++
		text, _ := json.Marshal(e)
		_ = os.WriteFile(r.entryPath(r.index), text, 0o600) // at worst, a message names the wrong rank
	}
	write()
	stopped := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		for !e.Left {
			select {
			case <-stopped:
				e.Left = true
			case <-time.After(beat):
			}
			write()
		}
	})
	r.stopBeating = func() {
		close(stopped)
		beating.Wait()
	}
}

// read returns the zero entry for one that is missing, or is being written.
func (r *roll) read(rank int) (e entry) {
	text, _ := os.ReadFile(r.entryPath(rank))
	_ = json.Unmarshal(text, &e)
	return e
}

// Name describes a rank for people.
func (r *roll) Name(rank int) string {
	if host := r.read(rank).Host; host != "" {
		return fmt.Sprintf("rank %d on %s", rank, host)
	}
	return fmt.Sprint("rank ", rank)
}

// fresh reads a file that another host may just have made. Listing the folder drops a cached "no such file".
func (r *roll) fresh(name string) []byte {
	_, _ = os.ReadDir(r.dir)
	text, _ := os.ReadFile(filepath.Join(r.dir, name))
	return text
}

// meet is that of kernels.Device.Join.
func (r *roll) meet(ctx context.Context, id []byte) ([]byte, error) {
	if id != nil {
		return id, atomicfile.WriteFile(filepath.Join(r.dir, idFile), id)
	}
	for {
		if id := r.fresh(idFile); len(id) > 0 {
			return id, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for rank 0 to write %s: %w", filepath.Join(r.dir, idFile), context.Cause(ctx))
		case <-time.After(lookPause):
		}
	}
}

// Blame records this rank's own failure for those that its link may not reach, unless another's came first.
func (r *roll) Blame(cause error) {
	if file, err := os.OpenFile(filepath.Join(r.dir, causeFile), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
		_, _ = fmt.Fprintf(file, "%s: %v", r.Name(r.index), cause) // without it, the rank counts as lost
		_ = file.Close()
	}
}

func (r *roll) blamed() error {
	if text := r.fresh(causeFile); len(text) > 0 {
		return errors.New(string(text))
	}
	return nil
}

// untilBlame returns a context that ends when any rank calls Blame.
func (r *roll) untilBlame(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for ctx.Err() == nil && r.blamed() == nil {
			time.Sleep(lookPause)
		}
	}()
	return ctx, cancel
}

func (r *roll) explainJoin(err error) error {
	if usage.Is(err) {
		return err
	}
	var absent []string
	for rank := range r.count {
		if _, err := os.Stat(r.entryPath(rank)); err != nil {
			absent = append(absent, strconv.Itoa(rank))
		}
	}
	if len(absent) == 0 {
		return r.explainLoss(err)
	}
	return cmp.Or(r.blamed(), fmt.Errorf("no sign of rank %s of %d in %s, which every machine must share: %w", strings.Join(absent, ", "), r.count, r.dir, err))
}

// explainLoss returns a rank's own failure, or else adds to err the ranks that have fallen silent.
func (r *roll) explainLoss(err error) error {
	silent, first := []int{}, make([]entry, r.count)
	for rank := range r.count {
		if first[rank] = r.read(rank); rank != r.index {
			silent = append(silent, rank)
		}
	}
	for deadline := time.Now().Add(silentBeats * beat); len(silent) > 0 && r.blamed() == nil && time.Now().Before(deadline); {
		time.Sleep(lookPause)
		silent = slices.DeleteFunc(silent, func(rank int) bool {
			now := r.read(rank)
			return now.Left || now.Beats > first[rank].Beats
		})
	}
	if len(silent) == 0 {
		return cmp.Or(r.blamed(), fmt.Errorf("the link between the ranks failed: %w", err))
	}
	names := make([]string, len(silent))
	for i, rank := range silent {
		names[i] = r.Name(rank)
	}
	return cmp.Or(r.blamed(), fmt.Errorf("lost %s, which was killed or cut off; the run can be resumed: %w", strings.Join(names, " and "), err))
}

func (r *roll) close(remove bool) {
	if r.stopBeating(); remove {
		_ = os.RemoveAll(r.dir) // or else the next attempt does
	}
}
