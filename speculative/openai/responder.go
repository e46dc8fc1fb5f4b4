package openai

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// A responder writes under a deadline, so that a client that stops reading holds nothing for long.
type responder struct {
	http.ResponseWriter
	timeout time.Duration
}

// setDeadline does nothing behind middleware that hides the connection.
func (r responder) setDeadline(deadline time.Time) {
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(deadline)
}

// A timedWriter writes one response or event. Only the time that the client makes it wait counts
// against the timeout, and not the time to format what is written.
type timedWriter struct {
	responder
	waited time.Duration
}

func (w *timedWriter) Write(data []byte) (int, error) {
	start := time.Now()
	w.setDeadline(start.Add(w.timeout - w.waited))
	defer func() { w.waited += time.Since(start) }()
	return w.responder.Write(data)
}

// begin starts a complete response. If writing it fails, there is no one left to tell.
func (r responder) begin(status int, contentType string) io.Writer {
	r.Header().Set("Content-Type", contentType)
	r.WriteHeader(status)
	return &timedWriter{responder: r}
}

func (r responder) json(status int, value any) {
	_ = writeJSON(r.begin(status, "application/json"), "", value, "\n")
}

func (r responder) fail(err error) {
	status, body := describe(err)
	if status == http.StatusTooManyRequests {
		r.Header().Set("Retry-After", "1")
	}
	r.json(status, body)
}

func (r responder) startStream() error {
	r.Header().Set("Cache-Control", "no-cache")
	r.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	if _, err := r.begin(http.StatusOK, "text/event-stream").Write(nil); err != nil {
		return err
	}
	return r.flush()
}

func (r responder) event(value any) error {
	if err := writeJSON(&timedWriter{responder: r}, "data: ", value, "\n\n"); err != nil {
		return err
	}
	return r.flush()
}

// endStream reports the error that ended the stream, if any. It leaves a deadline
// for what the server itself still has to write.
func (r responder) endStream(err error) {
	if err != nil {
		if _, body := describe(err); r.event(body) != nil {
			return
		}
	}
	_, _ = io.WriteString(&timedWriter{responder: r}, "data: [DONE]\n\n")
}

// flush runs under the deadline of the write before it.
func (r responder) flush() error {
	if err := http.NewResponseController(r.ResponseWriter).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		return err
	}
	r.setDeadline(time.Time{}) // HTTP/2 would enforce it while we wait for the engine
	return nil
}
