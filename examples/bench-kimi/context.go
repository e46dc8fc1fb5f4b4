package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/quant"
)

var (
	contexts   = []int{4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10}
	cacheTypes = []quant.Format{quant.F16, quant.FP8}
)

// timeContexts decodes the last token of each context with one layer's attention.
func timeContexts(ctx context.Context, w *madeup.Maker) (string, error) {
	block, x, residual := w.Attention(quant.FP8), w.Gaussian(1, w.Sizes.Hidden), w.Gaussian(1, w.Sizes.Hidden)
	text := "cache\tcontext\tattention, ms\tms for each further 1K\tcache, MB\tworking memory, MB\n"
	startHeap := liveHeap()
	for _, format := range cacheTypes {
		layout, filler := w.Sizes.CacheLayout(1, 1, format), madeup.Maker{Backend: w.Backend, Sizes: w.Sizes, Arithmetic: arithmetic}
		cache := filler.FullCache(format, 1, slices.Max(contexts))
		if err := cmp.Or(w.Err, filler.Err); err != nil {
			return "", err
		}
		samples, heaps := make([][]float64, len(contexts)), make([]int, len(contexts))
		for repeat := range *repeats {
			for i, tokens := range contexts {
				at := w.At(cache, tokens-1, 1)
				taken, err := seconds(ctx, w, func() { block.Forward(residual, x, at) })
				if at.Plan.Release(); err != nil {
					return "", err
				}
				if samples[i] = append(samples[i], 1e3*taken); repeat == 0 && format == cacheTypes[0] {
					heaps[i] = liveHeap() - startHeap
				}
			}
		}
		filler.Release()
		for i, tokens := range contexts {
			slope, heap := "", ""
			if i > 0 {
				slope = fmt.Sprintf("%.2f", (measure.Median(samples[i])-measure.Median(samples[i-1]))/float64((tokens-contexts[i-1])>>10))
			}
			if heaps[i] > 0 { // the backend keeps its working memory, so only the first cache type shows it grow
				heap = fmt.Sprintf("%.1f", float64(heaps[i])/1e6)
			}
			text += fmt.Sprintf("%s\t%dK\t%.1f\t%s\t%.1f\t%s\n", format, tokens>>10, measure.Median(samples[i]), slope, float64(tokens*layout.TokenBytes())/1e6, heap)
		}
	}
	return text, nil
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
