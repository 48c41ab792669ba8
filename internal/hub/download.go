package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/sethvargo/go-retry"

	"hone/internal/disk"
)

const maxAttempts = 4

// firstWait is the pause after a failed attempt. It doubles with each one in a row.
var firstWait = 500 * time.Millisecond

// tryLock is replaced by tests, which have no file system that lacks locks.
var tryLock = (*flock.Flock).TryLock

// retry repeats an attempt until it works, fails for good, or keeps failing without getting further.
func (r *repo) retry(ctx context.Context, attempt func() (advanced bool, err error)) error {
	var failures uint64 // in a row
	var last transient
	own := retry.WithMaxRetries(maxAttempts-1, retry.NewExponential(firstWait))
	pauses := func(uint64) (time.Duration, bool) {
		pause, stop := own(failures)
		if failures++; last.wait > 0 && !stop {
			r.say("%v; waiting %v as the hub asks", last, last.wait)
		}
		return max(pause, last.wait), stop
	}
	return retry.Do(ctx, pauses, func(context.Context) error {
		advanced, err := attempt()
		if advanced {
			failures = 0
		}
		if errors.As(err, &last) && !r.impatient {
			return retry.RetryableError(err)
		}
		return err
	})
}

// fetchBlob puts a file's verified content in the cache. It goes on from where an earlier try stopped.
func (r *repo) fetchBlob(ctx context.Context, file remoteFile) (err error) {
	blob, lock := r.cache.blob(file.hash), flock.New(r.cache.lock(file.hash), flock.SetPermissions(0o666))
	for _, path := range []string{blob, lock.Path()} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return fmt.Errorf("%w; set HF_HOME to a folder that you can write to", err)
		}
	}
	locked, err := tryLock(lock)
	if err == nil && !locked {
		r.say("Waiting for another download of %s", file.name)
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	partial := blob + ".incomplete"
	if disk.LacksLocks(err) {
		// With no lock to take turns by, each download has a file of its own, which no other can continue.
		partial = blob + "." + rand.Text() + ".incomplete"
		defer func() { _ = os.Remove(partial) }() // it is gone if the download worked
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if info, err := os.Stat(blob); err == nil && info.Size() == file.size {
		return nil
	}

	resumed := exists(partial)
	err = r.download(ctx, file, partial)
	if resumed && errors.Is(err, errCorrupt) {
		err = r.download(ctx, file, partial) // the damage may have been in the old part
	}
	if err != nil {
		return err
	}
	return os.Rename(partial, blob)
}

var errCorrupt = errors.New("the download does not match its checksum and was discarded; try again, and check any proxy or mirror")

// download completes the file at path, and removes it if it turns out corrupt.
func (r *repo) download(ctx context.Context, file remoteFile, path string) error {
	out, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	meter := r.newMeter(file)
	var furthest int64
	err = r.retry(ctx, func() (bool, error) {
		reached, err := r.client.resume(ctx, file, out, meter)
		advanced := reached > furthest
		furthest = max(furthest, reached)
		return advanced, err
	})
	meter.close()
	if err == nil {
		err = cmp.Or(verify(out, file), out.Sync())
	}
	err = errors.Join(err, out.Close())
	if errors.Is(err, errCorrupt) {
		return errors.Join(err, os.Remove(path))
	}
	return err
}

// resume appends to out what it lacks of file, and returns the size that it reached.
func (c *client) resume(ctx context.Context, file remoteFile, out *os.File, meter meter) (size int64, err error) {
	if size, err = out.Seek(0, io.SeekEnd); err != nil || size >= file.size {
		return size, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.stallTimeout, func() {
		cancel(fmt.Errorf("no data for %v (HF_HUB_DOWNLOAD_TIMEOUT)", c.stallTimeout))
	})
	defer stall.Stop()
	response, err := c.request(ctx, http.MethodGet, file, size)
	if err != nil {
		return size, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusPartialContent {
		size = 0 // the server ignored the range, and its bytes overwrite ours
	} else if got := response.Header.Get("Content-Range"); !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", size)) {
		return size, fmt.Errorf("asked for the bytes from %d, but got %q", size, got)
	}

	meter.start(size)
	buffer := make([]byte, 1<<18)
	for size < file.size {
		n, readErr := response.Body.Read(buffer[:min(int64(len(buffer)), file.size-size)])
		if _, err := out.WriteAt(buffer[:n], size); err != nil {
			return size, err
		}
		size += int64(n)
		stall.Reset(c.stallTimeout)
		meter.set(size)
		if readErr != nil && size < file.size {
			return size, transient{error: fmt.Errorf("the download broke off (%w); run again to resume it", cmp.Or(context.Cause(ctx), readErr))}
		}
	}
	return size, nil
}

func verify(content io.ReadSeeker, file remoteFile) error {
	digest := sha256.New()
	if len(file.hash) == 2*sha1.Size {
		digest = sha1.New()
		digest.Write(fmt.Appendf(nil, "blob %d\x00", file.size))
	}
	if _, err := content.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.Copy(digest, content); err != nil {
		return err
	}
	if hex.EncodeToString(digest.Sum(nil)) != file.hash {
		return errCorrupt
	}
	return nil
}
