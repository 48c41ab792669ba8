// Package queue hands a machine's devices to one run at a time.
//
// A machine's queue is a folder of numbered tickets, each locked by its process. No process runs the queue, so the
// end of none can harm it. A ticket gives way to all that earlier ones hold or may yet take, and to nothing else.
// So none is overtaken, none waits in a circle, and each can decide for itself without a lock.
package queue

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"hone/internal/disk"
	"hone/internal/home"
)

const pollInterval = 200 * time.Millisecond

// Device is one as this process names it. ID is the same in all processes.
type Device struct{ Name, ID string }

// Claim is what a ticket says of its holder. Run is empty while a launch is being checked.
type Claim struct {
	Run string `json:"run"`
	// Devices has the IDs of those that it holds, if Granted, and until then of those that it may take.
	Devices []string `json:"devices"`
	Granted bool     `json:"granted"`
	// Bytes is the memory that it has planned on each.
	Bytes int `json:"bytes"`
}

// covers counts a claim that could not be read as one for every device.
func (c Claim) covers(d Device) bool { return c.Devices == nil || slices.Contains(c.Devices, d.ID) }

// Ticket is a place in the queue. Leave must end it.
type Ticket struct {
	dir     string
	number  int
	lock    *flock.Flock
	devices []Device
	anyOne  bool
	claim   Claim
}

// queueDir is named by the running kernel, which containers share and the hosts of a network file system do not.
func queueDir() (string, error) {
	root, err := home.Dir()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // only Linux has it
	return filepath.Join(root, "queues", cmp.Or(strings.TrimSpace(string(boot)), "local")), err
}

// Enqueue takes the last place in the queue: for all of the devices, or with anyOne for the first that is free.
func Enqueue(devices []Device, anyOne bool) (*Ticket, error) {
	dir, err := queueDir()
	if err != nil {
		return nil, err
	}
	t := &Ticket{dir: dir, devices: slices.Compact(slices.Clone(devices)), anyOne: anyOne}
	t.claim = Claim{Devices: idsOf(t.devices)}
	if err := t.take(); disk.IsFull(err) {
		return nil, disk.Full(dir)
	} else if err != nil {
		return nil, fmt.Errorf("cannot queue for %s: %w; set HONE_HOME to a folder that you can write to, and that has file locks", t.wish(), err)
	}
	return t, nil
}

func idsOf(devices []Device) (ids []string) {
	for _, d := range devices {
		ids = append(ids, d.ID)
	}
	return ids
}

func (t *Ticket) wish() string {
	var names []string
	for _, d := range t.devices {
		names = append(names, d.Name)
	}
	if t.anyOne {
		return strings.Join(names, " or ")
	}
	return strings.Join(names, " and ")
}

func (t *Ticket) take() error {
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return err
	}
	counter := flock.New(filepath.Join(t.dir, "counter.lock"))
	if err := counter.Lock(); err != nil {
		return err
	}
	defer release(counter)
	numbers, err := ticketsIn(t.dir)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		t.number = number + 1
		if _, live := readTicket(t.dir, number); !live {
			_ = os.Remove(ticketPath(t.dir, number)) // it only takes up space
		}
	}
	t.lock = flock.New(ticketPath(t.dir, t.number))
	if err = t.lock.Lock(); err == nil {
		err = t.write()
	}
	if err != nil {
		t.Leave()
	}
	return err
}

