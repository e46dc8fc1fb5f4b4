package openai

import (
	"net/http"
	"sync/atomic"
	"unsafe"

	"github.com/eaglet/eaglet/speculative"
)

// freeBytes is what a request may hold without asking. It is about what its connection costs
// anyway, and it keeps large requests from shutting out small ones.
const freeBytes = 64 << 10

// A memoryBudget counts the bytes that requests hold while they wait: for their turn, for the
// engine or for their client.
type memoryBudget struct {
	limit int64
	used  atomic.Int64
}

// A reservation is one request's part of the budget. It is for one goroutine.
type reservation struct {
	budget *memoryBudget
	bytes  int64
}

// grow asks for more bytes, before they are allocated.
func (r *reservation) grow(bytes int) error {
	if err := r.add(bytes); err != nil {
		return err
	}
	if r.bytes > freeBytes && r.budget.used.Load() > r.budget.limit {
		r.resize(r.bytes - int64(bytes))
		return errorf(http.StatusTooManyRequests, "rate_limit_exceeded", "other requests hold the server's %d bytes of buffers", r.budget.limit)
	}
	return nil
}

// add is grow for output. It may overdraw the budget, since a refusal would now waste the engine's
// work, and new requests are then refused instead. No request may hold more than half.
func (r *reservation) add(bytes int) error {
	if most := r.budget.limit / 2; r.bytes+int64(bytes) > most {
		return errorf(http.StatusBadRequest, "response_too_large",
			"the request needs more than %d bytes of buffers; send fewer prompts or a smaller schema, ask for fewer logprobs, or stream the output", most)
	}
	r.resize(r.bytes + int64(bytes))
	return nil
}

func (r *reservation) release() { r.resize(0) }

func (r *reservation) resize(bytes int64) {
	r.budget.used.Add(max(bytes, freeBytes) - max(r.bytes, freeBytes))
	r.bytes = bytes
}

// bytesOf returns the size of a slice's elements, without what they point to.
func bytesOf[T any](values []T) int { return len(values) * int(unsafe.Sizeof(*new(T))) }

// scoredBytes returns the size of so many tokens with logprobs.
func scoredBytes(tokens, topLogprobs int) int {
	return tokens * (int(unsafe.Sizeof(speculative.Token{})) + topLogprobs*int(unsafe.Sizeof(speculative.Candidate{})))
}
