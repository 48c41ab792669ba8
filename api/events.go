package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"hone/internal/runs"
	"hone/internal/secret"
)

const (
	eventPoll     = 250 * time.Millisecond
	eventBatch    = 500
	keepAlive     = 15 * time.Second // under the idle limit of proxies
	writePatience = time.Minute
)

type eventsQuery struct {
	RunPath
	After       int64           `query:"after" minimum:"-1" doc:"The id of the event before the first to send, or -1 for only new ones"`
	LastEventID optional[int64] `header:"Last-Event-ID" doc:"Takes the place of after"`
}

func (s *server) eventRoutes() {
	op := operation(http.MethodGet, "/v1/runs/{id}/events", "follow-run", "Follow a run by server-sent events")
	op.Description = "The events scalars, log and rewind hold an Event, and have ids. " +
		"The event status holds the run, whenever that changes. The stream ends after the status of a run that has ended."
	schemas := s.api.OpenAPI().Components.Schemas
	data := &huma.Schema{OneOf: []*huma.Schema{schemas.Schema(reflect.TypeFor[runs.Event](), true, ""), schemas.Schema(reflect.TypeFor[runs.Summary](), true, "")}}
	op.Responses = map[string]*huma.Response{"200": {Description: "Events", Content: map[string]*huma.MediaType{"text/event-stream": {Schema: data}}}}
	route(s, op, func(ctx context.Context, q *eventsQuery) (*huma.StreamResponse, error) {
		run, err := runs.Find(q.ID)
		if err != nil {
			return nil, err
		}
		f := &follower{run: run, after: q.After}
		if q.LastEventID.Given {
			f.after = q.LastEventID.Value
		} else if q.After < 0 {
			f.after, err = run.LastEvent()
		}
		return &huma.StreamResponse{Body: func(c huma.Context) {
			_, w := humago.Unwrap(c)
			s.stream(ctx, w, f)
		}}, err
	})
}

// stream ends at any failure: the client reconnects, and is then told the cause.
func (s *server) stream(ctx context.Context, w http.ResponseWriter, f *follower) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	control, written := http.NewResponseController(w), time.Now()
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for {
		var text bytes.Buffer
		if s.reading(ctx, func() error { return f.poll(&text) }) != nil {
			return
		}
		if text.Len() == 0 && time.Since(written) > keepAlive {
			text.WriteString(":\n\n")
		}
		if text.Len() > 0 {
			written = time.Now()
			_ = control.SetWriteDeadline(written.Add(writePatience)) // not every writer has one
			if _, err := text.WriteTo(w); err != nil || control.Flush() != nil || f.ended {
				return
			}
		}
		pause := eventPoll
		if f.behind {
			pause = 0
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		case <-s.closing:
			return
		}
	}
}

// A follower is one client's place in a run.
type follower struct {
	run           *runs.Run
	after         int64
	status        []byte // as last sent
	behind, ended bool
}

// poll writes what is new. It reads the status first and sends it last, so that no event follows a run's end.
func (f *follower) poll(text *bytes.Buffer) error {
	summary, err := f.run.Summary()
	if err != nil {
		return err
	}
	events, err := f.run.Events(f.after, eventBatch)
	if err != nil {
		return err
	}
	for _, e := range events {
		data, err := json.Marshal(e)
		if err != nil {
			return err
		}
		fmt.Fprintf(text, "id: %d\nevent: %s\ndata: %s\n\n", e.ID, e.Kind, secret.HideJSON(string(data)))
		f.after = e.ID
	}
	if f.behind = len(events) == eventBatch; f.behind {
		return nil
	}
	status, err := json.Marshal(summary)
	if err == nil && !bytes.Equal(status, f.status) {
		fmt.Fprintf(text, "event: status\ndata: %s\n\n", secret.HideJSON(string(status)))
		f.status, f.ended = status, summary.Status.Ended()
	}
	return err
}
