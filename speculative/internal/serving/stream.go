package serving

import (
	"cmp"
	"io"
	"iter"
	"net/http"
	"slices"
	"time"

	"github.com/eaglet/eaglet/speculative/engine"
)

// keepAliveInterval is the longest that a stream is silent. Proxies commonly give up after a minute.
const keepAliveInterval = 10 * time.Second

// A StreamFormat turns a job's progress into events. Its methods are called one at a time, and the
// last is End or Fail.
type StreamFormat interface {
	// Begin is called once every choice is queued.
	Begin(*Events)
	// Delta need not send anything. What it keeps, it must add to the request's reservation.
	// An error ends the stream.
	Delta(events *Events, choice int, delta engine.Delta) error
	// KeepAlive is called when nothing has been sent for a while.
	KeepAlive(*Events)
	End(*Events, Usage)
	Fail(*Events, *Error)
}

// Stream returns a reply that runs the job and sends server-sent events. It sends nothing until
// every choice is accepted, so that a refusal has its own status. Damage in an image may show
// later, so a job with images also waits for its first token, for up to keepAliveInterval.
func (j *Job) Stream(format StreamFormat) Reply {
	return func(out responder) error {
		b, err := j.start()
		if err != nil {
			return err
		}
		defer b.close()
		var early []update
		if j.hasImages {
			first := b.first(keepAliveInterval)
			if first.err != nil {
				return first.err
			}
			early = append(early, first)
		}
		events := startEvents(out)
		defer events.close()
		if err := relay(b, early, format, events); err != nil {
			b.cancel()
			format.Fail(events, j.request.describe(err))
		} else if format.End(events, b.usage()); events.err != nil {
			_ = j.request.describe(events.err) // only the log can be told
		}
		return nil
	}
}

// relay sends the updates that came early, and then the rest.
func relay(b *batch, early []update, format StreamFormat, events *Events) error {
	format.Begin(events)
	for _, updates := range []iter.Seq[update]{slices.Values(early), b.all(events.silence.C)} {
		for next := range updates {
			if next.idle {
				format.KeepAlive(events)
			} else if next.err == nil {
				next.err = format.Delta(events, next.index, next.delta)
			}
			if err := cmp.Or(next.err, events.err); err != nil {
				return err
			}
		}
	}
	return events.err
}

// Events writes a stream. After a write has failed it writes nothing, and the job is cancelled.
type Events struct {
	out     responder
	silence *time.Ticker
	err     error
}

func startEvents(out responder) *Events {
	out.Header().Set("Cache-Control", "no-cache")
	out.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	out.begin(http.StatusOK, "text/event-stream")
	e := &Events{out: out, silence: time.NewTicker(keepAliveInterval)}
	e.Raw("")
	return e
}

// Send writes an event with JSON as its data. The name may be empty.
func (e *Events) Send(name string, value any) {
	before := "data: "
	if name != "" {
		before = "event: " + name + "\n" + before
	}
	e.write(func(w io.Writer) error { return writeJSON(w, before, value, "\n\n") })
}

// Raw writes text as it is, such as a comment.
func (e *Events) Raw(text string) {
	e.write(func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

func (e *Events) write(write func(io.Writer) error) {
	if e.err != nil {
		return
	}
	if write(&timedWriter{responder: e.out}) != nil || e.out.flush() != nil {
		e.err = Errorf(http.StatusRequestTimeout, "not_read", "the client has stopped reading")
	}
	e.silence.Reset(keepAliveInterval)
}

// close sets a deadline for the end of the response, which net/http writes after the handler returns.
func (e *Events) close() {
	if e.silence.Stop(); e.err == nil {
		e.out.setDeadline(time.Now().Add(e.out.timeout))
	}
}
