package backendtest

import (
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

func recallParts() []part {
	return append([]part{{"misuse/Recall", checkRecallMisuse}}, byFormat("Recall", func(p *probe, format quant.Format) {
		checkRecall(newScene(p, backend.CacheLayout{Heads: 3, KeyDim: 21, ValueDim: 8, Latent: true, Format: format}, 1))
		checkRecall(newScene(p, backend.CacheLayout{Heads: 1, KeyDim: 576, ValueDim: 512, Latent: true, Format: format}, 1))
	}, cacheFormats...)...)
}

// checkRecall stores two texts, and recalls them by other plans than stored them.
func checkRecall(s *scene) {
	s.poison(s.unused)
	long, short := s.stored(batchRows), s.stored(5)
	for _, batch := range []struct {
		name  string
		texts []*text
	}{
		{"a whole text", []*text{long.reopened(0, batchRows)}},
		{"one token", []*text{long.reopened(backend.PageSize, 1)}},
		{"a ragged batch", []*text{short.reopened(1, 4), long.reopened(3, 0), long.reopened(30, 37)}},
		{"siblings", []*text{{backend.Sequence{Pages: long.Pages, Committed: 62, Parents: []int{-1, -1, 0, -1}, New: 3}, long.tokens[:66]}}},
	} {
		sequences, tokens := nextPass(batch.texts)
		plan := s.plan(sequences...)
		for layer := range sceneLayers {
			s.stage, s.strided = fmt.Sprintf("%d heads, %s, layer %d", s.layout.Heads, batch.name, layer), !s.strided
			_, keys, _ := stacked(tokens, layer)
			dst := s.output(keys.rows, keys.cols)
			s.Recall(dst, s.at(layer, plan))
			checkBits(s.result(dst), s.cached(keys, keyScales[layer]), "in the cache")
			s.freeViews()
		}
	}
}

// reopened returns the start of a committed text, with count tokens from first on as new ones.
func (t *text) reopened(first, count int) *text {
	return &text{backend.Sequence{Pages: t.Pages, Committed: first, Parents: chainParents(count), New: count}, t.tokens[:first+count]}
}

func checkRecallMisuse(p *probe) {
	layout := backend.CacheLayout{Pages: 1, Layers: 1, Heads: 2, KeyDim: side, ValueDim: side, Format: quant.F32}
	plain := p.newCache(layout)
	layout.Latent = true
	operation{"Recall", 1, func(p *probe, a *arguments) { p.Recall(a.tensors[0], a.CacheLayer) },
		slices.Concat(cacheMistakes, layerMistakes, planMistakes, []mistake{
			{"a cache that is not latent", func(_ *probe, a *arguments) { a.Cache = plain }},
		}),
	}.checkWith(p, func(a *arguments) { a.Cache = p.newCache(layout) })
}
