package backendtest

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

var cacheFormats = append(slices.Clone(floatFormats), quant.FP8)

var attentionKinds = []struct {
	name   string
	layout backend.CacheLayout
	group  int
}{
	{"MHA", backend.CacheLayout{Heads: 2, KeyDim: 64, ValueDim: 64}, 1},
	{"GQA", backend.CacheLayout{Heads: 2, KeyDim: 21, ValueDim: 35}, 3},
	{"latent", backend.CacheLayout{Heads: 1, KeyDim: 52, ValueDim: 36, Latent: true}, 5},
}

type scenario struct {
	name string
	play func(*scene)
}

var scenarios = []scenario{
	{"chunks", playChunks}, {"ragged batch", playRaggedBatch}, {"tree", playTree},
	{"MoveSlots", playMoves}, {"sharp scores", playSharpScores}, {"NaN", playNaN},
}

// sceneParts plays a scene in each format, on a cache that starts full of NaN.
func sceneParts(name string, layout backend.CacheLayout, group int, play func(*scene), formats ...quant.Format) []part {
	return byFormat(name, func(p *probe, format quant.Format) {
		layout := layout
		layout.Format = format
		s := newScene(p, layout, group)
		s.poison(s.unused)
		play(s)
	}, formats...)
}

func attentionParts() (parts []part) {
	for _, scenario := range scenarios {
		for _, kind := range attentionKinds {
			parts = append(parts, sceneParts("Attend/"+scenario.name+"/"+kind.name, kind.layout, kind.group, scenario.play, cacheFormats...)...)
		}
	}
	for _, kind := range attentionKinds {
		kind.layout.Format = quant.FP8
		parts = append(parts, part{"Attend/saturation/" + kind.name, func(p *probe) { playSaturation(newScene(p, kind.layout, kind.group)) }})
	}
	return append(parts, part{"Attend/fresh cache", checkFreshCaches})
}

// checkFreshCaches uses pages that were never filled, and some extreme layouts.
func checkFreshCaches(p *probe) {
	for i, format := range cacheFormats {
		playRaggedBatch(newScene(p, backend.CacheLayout{Heads: 1, KeyDim: 1 + i, ValueDim: 1, Format: format}, 27))
		playRaggedBatch(newScene(p, backend.CacheLayout{Heads: 3, KeyDim: 8, ValueDim: 8, Latent: true, Format: format}, 1))
	}
}

// playChunks cuts one prompt in several ways, at and around the edges of pages.
func playChunks(s *scene) {
	prompt := s.chain(nil, 70)
	s.prefill(prompt)
	for _, cuts := range []struct {
		ends   []int
		commit bool
	}{{[]int{1, 31, 32, 33, 64, 65, 70}, true}, {[]int{2, 9, 40, 63, 70}, false}} {
		t := new(text)
		for _, end := range cuts.ends {
			s.pass(s.add(t, prompt[len(t.tokens):end]...))
			if cuts.commit {
				s.commit(t, prompt[end-1])
			}
		}
	}
}

// playRaggedBatch runs unlike sequences together, and then each alone.
func playRaggedBatch(s *scene) {
	prompt := s.chain(nil, 33)
	texts := []*text{s.prefill(prompt[:31]), s.prefill(prompt), s.prefill(prompt[:3]), new(text), s.prefill(prompt[:32])}
	steps := [][]*token{s.chain(prompt[30], 3), s.tree(prompt[32], -1, -1, 0, 1), nil, s.chain(nil, 9), s.chain(prompt[31], 1)}
	for i, t := range texts {
		s.add(t, steps[i]...)
	}
	s.pass(texts...)
	for i, t := range texts {
		if len(steps[i]) > 0 {
			s.pass(s.resume(t, steps[i]...))
		}
	}
}

// playTree runs a tree that spans three pages: whole, in steps, and path by path as chains.
func playTree(s *scene) {
	prompt := s.chain(nil, 29)
	parents := []int{-1, 0, 0, -1, 1, 2, 3, 3}
	for len(parents) < 40 {
		parents = append(parents, len(parents)-1-s.random.IntN(6))
	}
	t := s.prefill(prompt)
	tree := s.tree(last(prompt), parents...)
	s.pass(s.add(t, tree...))

	t = s.prefill(prompt)
	for step := range slices.Chunk(tree, 7) {
		s.pass(s.add(t, step...))
	}
	for _, leaf := range []*token{tree[3], tree[5], tree[22], tree[38], tree[39]} {
		s.pass(s.resume(t, leaf.history()[len(prompt):]...))
	}
}

// playMoves keeps a path of a tree, and then moves the text to other pages. After
// each, the next tokens must have the bits that they have after a plain chain.
func playMoves(s *scene) {
	prompt := s.chain(nil, 30)
	tree := s.tree(last(prompt), -1, -1, 1, 0, 2, 4, 2)
	t, leaf, next := s.prefill(prompt), tree[5], s.chain(tree[5], 2)
	s.pass(s.add(t, tree...))
	s.pass(s.resume(t, next...))
	s.prefill(last(next).history())

	// All tokens pass through one slot, so the order of the moves matters.
	s.commit(t, leaf)
	moved := s.add(new(text), t.tokens...)
	relay := s.unused[0]*backend.PageSize + 5
	moves := []backend.Move{{From: t.Slot(0), To: t.Slot(0)}}
	for i := range t.tokens {
		moves = append(moves, backend.Move{From: t.Slot(i), To: relay}, backend.Move{From: relay, To: moved.Slot(i)})
	}
	s.move(moves)
	s.commit(moved, leaf)
	s.pass(s.add(moved, next...), s.add(t, next...))
}

// playSharpScores has scores whose exponentials overflow unless the largest is subtracted.
func playSharpScores(s *scene) {
	s.scale, s.sharp = 100*s.scale, true
	prompt := s.chain(nil, 34)
	s.pass(s.add(s.prefill(prompt), s.tree(last(prompt), -1, -1, 1)...))
}

// playSaturation stores what FP8 cannot hold: finite values saturate, and infinity becomes NaN.
func playSaturation(s *scene) {
	s.sharp = true
	chain := s.chain(nil, 8)
	for layer := range sceneLayers {
		first, second := chain[0].layers[layer], chain[3].layers[layer]
		first.keys.row(0)[1], first.values.row(0)[2] = 1e6, -1e6
		second.keys.row(0)[4], second.values.row(0)[5] = -470, 470
		chain[6].layers[layer].values.row(0)[0] = float32(math.Inf(1))
		chain[7].layers[layer].keys.row(0)[0] = float32(math.Inf(-1))
	}
	s.prefill(chain)
}

// playNaN plants NaN where a mask would fail to stop it: in siblings and later
// tokens, other heads, other layers and another sequence.
func playNaN(s *scene) {
	prompt := s.chain(nil, 29)
	tree, chain := s.tree(last(prompt), -1, -1, -1, -1, 0, 1, 2, 3), s.chain(nil, 12)
	tree[0].layers[0].keys.row(0)[s.layout.KeyDim-1] = nan
	tree[1].layers[1].values.row(s.layout.Heads - 1)[2] = nan
	tree[2].layers[0].queries.row(1)[0] = nan
	chain[9].layers[1].keys.row(0)[0] = nan
	chain[6].layers[0].values.row(0)[0] = nan
	s.pass(s.add(s.prefill(prompt), tree...), s.add(new(text), chain...))
}
