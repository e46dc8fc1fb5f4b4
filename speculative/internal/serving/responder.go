package serving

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

// flush runs under the deadline of the write before it.
func (r responder) flush() error {
	if err := http.NewResponseController(r.ResponseWriter).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		return err
	}
	r.setDeadline(time.Time{}) // HTTP/2 would enforce it while we wait for the engine
	return nil
}

// JSON returns a reply that sends value.
func JSON(value any) Reply {
	return func(out responder) error {
		out.json(http.StatusOK, value)
		return nil
	}
}

// Page returns a reply that sends text of any type.
func Page(contentType string, text []byte) Reply {
	return func(out responder) error {
		_, _ = out.begin(http.StatusOK, contentType).Write(text)
		return nil
	}
}
