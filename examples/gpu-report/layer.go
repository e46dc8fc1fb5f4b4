package main

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/moe"
	"github.com/eaglet/eaglet/quant"
)

// cacheType is the default of package target.
const cacheType = quant.F16

// A layer is as Kimi K2.5 is published: routed experts in INT4, and the rest in BF16.
type layer struct {
	*madeup.Maker
	norm      backend.Weight
	attention *mla.Attention
	mixture   *moe.Block
	// One token meets so many values of weights.
	tokenValues int
}

// newLayer returns nil, and no error, if the card has no room for it. The layer keeps m.
func newLayer(m *madeup.Maker) (*layer, error) {
	s := m.Sizes
	l := &layer{Maker: m, norm: m.Vector(s.Hidden, 1), attention: m.Attention(quant.BF16)}
	weights := moe.Weights{
		Router: m.Matrix(quant.BF16, s.Experts, s.Hidden), Bias: m.Vector(s.Experts, 0),
		Shared: m.Experts(quant.BF16, 1)[0], Experts: m.Experts(quant.Int4, s.Chosen),
	}
	l.tokenValues = m.Values
	weights.Experts = append(weights.Experts, m.Experts(quant.Int4, s.Experts-s.Chosen)...)
	var err error
	l.mixture, err = moe.New(m.Backend, s.Routing(), weights)
	if m.Hold(l.mixture, err); m.Err == nil {
		return l, nil
	}
	if m.Release(); errors.As(m.Err, new(*backend.MemoryError)) {
		return nil, nil
	}
	return nil, m.Err
}

func (l *layer) forward(residual backend.Tensor, at backend.CacheLayer) {
	x := l.Alloc(residual.Rows, residual.Cols)
	defer l.Free(x)
	l.RMSNorm(x, residual, l.norm, l.Sizes.Epsilon)
	l.attention.Forward(residual, x, at)
	l.RMSNorm(x, residual, l.norm, l.Sizes.Epsilon)
	l.mixture.Forward(residual, x)
}

// timePass times the layer on a prompt, with a new plan and one Sync each time.
func (r *report) timePass(ctx context.Context, m *madeup.Maker, l *layer, tokens int) (float64, error) {
	cache := m.FullCache(cacheType, 1, tokens)
	input, residual := m.Gaussian(tokens, m.Sizes.Hidden), m.Tensor(tokens, m.Sizes.Hidden)
	seconds, err := r.seconds(ctx, m, 1, func(int) {
		at := m.At(cache, 0, tokens)
		defer at.Plan.Release()
		m.Copy(residual, input)
		l.forward(residual, at)
	})
	// With NaN, routing need not do its usual work.
	last := make([]float32, residual.Cols)
	err = cmp.Or(err, m.Read(ctx, residual.Slice(tokens-1, tokens), last))
	for _, value := range last {
		if !(math.Abs(float64(value)) <= math.MaxFloat32) {
			return 0, cmp.Or(err, errors.New("the result of a pass is not finite"))
		}
	}
	return seconds, err
}
