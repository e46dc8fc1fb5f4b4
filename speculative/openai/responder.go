package openai

import (
	"encoding/json"
	"errors"
	"fmt"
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

// whole sends a complete response. If that fails, there is no one left to tell.
func (r responder) whole(status int, contentType string, body []byte) {
	r.setDeadline(time.Now().Add(r.timeout))
	r.Header().Set("Content-Type", contentType)
	r.WriteHeader(status)
	_, _ = r.Write(body)
}

func (r responder) json(status int, value any) {
	body, err := json.Marshal(value)
	if err != nil {
		r.fail(err)
		return
	}
	r.whole(status, "application/json", append(body, '\n'))
}

func (r responder) fail(err error) {
	status, body := describe(err)
	if status == http.StatusTooManyRequests {
		r.Header().Set("Retry-After", "1")
	}
	r.json(status, body)
}

func (r responder) startStream() error {
	r.Header().Set("Content-Type", "text/event-stream")
	r.Header().Set("Cache-Control", "no-cache")
	r.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	return r.flush(nil)
}

func (r responder) event(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return r.flush(fmt.Appendf(nil, "data: %s\n\n", data))
}

// endStream reports the error that ended the stream, if any. It leaves a deadline
// for what the server itself still has to write.
func (r responder) endStream(err error) {
	if err != nil {
		if _, body := describe(err); r.event(body) != nil {
			return
		}
	}
	r.setDeadline(time.Now().Add(r.timeout))
	_, _ = r.Write([]byte("data: [DONE]\n\n"))
}

func (r responder) flush(data []byte) error {
	r.setDeadline(time.Now().Add(r.timeout))
	if _, err := r.Write(data); err != nil {
		return err
	}
	if err := http.NewResponseController(r.ResponseWriter).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		return err
	}
	r.setDeadline(time.Time{}) // HTTP/2 would enforce it while we wait for the engine
	return nil
}