// ticketsIn returns the numbers of the tickets in dir, in order.
func ticketsIn(dir string) (numbers []int, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// release drops the error of closing a file that holds no data.
func release(lock *flock.Flock) { _ = lock.Close() }

func ticketPath(dir string, number int) string { return filepath.Join(dir, strconv.Itoa(number)) }

// write adds the claim as a line, so that a reader always finds a whole one. The lock is on this very file.
func (t *Ticket) write() error {
	file, err := os.OpenFile(t.lock.Path(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(t.claim), file.Close())
}

// readTicket counts a ticket as live unless it is known not to be.
func readTicket(dir string, number int) (c Claim, live bool) {
	probe := flock.New(ticketPath(dir, number), flock.SetFlag(os.O_RDONLY))
	defer release(probe)
	if free, err := probe.TryRLock(); free || errors.Is(err, fs.ErrNotExist) {
		return c, false
	}
	text, err := os.ReadFile(probe.Path())
	for line := range bytes.Lines(text) {
		if next := (Claim{}); json.Unmarshal(line, &next) == nil {
			c = next
		}
	}
	return c, !errors.Is(err, fs.ErrNotExist)
}

// claims returns the live tickets in dir, in order, up to the one numbered end, or all if that is -1.
func claims(dir string, end int) (live []Claim, err error) {
	numbers, err := ticketsIn(dir)
	for _, number := range numbers {
		if number == end {
			break
		}
		if c, ok := readTicket(dir, number); ok {
			live = append(live, c)
		}
	}
	return live, err
}

// Demand is who has or wants one device.
type Demand struct {
	// Holder is empty if the device is idle.
	Holder Claim
	// Waiting counts the runs that may yet take it.
	Waiting int
}

// Demands returns that for each device that a run holds or waits for, by ID.
func Demands() (map[string]Demand, error) {
	dir, err := queueDir()
	if err != nil {
		return nil, err
	}
	live, err := claims(dir, -1)
	demands := map[string]Demand{}
	for _, c := range live {
		for _, id := range c.Devices {
			q := demands[id]
			if c.Granted {
				q.Holder = c
			} else {
				q.Waiting++
			}
			demands[id] = q
		}
	}
	return demands, err
}

// Holds reports whether a process holds or awaits a device for the run.
func Holds(run string) bool {
	dir, err := queueDir()
	if err != nil {
		return false
	}
	live, _ := claims(dir, -1) // a queue that cannot be read holds nothing up
	return slices.ContainsFunc(live, func(c Claim) bool { return c.Run == run })
}

// Announce tells others who holds the ticket. It drops a failure, which costs them only that.
func (t *Ticket) Announce(run string, bytes int) {
	t.claim.Run, t.claim.Bytes = run, bytes
	_ = t.write()
}

// Devices returns those that the ticket holds, once Obstacle has found none.
func (t *Ticket) Devices() []Device { return t.devices }

// Obstacle says what the ticket waits for, or takes its devices and returns "".
func (t *Ticket) Obstacle() (string, error) {
	if t.claim.Granted {
		return "", nil
	}
	ahead, err := claims(t.dir, t.number)
	if err != nil {
		return "", err
	}
	ahead = slices.DeleteFunc(ahead, func(c Claim) bool { return !slices.ContainsFunc(t.devices, c.covers) })
	free := slices.DeleteFunc(slices.Clone(t.devices), func(d Device) bool {
		return slices.ContainsFunc(ahead, func(c Claim) bool { return c.covers(d) })
	})
	switch {
	case t.anyOne && len(free) > 0:
		return "", t.grant(free[:1])
	case len(ahead) == 0:
		return "", t.grant(free)
	}
	var holders []string
	for _, c := range ahead {
		if c.Granted {
			holders = append(holders, cmp.Or(c.Run, "(starting)"))
		}
	}
	why := "which is kept for run " + cmp.Or(ahead[0].Run, "(starting)")
	if len(holders) == 1 {
		why = "which run " + holders[0] + " holds"
	} else if len(holders) > 1 {
		why = "which runs " + strings.Join(holders, ", ") + " hold"
	}
	return fmt.Sprintf("for %s, %s; number %d in the queue", t.wish(), why, len(ahead)-len(holders)+1), nil
}

func (t *Ticket) grant(devices []Device) error {
	t.devices, t.claim.Devices, t.claim.Granted = devices, idsOf(devices), true
	if err := t.write(); err != nil {
		return fmt.Errorf("cannot take %s: %w", t.wish(), err)
	}
	for _, d := range devices {
		awaitBorrowers(d.ID)
	}
	return nil
}

// Wait returns once the devices are the ticket's own. It calls tell with each new Obstacle.
func (t *Ticket) Wait(ctx context.Context, tell func(obstacle string)) error {
	for told := ""; ; {
		obstacle, err := t.Obstacle()
		if obstacle == "" {
			return cmp.Or(err, ctx.Err())
		}
		if obstacle != told {
			told = obstacle
			tell(obstacle)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// Leave gives up the place, or the devices.
func (t *Ticket) Leave() {
	_ = os.Remove(t.lock.Path()) // the next Enqueue would
	release(t.lock)
}
