package main

import (
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// timeLinear packs the experts if they do not fit as published, and only then leaves out layers.
func (r *report) timeLinear(ctx context.Context) error {
	s, free := subject{Sizes: r.linear, experts: quant.BF16, ranks: 1}, int64(0)
	err := r.useRank(ctx, 1, func(_ backend.Backend, card *stocked) error {
		free = card.FreeMemory()
		return nil
	})
	if err != nil {
		return err
	}
	if s.layersIn(free) < s.Layers {
		s.experts = quant.Int4
	}
	layers, t, err := r.timeMostLayers(ctx, s, s.layersIn(free))
	if err != nil {
		return err
	}
	if layers == 0 {
		r.printf("Too few layers fit.\n")
		return nil
	}
	r.printf("A greedy token of Kimi-Linear on one card, without a draft: %d of %d layers, %s experts and an %s cache. Nothing is scaled.\n", layers, s.Layers, s.experts, cacheType)
	r.printf("context\ttoken, ms\ttokens a second\n")
	for i, tokens := range r.roundContexts {
		r.printf("%d\t%.3f\t%.0f\n", tokens, 1e3*t[i].seconds, 1/t[i].seconds)
	}
	r.printKernels(t)
	return nil
}
