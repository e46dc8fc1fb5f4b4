package engine

import (
	"cmp"
	"math"
	"slices"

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
	// MaxImages is the most images in one conversation. The default is 512.
	MaxImages int
	// MaxImagePixels bounds the width times the height in an image's header. The default is 2²⁷, about 134 million.
	MaxImagePixels int
}

const defaultRunning = 32

func (l Limits) withDefaults() (Limits, error) {
	if all := []int{l.MaxRunning, l.MaxQueued, l.MaxUnread, l.MaxImages, l.MaxImagePixels}; slices.Min(all) < 0 || slices.Max(all) > math.MaxInt32 {
		return l, fault.Errorf(speculative.ErrInvalid, "the limits %+v must be from 0 to %d", l, math.MaxInt32)
	}
	return Limits{
		MaxRunning: cmp.Or(l.MaxRunning, defaultRunning), MaxQueued: cmp.Or(l.MaxQueued, 256), MaxUnread: cmp.Or(l.MaxUnread, 64),
		MaxImages: cmp.Or(l.MaxImages, 512), MaxImagePixels: cmp.Or(l.MaxImagePixels, 1<<27),
	}, nil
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
