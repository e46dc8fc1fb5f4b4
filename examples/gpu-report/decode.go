package main

import (
	"cmp"
	"context"

	"github.com/eaglet/eaglet/backend"
)

func (r *report) timeDecoding(ctx context.Context) error {
	r.printf("One token through as many layers as fit: INT4 experts, the rest BF16, an %s cache. It reads the chosen experts only.\n", cacheType)
	r.printf("graphs\tlayers\tcontext\tMB read\tstep, ms\t" + bandwidthHeadings + "\n")
	for _, graphs := range []bool{true, false} {
		if err := r.card.withGraphs(graphs).use(func(b backend.Backend) error { return r.timeSteps(ctx, b, graphs) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *report) timeSteps(ctx context.Context, b backend.Backend, graphs bool) error {
	s, m := r.timed, r.maker(b)
	// The cache comes first, for as many layers as the experts' codes alone would allow.
	most := min(s.Layers, max(1, int(r.card.Memory/int64(s.Experts*3*s.ExpertWidth*s.Hidden/2))))
	cache, working := m.FullCache(cacheType, most, r.longContext), b.Alloc(1, r.stockBytes/4)
	if err := cmp.Or(m.Err, b.Sync(ctx)); err != nil {
		return err
	}
	var layers []*layer
	for len(layers) < most && ctx.Err() == nil {
		l, err := newLayer(r.maker(b))
		if err != nil {
			return err
		}
		if l == nil {
			break
		}
		layers = append(layers, l)
	}
	b.Free(working)
	if len(layers) == 0 {
		r.printf("%t\tnone fits\n", graphs)
		return nil
	}
	goal := decodeGoal
	if !graphs {
		goal = noGoal
	}
	for _, tokens := range []int{r.shortContext, r.longContext} {
		seconds, err := r.timePass(ctx, m, layers, cache, tokens, 1)
		if err != nil {
			return err
		}
		bytes := len(layers) * (layers[0].tokenBytes + tokens*s.CacheLayout(1, 1, cacheType).TokenBytes())
		r.printf("%t\t%d\t%d\t%.0f\t%.3f\t%s\n", graphs, len(layers), tokens, float64(bytes)/1e6, 1e3*seconds, r.bandwidth(bytes, seconds, goal))
	}
	return nil
}
