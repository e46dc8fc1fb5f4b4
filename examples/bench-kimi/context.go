package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/rope"
	"github.com/eaglet/eaglet/speculative"
)

var (
	contexts   = []int{4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10}
	cacheTypes = []quant.Format{quant.F16, quant.FP8}
	config     = mla.Config{
		Heads: heads, LatentRank: latentRank, PlainDim: plainDim, RotaryDim: rotaryDim, ValueDim: valueDim,
		Epsilon: 1e-6, Rope: rope.Config{Theta: 50000},
	}
)

func (w *weights) attention() (*mla.Attention, error) {
	table, err := config.RotaryTable()
	if err != nil {
		return nil, err
	}
	rotary, err := w.NewRotary(table)
	if err != nil {
		return nil, err
	}
	norm := func(size int) backend.Weight {
		ones, _ := quant.FromFloats(slices.Repeat([]float32{1}, size), size, quant.F32)
		return w.load(ones)
	}
	parts := mla.Weights{QueryNorm: norm(queryRank), LatentNorm: norm(latentRank)}
	parts.QueryDown, _ = w.matrix(quant.FP8, queryRank, hidden)
	parts.Query, _ = w.matrix(quant.FP8, queryWidth, queryRank)
	parts.LatentDown, _ = w.matrix(quant.FP8, latentWidth, hidden)
	parts.LatentUp, _ = w.matrix(quant.FP8, heads*(plainDim+valueDim), latentRank)
	parts.Output, _ = w.matrix(quant.FP8, hidden, attentionWidth)
	block, err := mla.New(w.Backend, config, parts, rotary)
	return block, cmp.Or(w.err, err)
}

// at plans count new tokens after so many others.
func (w *weights) at(cache backend.Cache, before, count int) backend.CacheLayer {
	pages := make([]int, (before+count+backend.PageSize-1)/backend.PageSize)
	for i := range pages {
		pages[i] = i
	}
	plan := w.Plan(backend.Batch{{Pages: pages, Committed: before, Parents: speculative.Chain(speculative.Root, count), New: count}})
	return backend.CacheLayer{Cache: cache, Plan: plan}
}

func (w *weights) filledCache(layout backend.CacheLayout) (backend.Cache, error) {
	cache, err := w.NewCache(layout)
	keys := w.filled(contexts[0], latentWidth, gaussian)
	defer w.Free(keys)
	for before := 0; err == nil && before < layout.Pages*backend.PageSize; before += keys.Rows {
		at := w.at(cache, before, keys.Rows)
		w.Store(at, keys, backend.Tensor{})
		at.Plan.Release()
	}
	return cache, err
}

// timeContexts decodes the last token of each context with one layer's attention.
func timeContexts(ctx context.Context, w *weights) (string, error) {
	block, err := w.attention()
	if err != nil {
		return "", err
	}
	x, residual := w.filled(1, hidden, gaussian), w.filled(1, hidden, gaussian)
	text := "cache\tcontext\tattention, ms\tms for each further 1K\tcache, MB\tworking memory, MB\n"
	startHeap := liveHeap()
	for _, format := range cacheTypes {
		layout := config.CacheLayout(1, slices.Max(contexts)/backend.PageSize, format)
		cache, err := w.filledCache(layout)
		if err != nil {
			return "", err
		}
		samples, heaps := make([][]float64, len(contexts)), make([]int, len(contexts))
		for repeat := range *repeats {
			for i, tokens := range contexts {
				at := w.at(cache, tokens-1, 1)
				taken, err := seconds(ctx, w, func() { block.Forward(residual, x, at) })
				if at.Plan.Release(); err != nil {
					return "", err
				}
				if samples[i] = append(samples[i], 1e3*taken); repeat == 0 && format == cacheTypes[0] {
					heaps[i] = liveHeap() - startHeap
				}
			}
		}
		cache.Release()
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
