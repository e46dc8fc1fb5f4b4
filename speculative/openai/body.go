package openai

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"

	"golang.org/x/sync/semaphore"
)

// An incoming request is a POST whose body has been read.
type incoming struct {
	*http.Request
	body object
	held *reservation
}

// A preparer does all that takes time and memory in proportion to a body: it reads the fields,
// renders and tokenizes. It returns the rest of the work, which may wait for the engine or the client.
type preparer func(incoming) (respond func(responder) error, err error)

// A lane limits how many bodies of up to a size are prepared at once, since that takes up to forty
// times their size in memory. With a lane for each size, small requests never wait for large ones.
type lane struct {
	maxBytes int
	slots    *semaphore.Weighted
}

func newLanes() []lane {
	return []lane{{64 << 10, semaphore.NewWeighted(16)}, {1 << 20, semaphore.NewWeighted(4)}, {math.MaxInt, semaphore.NewWeighted(1)}}
}

// post makes an endpoint that takes a body.
func (h *handler) post(prepare preparer) endpoint {
	return func(out responder, r *http.Request) error {
		held := &reservation{budget: &h.memory}
		defer held.release()
		respond, err := h.prepare(out, incoming{Request: r, held: held}, prepare)
		if err != nil {
			return err
		}
		return respond(out)
	}
}

func (h *handler) prepare(out responder, r incoming, prepare preparer) (func(responder) error, error) {
	pieces, size, err := h.readBody(out, r)
	if err != nil {
		return nil, err
	}
	slots := h.lanes[slices.IndexFunc(h.lanes, func(l lane) bool { return size <= l.maxBytes })].slots
	if err := slots.Acquire(r.Context(), 1); err != nil {
		return nil, h.failure(err)
	}
	defer slots.Release(1)
	if r.body, err = parseObject(r.Context(), bytes.Join(pieces, nil)); err != nil {
		return nil, err
	}
	model := h.opts.Model // a request may leave it out
	r.body.read("model", "a string", &model)
	if err := h.checkModel(model); err != nil {
		return nil, err
	}
	return prepare(r)
}

// readBody reserves memory as the body arrives, so that a slow sender holds no more than it has sent.
func (h *handler) readBody(out responder, r incoming) (pieces [][]byte, size int, err error) {
	body := http.MaxBytesReader(out.ResponseWriter, r.Body, h.opts.MaxBodyBytes)
	for {
		piece, err := io.ReadAll(io.LimitReader(body, freeBytes))
		refusal := r.held.grow(len(piece))
		if refusal != nil {
			r.held.release()
			pieces = nil
			_, err = io.Copy(io.Discard, body) // most clients read no answer until they have sent it all
		}
		switch {
		case errors.As(err, new(*http.MaxBytesError)):
			return nil, 0, errorf(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over the limit of %d bytes", h.opts.MaxBodyBytes)
		case err != nil || refusal != nil:
			return nil, 0, cmp.Or[error](refusal, badRequest(fmt.Errorf("reading the body: %w", err)))
		}
		if pieces, size = append(pieces, piece), size+len(piece); len(piece) < freeBytes {
			return pieces, size, nil
		}
	}
}
