package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"hone/internal/infer"
)

// An episode of the playground stays in one process from its first turn to its last. To start it anew for each would repeat its tool calls.

const (
	mostEpisodes = 16
	// episodePatience is how long an episode waits for its next turn, since a page that is closed says nothing.
	episodePatience = 30 * time.Minute
)

type episode struct {
	id    string
	in    *json.Encoder
	out   *json.Decoder
	end   context.CancelFunc
	timer *time.Timer // while it waits
}

// episodes holds those that wait for a turn. A turn takes its episode out, so a request that is sent twice cannot be played twice.
type episodes struct {
	mu      sync.Mutex
	waiting []*episode // longest first
}

func (all *episodes) put(e *episode) {
	all.mu.Lock()
	defer all.mu.Unlock()
	e.timer = time.AfterFunc(episodePatience, e.end)
	if all.waiting = append(all.waiting, e); len(all.waiting) > mostEpisodes {
		all.waiting[0].end()
		all.waiting = all.waiting[1:]
	}
}

func (all *episodes) take(id string) *episode {
	all.mu.Lock()
	defer all.mu.Unlock()
	for i, e := range all.waiting {
		if e.id == id {
			all.waiting = append(all.waiting[:i], all.waiting[i+1:]...)
			e.timer.Stop()
			return e
		}
	}
	return nil
}

// startEpisode starts the process, which lasts no longer than ctx.
func (s *server) startEpisode(ctx context.Context, run string) (*episode, error) {
	stdin, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	out, stdout := io.Pipe()
	ctx, end := context.WithCancel(ctx)
	e := &episode{id: rand.Text(), in: json.NewEncoder(in), out: json.NewDecoder(out), end: end}
	context.AfterFunc(ctx, func() { _, _, _ = in.Close(), out.Close(), s.episodes.take(e.id) })
	go func() {
		stdout.CloseWithError(s.command(ctx, input{stdin: stdin, stdout: stdout}, nil, "runs", "playground", "episode", run))
		_ = stdin.Close()
	}()
	return e, nil
}

// A turn starts an episode with a script or, if it names one, gives that the script's one reply. With no reply it ends it.
type turn struct {
	infer.Script
	Episode string `json:"episode,omitempty"`
}

// A turnResult names its episode, unless that has ended.
type turnResult struct {
	infer.Continuation
	Episode string `json:"episode,omitempty"`
}

func (s *server) playTurn(ctx, serving context.Context, run string, t turn) (result turnResult, err error) {
	e, message := s.episodes.take(t.Episode), any(t.Script)
	switch {
	case t.Episode == "":
		if e, err = s.startEpisode(serving, run); err != nil {
			return result, err
		}
	case e == nil:
		return result, huma.NewError(http.StatusGone, "the episode has ended, since it waited too long or the server was restarted; ask again")
	case len(t.Replies) == 0:
		e.end()
		return result, nil
	default:
		message = t.Replies[0]
	}
	defer context.AfterFunc(ctx, e.end)()
	_ = e.in.Encode(message) // if the process has ended, reading says why
	if err = e.out.Decode(&result.Continuation); err != nil {
		e.end()
		return result, cmp.Or(ctx.Err(), err)
	} else if result.Ended != nil || t.Episode == "" && len(t.Replies) == 0 { // the latter asks only for the opening
		e.end()
		return result, nil
	}
	result.Episode = e.id
	s.episodes.put(e)
	return result, nil
}
