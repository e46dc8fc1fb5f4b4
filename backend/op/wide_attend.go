package op

import (
	"errors"
	"math"

	"github.com/eaglet/eaglet/backend"
)

// WideAttend is [backend.Backend.Attend] for a token that puts hundreds of queries to each head of a cache, which is not
// latent. So do an image's patches, as heads of the last one. A query's bits do not depend on how many others there are,
// and need not be those of Attend.
type WideAttend struct {
	At      backend.CacheLayer
	Dst     backend.Tensor `op:"dst"`
	Queries backend.Tensor
	Scale   float32
}

// Plain returns the operation that has the same result, but for rounding.
func (a WideAttend) Plain() WindowAttend {
	return WindowAttend{a.At, a.Dst, a.Queries, a.Scale, math.MaxInt}
}

// Validate implements [Op].
func (a WideAttend) Validate(sizes Sizes) error {
	if sizes.Cache.Latent {
		return errors.New("the cache is latent")
	}
	return a.Plain().Validate(sizes)
}

// Reference implements [Basic].
func (a WideAttend) Reference(t Token) []Result { return a.Plain().Reference(t) }

// Examples implements [Op].
func (WideAttend) Examples() []Example {
	example := func(name string, cache backend.CacheLayout, queries int, scale float32) Example {
		return Example{Name: name, Op: WideAttend{Dst: shape(queries, cache.ValueDim), Queries: shape(queries, cache.KeyDim), Scale: scale}, Cache: cache}
	}
	small := backend.CacheLayout{Heads: 2, KeyDim: 6, ValueDim: 35}
	return []Example{
		example("two heads", small, 4, 0.4),
		example("a head of 72", backend.CacheLayout{Heads: 1, KeyDim: 72, ValueDim: 72}, 1, 0.12),
		example("a latent cache", backend.CacheLayout{Heads: 1, KeyDim: 16, ValueDim: 12, Latent: true}, 2, 0.3),
		example("a scale of 0", small, 4, 0),
	}
}
