package main

import (
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

func (r *report) timeSums(ctx context.Context) error {
	n := r.ranks()
	if n == 1 {
		return errOneCard
	}
	r.printf("Adding the shares of a hidden state over %d cards, between a narrow product and a copy. A layer does so twice.\n", n)
	r.printf("link\ttokens\teach, µs\tin a pass, ms\n")
	return r.eachLink(func(l link) error {
		return r.group(ctx, parallel.Layout{Tensor: n}, l)(nil, func(b backend.Backend) error { return r.timeSumsOn(ctx, b, l) })
	})
}

func (r *report) timeSumsOn(ctx context.Context, b backend.Backend, l link) error {
	const inputs = 32 // of each card
	s, m := r.timed, r.maker(b)
	defer m.Release()
	matrix, err := quant.FromFloats(make([]float32, s.Hidden*inputs*r.ranks()), inputs*r.ranks(), quant.BF16)
	if err != nil {
		return err
	}
	weight, _ := m.Hold(placement.GroupOf(b).LoadShare(matrix, backend.LoadOptions{}, placement.Share{Split: placement.Inputs})).(backend.Weight)
	for _, tokens := range []int{1, 4, r.promptTokens} {
		x, sum, copied := m.Gaussian(tokens, inputs), m.Tensor(tokens, s.Hidden), m.Tensor(tokens, s.Hidden)
		each, err := r.seconds(ctx, m, max(r.calls/tokens, 1), func(int) {
			b.MatMul(x, backend.Product{Dst: sum, Weight: weight})
			b.Copy(copied, sum) // a sum is made only when it is needed
		})
		if err != nil {
			return err
		}
		r.printf("%s\t%d\t%.1f\t%.2f\n", l, tokens, 1e6*each, 1e3*each*float64(2*s.Layers))
	}
	return nil
}
