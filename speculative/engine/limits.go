package engine

import (
	"cmp"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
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
		return l, fmt.Errorf("%w: the limits %+v must be from 0 to %d", speculative.ErrInvalid, l, math.MaxInt32)
	}
	return Limits{cmp.Or(l.MaxRunning, defaultRunning), cmp.Or(l.MaxQueued, 256), cmp.Or(l.MaxUnread, 64)}, nil
}

func wholePages(tokens int) (int, error) {
	if tokens != 0 && tokens < backend.PageSize {
		return 0, fmt.Errorf("%w: a cache of %d tokens has no page of %d", speculative.ErrInvalid, tokens, backend.PageSize)
	}
	return tokens / backend.PageSize * backend.PageSize, nil
}

// cacheLimits returns the tokens that the caches may hold, and how many of those may be
// prefixes that no request is using. A token takes tokenBytes.
func (o Options) cacheLimits(b backend.Backend, model speculative.TargetInfo, tokenBytes int) (tokens, idle int, err error) {
	const hostBytes, idleHostBytes, mostTokens = 4 << 30, 2 << 30, 1 << 30
	pageBytes := int64(tokenBytes) * backend.PageSize
	tokensIn := func(bytes int64) int { return int(min(bytes/pageBytes*backend.PageSize, mostTokens)) }
	size := o.CacheSize
	if size > 0 && size < pageBytes {
		return 0, 0, fmt.Errorf("%w: the cache size is %d bytes, and one page of %d tokens takes %d", speculative.ErrInvalid, size, backend.PageSize, pageBytes)
	}
	if bounded, ok := b.(backend.Bounded); ok {
		free := bounded.FreeMemory()
		room := free - min(free/2, max(free/10, o.passBytes(model)))
		if size = cmp.Or(size, max(room, pageBytes)); size > free {
			return 0, 0, fmt.Errorf("the cache: %w", &backend.MemoryError{Needed: size, Free: free})
		}
	}
	if tokens, idle = tokensIn(size), tokensIn(size); size == 0 {
		tokens, idle = max(tokensIn(hostBytes), min(pagesOf(cmp.Or(o.MaxContext, model.MaxContext)), mostTokens)), tokensIn(idleHostBytes)
	}
	if o.NoPrefixReuse {
		idle = 0
	}
	return tokens, idle, nil
}

// passBytes estimates what a pass needs of a device, beside the weights and the cache.
func (o Options) passBytes(model speculative.TargetInfo) int64 {
	// Kimi's experts are the widest step known, at 92 bytes for each hidden value. The fixed
	// part covers the usual chunk of prompts, and copies of weights that the first pass makes.
	const fixedBytes, hiddenValueBytes, logitBytes, usualRoundTokens = 2 << 30, 128, 4, 8
	tokens := int64(min(cmp.Or(o.PrefillChunk, model.PrefillChunk), model.MaxContext)) + usualRoundTokens*int64(cmp.Or(o.Limits.MaxRunning, defaultRunning))
	return fixedBytes + tokens*int64(hiddenValueBytes*model.HiddenSize+logitBytes*model.Vocabulary)
}

// pagesOf rounds tokens up to whole pages.
func pagesOf(tokens int) int {
	return (tokens + backend.PageSize - 1) / backend.PageSize * backend.PageSize
}
