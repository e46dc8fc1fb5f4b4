package engine

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
)

// Limits bounds the load on an engine. A field that is 0 takes its default.
type Limits struct {
	// MaxRunning is the most requests in one batch. Further requests wait in the order of their arrival. The
	// default is 32.
	MaxRunning int
	// MaxQueued is the most requests that may wait for a place in the batch or for room in the cache. Further
	// requests fail at once with [ErrQueueFull]. The default is 256.
	MaxQueued int
	// MaxUnread is how many deltas a request may produce ahead of the loop that reads them. It then waits for
	// its reader. If another request needs its place or its cache, it is paused until half of those deltas are
	// read. The default is 64. With 1, the reader sets the pace.
	MaxUnread int
	// MaxImages is the most images in one conversation. The default is 512.
	MaxImages int
	// MaxImagePixels limits an image's width times its height, and is checked before decoding. The default is
	// 2²⁷, about 134 million. An image of more than 2²⁸ pixels is always refused. An engine decodes one image
	// at a time. That briefly takes 5 to 7 bytes a pixel, or up to four times as much for a progressive JPEG or
	// a 16-bit PNG.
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
