package main

import (
	"context"
	"math"

	"github.com/eaglet/eaglet/backend"
)

// timeAttention has the heads that each rank gets of Kimi's 64, among eight ranks down to one.
func (r *report) timeAttention(ctx context.Context) error {
	s := r.timed
	bytes := r.longContext * s.CacheLayout(1, 1, cacheType).TokenBytes()
	layers := (r.rotationBytes + bytes - 1) / bytes
	r.printf("Attend alone, over %d tokens in a latent %s cache, whose %d layers take turns.\n", r.longContext, cacheType, layers)
	r.printf("heads\tnew tokens\tµs\t" + bandwidthHeadings + "\t" + arithmeticHeadings + "\n")
	return r.card.use(func(b backend.Backend) error {
		m, scale := r.maker(b), float32(1/math.Sqrt(float64(s.LatentWidth())))
		cache := m.FullCache(cacheType, layers, r.longContext)
		for _, heads := range []int{8, 16, 32, 64} {
			for _, tokens := range []int{1, 4} {
				queries, dst := m.Gaussian(tokens*heads, s.LatentWidth()), m.Tensor(tokens*heads, s.LatentRank)
				at := m.At(cache, r.longContext-tokens, tokens)
				seconds, err := r.secondsEach(ctx, m, layers, func(layer int) {
					at.Layer = layer
					b.Attend(at, dst, queries, scale)
				})
				if at.Plan.Release(); err != nil {
					return err
				}
				multiplyAdds := float64(queries.Rows*r.longContext) * float64(queries.Cols+dst.Cols)
				r.printf("%d\t%d\t%.1f\t%s\t%s\n", heads, tokens, 1e6*seconds, r.bandwidth(bytes, seconds, noGoal), r.arithmetic(multiplyAdds, seconds, noGoal))
			}
		}
		return nil
	})
}
