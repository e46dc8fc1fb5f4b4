package op

import (
	"cmp"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// StoreHeads is the part of grouped-query attention between its projections and its softmax. It normalizes each
// head of Queries and Keys in place, and rotates its first Rotated columns. Then it stores Keys and Values.
type StoreHeads struct {
	At      backend.CacheLayer `op:"dst"`
	Queries backend.Tensor     `op:"dst"`
	Keys    backend.Tensor     `op:"dst"`
	Values  backend.Tensor
	// A head without a norm is left as it is.
	QueryNorm, KeyNorm backend.Weight `op:"optional"`
	Epsilon            float32
	Rotary             backend.Rotary
	Rotated            int
}

// Validate implements [Op].
func (s StoreHeads) Validate(sizes Sizes) error {
	c, q, k := sizes.Cache, s.Queries, s.Keys
	fits := func(norm backend.Weight) bool { return norm == nil || hasShape(norm, 1, c.KeyDim) }
	switch {
	case c.Latent || q.Cols != c.KeyDim || k.Cols != c.KeyDim || s.Values.Cols != c.ValueDim:
		return errors.New("the cache is latent, or does not fit the heads")
	case sizes.Tokens == 0 || q.Rows%sizes.Tokens != 0 || k.Rows != sizes.Tokens*c.Heads || s.Values.Rows != k.Rows:
		return errors.New("the rows do not fit the cache or the plan")
	case !fits(s.QueryNorm) || !fits(s.KeyNorm) || s.Rotated < 1 || s.Rotated > c.KeyDim:
		return errors.New("the norms or the rotated columns do not fit the heads")
	}
	return cmp.Or(apart(q, k), apart(q, s.Values), apart(k, s.Values))
}

// Unfused implements [Fused]. If Queries is the zero tensor, it prepares and stores only the keys and values.
func (s StoreHeads) Unfused(b backend.Backend) {
	if s.Queries.Buffer != nil {
		s.prepare(b, s.Queries, s.QueryNorm)
	}
	s.prepare(b, s.Keys, s.KeyNorm)
	b.Store(s.At, s.Keys, s.Values)
}

func (s StoreHeads) prepare(b backend.Backend, heads backend.Tensor, norm backend.Weight) {
	if norm != nil {
		b.RMSNorm(heads, heads, norm, s.Epsilon)
	}
	b.Rotate(heads.Columns(0, s.Rotated), s.Rotary, s.At.Plan)
}

// Examples implements [Op].
func (StoreHeads) Examples() []Example {
	example := func(name string, dim, rotated int, change func(*StoreHeads)) Example {
		const heads, valueDim = 2, 12
		s := StoreHeads{
			Queries: shape(3*heads, dim), Keys: shape(heads, dim), Values: shape(heads, valueDim),
			QueryNorm: ExampleWeight{Rows: 1, Cols: dim}, KeyNorm: ExampleWeight{1, dim, quant.F32}, Epsilon: 1e-6, Rotary: ExampleRotary{Pairs: rotated / 2}, Rotated: rotated,
		}
		change(&s)
		return Example{Name: name, Op: s, Cache: backend.CacheLayout{Heads: heads, KeyDim: dim, ValueDim: valueDim}}
	}
	return []Example{
		example("normed and partly turned", 260, 64, func(*StoreHeads) {}),
		example("turned by neighbours", 10, 10, func(s *StoreHeads) {
			s.QueryNorm, s.KeyNorm, s.Rotary = nil, nil, ExampleRotary{Pairs: 5, Adjacent: true}
		}),
		example("a short norm", 8, 8, func(s *StoreHeads) { s.KeyNorm = ExampleWeight{Rows: 1, Cols: 7} }),
		example("more turned than there is", 8, 10, func(*StoreHeads) {}),
		example("too few values", 8, 8, func(s *StoreHeads) { s.Values.Rows-- }),
	}
}
