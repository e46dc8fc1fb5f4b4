package backendtest

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// contextParts reach what a GPU does differently: it cuts a context at every 128 positions,
// takes the pieces side by side in a short pass and in turn in a long one, and has kernels
// for the sizes of real heads. Those cost much, so not all come in every format.
func contextParts() (parts []part) {
	const longPages = 28
	mla := backend.CacheLayout{Heads: 1, KeyDim: 576, ValueDim: 512, Latent: true}
	for _, kind := range []struct {
		name    string
		play    func(*scene)
		layout  backend.CacheLayout
		group   int
		formats []quant.Format
	}{
		{"long context/GQA", playLongContext, backend.CacheLayout{Pages: longPages, Heads: 1, KeyDim: 16, ValueDim: 12}, 2, cacheFormats},
		{"long context/latent", playLongContext, backend.CacheLayout{Pages: longPages, Heads: 2, KeyDim: 24, ValueDim: 16, Latent: true}, 1, []quant.Format{quant.BF16}},
		{"real heads/128", playLateChunk, backend.CacheLayout{Heads: 2, KeyDim: 128, ValueDim: 128}, 4, cacheFormats},
		{"real heads/192 and 128", playLateChunk, backend.CacheLayout{Heads: 3, KeyDim: 192, ValueDim: 128}, 1, cacheFormats},
		{"real heads/8 latent", playLateTree, mla, 8, cacheFormats},
		{"real heads/16 latent", playLateTree, mla, 16, []quant.Format{quant.BF16, quant.FP8}},
		{"real heads/32 latent", playLateTree, mla, 32, []quant.Format{quant.F16}},
		{"real heads/64 latent", playLateTree, mla, 64, []quant.Format{quant.BF16}},
	} {
		parts = append(parts, sceneParts("Attend/"+kind.name, kind.layout, kind.group, kind.play, kind.formats...)...)
	}
	return parts
}

// playLongContext runs a prompt and its branches in one pass, and then pieces of them in
// short ones. Each piece lies before the last, since a commit drops what follows it.
func playLongContext(s *scene) {
	s.sharp = true
	prompt := s.chain(nil, 700)
	// For these, whole pieces of the context underflow beside others.
	for i := 3; i < len(prompt); i += 7 {
		scaleRow(prompt[i].layers[i%sceneLayers].queries.values, 64)
	}
	// The branches cross position 640, but not where their slots do.
	root := prompt[636]
	tree, chain := s.tree(root, -1, -1, 0, 1, 2, 2, 3, 5, 6, 7, 9), s.chain(root, 10)
	for _, spoiled := range [][]*token{prompt[696:], chain[5:]} {
		spoiled[0].layers[0].values.row(0)[1], spoiled[2].layers[1].keys.row(0)[1] = nan, nan
	}
	t := new(text)
	s.pass(s.add(t, slices.Concat(prompt, tree, chain)...))

	for _, tokens := range [][]*token{
		prompt[690:], prompt[640:641], tree, last(tree).history()[len(root.history()):], chain,
		prompt[510:514], prompt[383:384], prompt[230:300],
	} {
		s.pass(s.resume(t, tokens...))
	}
	// Beside a longer sequence, a short one has pieces that are empty.
	s.pass(s.add(new(text), prompt[:3]...), s.resume(t, prompt[256]))
	s.pass(s.resume(t, prompt[127:129]...))
}

// lateContext ends a little after a GPU's first cut.
const lateContext = 140

// playLateChunk runs more queries than a tile holds, and then the last token's alone.
func playLateChunk(s *scene) {
	t := s.stored(lateContext)
	chain := s.chain(last(t.tokens), 18)
	s.pass(s.add(t, chain...))
	s.pass(s.resume(t, last(chain)))
}

// playLateTree verifies a small tree, and then decodes its branch alone.
func playLateTree(s *scene) {
	t := s.stored(lateContext)
	tree := s.tree(last(t.tokens), -1, 0, 0)
	s.pass(s.add(t, tree...))
	s.pass(s.resume(t, tree[2]))
}
