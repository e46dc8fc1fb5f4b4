// Package buffers limits the memory and the work that HTTP requests take outside the engine. The counts are
// stored in the engine, so that all its handlers share them.
package buffers

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A Holder adds a [Pool] to the struct that embeds it, without adding an exported name. Its zero value is ready
// to use.
type Holder struct {
	once   sync.Once
	shared Pool
}

func (h *Holder) pool() *Pool {
	h.once.Do(func() {
		h.shared.lanes = []lane{{64 << 10, semaphore.NewWeighted(16)}, {1 << 20, semaphore.NewWeighted(4)}, {math.MaxInt, semaphore.NewWeighted(1)}}
	})
	return &h.shared
}

// Of returns the pool of a struct that embeds a [Holder].
func Of(owner interface{ pool() *Pool }) *Pool { return owner.pool() }

// A Pool is safe for concurrent use.
type Pool struct {
	// Used is the bytes that requests hold while they wait: for their turn, for the engine or for their client.
	Used atomic.Int64
	// Recent counts against the same limit.
	Recent Recent
	lanes  []lane
}

// A lane limits how many bodies of up to a size are prepared at once, since that takes up to forty
// times their size in memory. With a lane for each size, small requests never wait for large ones.
type lane struct {
	maxBytes int
	slots    *semaphore.Weighted
}

// Enter waits until a body of so many bytes may be prepared.
func (p *Pool) Enter(ctx context.Context, bytes int) (leave func(), err error) {
	slots := p.lanes[slices.IndexFunc(p.lanes, func(l lane) bool { return bytes <= l.maxBytes })].slots
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { slots.Release(1) }, nil
}
