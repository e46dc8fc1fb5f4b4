package engine

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
)

// Limits bounds an engine's load. A zero field has its default.
type Limits struct {
	// MaxRunning requests share each round. The default is 32.
	MaxRunning int
	// MaxQueued more may wait for their turn, or for cache. The default is 256.
	MaxQueued int
	// MaxUnread is how many deltas a request may get ahead of its reader. It then sits out, and gives
	// up its place and its cache if others need them. The default is 64; with 1, the reader sets the pace.
	MaxUnread int
}

const defaultRunning = 32

func (l Limits) withDefaults() (Limits, error) {
	if min(l.MaxRunning, l.MaxQueued, l.MaxUnread) < 0 || max(l.MaxRunning, l.MaxQueued, l.MaxUnread) > math.MaxInt32 {
		return l, fault.Errorf(speculative.ErrInvalid, "the limits %+v must be from 0 to %d", l, math.MaxInt32)
	}
	return Limits{cmp.Or(l.MaxRunning, defaultRunning), cmp.Or(l.MaxQueued, 256), cmp.Or(l.MaxUnread, 64)}, nil
}

func wholePages(tokens int) (int, error) {
	if tokens != 0 && tokens < backend.PageSize {
		return 0, fault.Errorf(speculative.ErrInvalid, "a cache of %d tokens has no page of %d", tokens, backend.PageSize)
	}
	return tokens / backend.PageSize * backend.PageSize, nil
}

// pagesOf rounds tokens up to whole pages.
func pagesOf(tokens int) int {
	return (tokens + backend.PageSize - 1) / backend.PageSize * backend.PageSize
}
