package engine

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/speculative/internal/cache"
)

// usualChunk is the decoder's PrefillChunk for a target that asks for none.
const usualChunk = 256

// A window bounds the cache of one request when the model and its draft both have sliding windows. The zero
// value means that the cache keeps the whole text.
type window struct {
	// tokens is what stays between passes, and chunk the most that a pass of a prompt adds.
	tokens, chunk int
}

func (o *opening) window() (w window) {
	for i, part := range o.parts {
		held := part.CacheWindow()
		if held == 0 {
			return window{}
		} else if i > 0 {
			held += cache.DraftPassTokens
		}
		w.tokens = max(w.tokens, held)
	}
	w.chunk = cmp.Or(o.PrefillChunk, o.target.Info().PrefillChunk, usualChunk)
	return w
}

// most returns the most tokens of cache that a request holds during a pass.
func (w window) most(decoding bool) int {
	switch {
	case w.tokens == 0:
		return math.MaxInt
	case decoding:
		return w.tokens + roundTokens
	}
	return w.tokens + max(min(w.chunk, math.MaxInt32), roundTokens)
}

// longestText lowers the limit on one request's length to what the cache can serve.
func (w window) longestText(limit, cacheTokens int) int {
	if w.most(false) <= cacheTokens {
		return limit
	}
	return min(limit, cacheTokens)
}
