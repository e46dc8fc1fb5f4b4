package serving

import (
	"net/http"
	"unsafe"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/buffers"
)

// freeBytes is what a request may hold without asking. It is about what its connection costs
// anyway, and it keeps large requests from shutting out small ones.
const freeBytes = 64 << 10

// A Reservation is one request's part of the buffers. It is for one goroutine.
type Reservation struct {
	pool         *buffers.Pool
	limit, bytes int64
}

// Grow asks for more bytes, before they are allocated.
func (r *Reservation) Grow(bytes int) error {
	if err := r.Add(bytes); err != nil {
		return err
	}
	// Another handler with larger buffers may keep more recent items. Count only this handler's limit for them.
	recent := min(r.pool.Recent.Bytes(), recentLimit(r.limit))
	if r.bytes > freeBytes && r.pool.Used.Load()+recent > r.limit {
		r.resize(r.bytes - int64(bytes))
		return Errorf(http.StatusTooManyRequests, "rate_limit_exceeded", "other requests hold the server's %d bytes of buffers", r.limit)
	}
	return nil
}

// Add is like Grow, but for output. It may exceed the limit, because a refusal now would waste the engine's
// work. New requests are then refused instead. No request may hold more than half of the buffers.
func (r *Reservation) Add(bytes int) error {
	if most := r.limit / 2; r.bytes+int64(bytes) > most {
		return Errorf(http.StatusBadRequest, "response_too_large",
			"the request needs more than %d bytes of buffers; send less input or a smaller schema, ask for fewer tokens or logprobs, or stream a chat or a completion", most)
	}
	r.resize(r.bytes + int64(bytes))
	return nil
}

// Release gives back all that is held.
func (r *Reservation) Release() { r.resize(0) }

func (r *Reservation) resize(bytes int64) {
	r.pool.Used.Add(max(bytes, freeBytes) - max(r.bytes, freeBytes))
	r.bytes = bytes
}

// BytesOf returns the size of a slice's elements, without what they point to.
func BytesOf[T any](values []T) int { return len(values) * int(unsafe.Sizeof(*new(T))) }

// ScoredBytes returns the size of so many tokens with logprobs.
func ScoredBytes(tokens, topLogprobs int) int {
	return tokens * (int(unsafe.Sizeof(speculative.Token{})) + topLogprobs*int(unsafe.Sizeof(speculative.Candidate{})))
}
