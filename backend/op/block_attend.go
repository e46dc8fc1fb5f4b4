package op

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
)

// BlockAttend is [backend.Backend.Attend] in which a token also sees the rest of its block. A block is
// a run of a sequence's new tokens in which each is the child of the one before. A result therefore
// depends on where its block ends, though on nothing else in the pass.
type BlockAttend struct {
	At      backend.CacheLayer
	Dst     backend.Tensor `op:"dst"`
	Queries backend.Tensor
	Scale   float32
	// Window, unless it is 0, is that of a [WindowAttend], and reaches as far ahead as back.
	Window int
}

// WindowTokens implements [Windowed].
func (a BlockAttend) WindowTokens() int { return a.Window }

// Causal returns the operation without its view ahead. The last token of a block has the same bits in both.
func (a BlockAttend) Causal() WindowAttend {
	return WindowAttend{a.At, a.Dst, a.Queries, a.Scale, cmp.Or(a.Window, math.MaxInt)}
}

// Validate implements [Op].
func (a BlockAttend) Validate(sizes Sizes) error { return a.Causal().Validate(sizes) }

// Reference implements [Basic].
func (a BlockAttend) Reference(t Token) []Result { return a.Causal().Reference(t) }

// Examples implements [Op]. The windows are shorter and longer than a block.
func (BlockAttend) Examples() []Example {
	causal := func(b backend.Backend, o Op) { Run(b, o.(BlockAttend).Causal()) }
	example := func(name string, cache backend.CacheLayout, heads int, scale float32, window int) Example {
		a := BlockAttend{Dst: shape(heads, cache.ValueDim), Queries: shape(heads, cache.KeyDim), Scale: scale, Window: window}
		return Example{Name: name, Op: a, Cache: cache, Blocks: true, Same: causal}
	}
	grouped := backend.CacheLayout{Heads: 2, KeyDim: 21, ValueDim: 35}
	return []Example{
		example("GQA", grouped, 6, 0.2, 0),
		example("GQA over 3", grouped, 4, 0.2, 3),
		example("latent over 150", backend.CacheLayout{Heads: 1, KeyDim: 16, ValueDim: 12, Latent: true}, 2, 0.3, 150),
		example("a negative window", grouped, 6, 0.2, -1),
		example("a scale of 0", grouped, 6, 0, 0),
	}
}
