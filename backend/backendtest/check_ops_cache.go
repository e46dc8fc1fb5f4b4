package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// cacheOpParts plays Attend's scenarios. The formats take turns, since all of them in each would be slow.
func cacheOpParts(name string, declared op.Example, turn int) (parts []part) {
	layout, window := declared.Cache, math.MaxInt
	layout.Pages = 16
	if windowed, ok := declared.Op.(op.Windowed); ok && windowed.WindowTokens() > 0 {
		window = windowed.WindowTokens()
	}
	for i, scenario := range []scenario{
		{"chunks", playChunks}, {"ragged batch", playRaggedBatch}, {"tree", playTree}, {"NaN", playNaNInCache}, {"late", playLatePasses},
	} {
		format := cacheFormats[(turn+i)%len(cacheFormats)]
		parts = append(parts, sceneParts(name+"/"+declared.Name+"/"+scenario.name, layout, 0, func(s *scene) {
			s.unused = slices.DeleteFunc(s.unused, func(page int) bool { return page == freedPage })
			s.sharp, s.instead = true, cacheExample{newExample(s.probe, declared), s, window}.pass
			scenario.play(s)
		}, format)...)
	}
	return parts
}

// playNaNInCache has NaN in a sibling and a later token, and in one that a short window leaves behind.
func playNaNInCache(s *scene) {
	prompt := s.chain(nil, 29)
	tree, chain := s.tree(last(prompt), -1, -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9), s.chain(nil, 45)
	tree[0].layers[0].keys.row(0)[0], tree[1].layers[1].values.row(0)[0] = nan, nan
	chain[6].layers[0].keys.row(0)[0], chain[3].layers[1].values.row(0)[0] = nan, nan
	s.pass(s.add(s.prefill(prompt), tree...), s.add(new(text), chain...))
}

// playLatePasses runs a prompt's end and a tree far into a context: at once, and then in short passes.
func playLatePasses(s *scene) {
	t := s.stored(245)
	root := last(t.tokens)
	chain := s.chain(root, 40)
	tree := s.tree(last(chain), -1, -1, 0, 1, 2, 2, 3, 5, 6, 7, 9)
	s.pass(s.add(t, slices.Concat(chain, tree)...))
	s.commit(t, root)
	for _, tokens := range [][]*token{chain[:1], chain[1:12], chain[12:], tree} {
		s.pass(s.resume(t, tokens...))
	}
}

// freedPage stands in a sequence for each page behind its windows. It holds NaN.
const freedPage = 0

// A cacheExample runs an example in a scene's passes.
type cacheExample struct {
	*example
	scene  *scene
	window int
}

func (c cacheExample) pass(batch backend.Batch, tokens []*token) {
	s := c.scene
	c.forget(batch, tokens)
	plan := s.plan(batch...)
	for layer := range sceneLayers {
		_, keys, values := stacked(tokens, layer)
		at, all := s.at(layer, plan), make([]inputs, len(tokens))
		for i, t := range tokens {
			all[i] = c.inputsOf(&t.layers[layer])
		}
		s.stage = fmt.Sprintf("pass %d", s.passes)
		s.store(at, keys, values)
		if _, fused := c.Op.(op.Fused); fused {
			s.checkLayer(tokens, layer, c.runBothWays(at, all), func(int, grid) {})
			continue
		}
		var same grid
		later := c.laterTokens(batch, tokens, layer)
		s.checkLayer(tokens, layer, c.run(runKernel, at, all), func(i int, got grid) {
			token := op.Token{Cache: s.layout, Later: later[i]}
			token.Keys, token.Values = tokens[i+later[i]].context(layer)
			c.checkResults(got, c.expected(all[i], token))
			if c.Same != nil && later[i] == 0 && len(token.Keys[0]) <= c.window {
				if same.rows == 0 {
					same = c.run(c.Same, at, all)
				}
				checkBits(got, same.slice(i, i+1), sameBits)
			}
		})
	}
}

// laterTokens counts those that follow each token in its block, if the example has blocks. A token whose
// block ends elsewhere than before loses its earlier result.
func (c cacheExample) laterTokens(batch backend.Batch, tokens []*token, layer int) []int {
	later, first := make([]int, len(tokens)), 0
	for _, s := range batch {
		for i := first + s.New - 1; i >= first && c.Blocks; i-- {
			if i+1 < first+s.New && tokens[i+1].parent == tokens[i] {
				later[i] = later[i+1] + 1
			}
			if own, end := &tokens[i].layers[layer], tokens[i+later[i]]; own.blockEnd != end {
				own.blockEnd, own.result = end, grid{}
			}
			c.scene.noteCached(tokens[i], layer)
		}
		first += s.New
	}
	return later
}

// runBothWays holds a fused operation to its unfused form, in what it leaves in a latent cache too.
func (c cacheExample) runBothWays(at backend.CacheLayer, tokens []inputs) grid {
	run := func(queue func(backend.Backend, op.Op)) (results, stored grid) {
		if results = c.run(queue, at, tokens); c.stores && c.Cache.Latent {
			keys := c.output(len(tokens)*c.Cache.Heads, c.Cache.KeyDim)
			c.Recall(keys, at)
			stored = c.read(keys)
		}
		return results, stored
	}
	got, gotStored := run(runKernel)
	want, wantStored := run(runUnfused)
	checkBits(gotStored, wantStored, "in the cache, "+unfusedBits)
	checkBits(got, want, unfusedBits)
	return got
}

func (c cacheExample) inputsOf(own *tokenLayer) inputs {
	if own.inputs == nil {
		for _, g := range c.draw() {
			own.inputs = append(own.inputs, c.scene.exactQueries(g))
		}
	}
	return own.inputs
}

// forget takes from a batch the pages behind its new tokens' windows, and puts NaN into the
// slots of the next page that no later token can see.
func (c cacheExample) forget(batch backend.Batch, tokens []*token) {
	var moves []backend.Move
	for i := range batch {
		s, first := &batch[i], math.MaxInt
		if s.New == 0 {
			continue
		}
		for _, t := range tokens[:s.New] {
			first = min(first, max(len(t.history())-c.window, 0))
		}
		tokens, s.Pages = tokens[s.New:], slices.Clone(s.Pages)
		freed := first / backend.PageSize
		fill(s.Pages[:freed], freedPage)
		for index := freed * backend.PageSize; index <= s.Committed-c.window; index++ {
			moves = append(moves, backend.Move{From: freedPage * backend.PageSize, To: s.Slot(index)})
		}
	}
	c.scene.move(moves)
}
