package backendtest

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

const sceneLayers, scenePages = 2, 13

// Every cache is given these scales, though only FP8 may use them.
var keyScales, valueScales = [sceneLayers]float32{0, 0.03}, [sceneLayers]float32{0, 1.7}

// A scene is a cache, with a model of what it holds. Checks lay the same tokens
// out in different ways, and each pass compares a token's result with the
// reference the first time, and with its earlier bits after that.
type scene struct {
	*probe
	layout  backend.CacheLayout
	group   int // query heads to each head of the cache
	scale   float32
	softmax reference.Softmax
	cache   backend.Cache
	unused  []int // pages, shuffled
	passes  int
	// sharp keeps keys and values from rounding to 0 in FP8. A result could otherwise
	// consist of weights that underflow, which the reference does not model.
	sharp bool
	// instead, if set, takes the place of Attend and its check in each pass.
	instead func(batch backend.Batch, tokens []*token)
}

// A token sees itself and all that its parent sees, so its result never changes.
type token struct {
	parent *token
	layers [sceneLayers]tokenLayer
}

// A tokenLayer has a row for each head.
type tokenLayer struct {
	queries, keys, values    grid
	inputs                   inputs // of an operation that runs instead of Attend
	cachedKeys, cachedValues table  // set at the token's first pass
	result                   grid   // likewise
	blockEnd                 *token // the last that it saw for that result, if it sees ahead
}

// A text is a sequence in the cache.
type text struct {
	backend.Sequence
	tokens []*token // committed, then tentative
}

// newScene gives the cache scenePages, unless the layout has its own number.
func newScene(p *probe, layout backend.CacheLayout, group int) *scene {
	layout.Pages, layout.Layers, layout.Arithmetic = cmp.Or(layout.Pages, scenePages), sceneLayers, p.arithmetic
	return &scene{
		probe: p, layout: layout, group: group, scale: float32(1 / math.Sqrt(float64(layout.KeyDim))),
		cache: p.newCache(layout), unused: p.random.Perm(layout.Pages),
		softmax: reference.SoftmaxFor(layout, p.matrixUnits),
	}
}

// tree returns new tokens, whose parents are earlier ones or, for -1, root.
func (s *scene) tree(root *token, parents ...int) []*token {
	tokens := make([]*token, len(parents))
	for i, parent := range parents {
		tokens[i] = s.newToken(root, s.layout.Heads*s.group)
		if parent >= 0 {
			tokens[i].parent = tokens[parent]
		}
	}
	return tokens
}

func (s *scene) newToken(parent *token, queries int) *token {
	t, heads := &token{parent: parent}, s.layout.Heads
	for layer := range t.layers {
		t.layers[layer] = tokenLayer{
			queries: s.exactQueries(s.normal(queries, s.layout.KeyDim)),
			keys:    s.storable(heads, s.layout.KeyDim), values: s.storable(heads, s.layout.ValueDim),
		}
	}
	return t
}

// exactQueries returns nearby values that the backend's rounding leaves alone, so that they need no allowance.
func (s *scene) exactQueries(queries grid) grid {
	if s.softmax.OnMatrixUnits() {
		return queries.rounded(quant.BF16).rounded(quant.F16)
	}
	return queries
}

func (s *scene) storable(rows, cols int) grid {
	const least = 0.01
	g := s.normal(rows, cols)
	for i, value := range g.values {
		if s.sharp && s.layout.Format == quant.FP8 && max(value, -value) < least {
			g.values[i] = least
		}
	}
	return g
}

func (s *scene) chain(root *token, length int) []*token { return s.tree(root, chainParents(length)...) }

// history returns the tokens that t sees, in order.
func (t *token) history() (seen []*token) {
	for ; t != nil; t = t.parent {
		seen = append(seen, t)
	}
	slices.Reverse(seen)
	return seen
}

// context returns the cached keys and values that t sees in a layer, by head and then by position.
func (t *token) context(layer int) (keys, values [][][]float64) {
	heads := t.layers[layer].keys.rows
	keys, values = make([][][]float64, heads), make([][][]float64, heads)
	for _, other := range t.history() {
		for head := range heads {
			keys[head] = append(keys[head], other.layers[layer].cachedKeys[head])
			values[head] = append(values[head], other.layers[layer].cachedValues[head])
		}
	}
	return keys, values
}

// add makes tokens the new ones of the text's next pass.
func (s *scene) add(t *text, tokens ...*token) *text {
	for _, token := range tokens {
		t.Parents = append(t.Parents, slices.Index(t.tokens[t.Committed:], token.parent))
		t.tokens = append(t.tokens, token)
	}
	for len(t.Pages)*backend.PageSize < len(t.tokens) {
		t.Pages, s.unused = append(t.Pages, s.unused[0]), s.unused[1:]
	}
	t.New = len(tokens)
	return t
}

// resume commits the text up to the first token's parent, and then adds the tokens.
func (s *scene) resume(t *text, tokens ...*token) *text {
	s.commit(t, tokens[0].parent)
	return s.add(t, tokens...)
}

// prefill returns a text that has committed a chain, after a pass of its own.
func (s *scene) prefill(chain []*token) *text {
	t := s.add(new(text), chain...)
	s.pass(t)
	s.commit(t, last(chain))
	return t
}

// stored returns a text that has committed new tokens without attending, which is far cheaper.
func (s *scene) stored(length int) *text {
	defer s.freeViews()
	var leaf *token
	for range length {
		leaf = s.newToken(leaf, 0)
	}
	t := s.add(new(text), leaf.history()...)
	plan := s.plan(t.Sequence)
	for layer := range sceneLayers {
		_, keys, values := stacked(t.tokens, layer)
		s.store(s.at(layer, plan), keys, values)
		for _, token := range t.tokens {
			s.noteCached(token, layer)
		}
	}
	s.commit(t, leaf)
	return t
}

// stacked returns the tokens' rows in one layer, as a pass takes them.
func stacked(tokens []*token, layer int) (queries, keys, values grid) {
	for _, t := range tokens {
		queries.extend(t.layers[layer].queries)
		keys.extend(t.layers[layer].keys)
		values.extend(t.layers[layer].values)
	}
	return queries, keys, values
}

// commit keeps the path to leaf, and drops the other tentative tokens.
func (s *scene) commit(t *text, leaf *token) {
	var moves []backend.Move
	path := leaf.history()
	for to, token := range path {
		if from := slices.Index(t.tokens, token); from != to {
			moves = append(moves, backend.Move{From: t.Slot(from), To: t.Slot(to)})
		}
	}
	s.move(moves)
	t.tokens, t.Committed, t.Parents, t.New = path, len(path), nil, 0
}

func (s *scene) move(moves []backend.Move) {
	s.MoveSlots(s.cache, moves)
	clear(moves)
}

// poison fills whole pages with NaN.
func (s *scene) poison(pages []int) {
	count := len(pages) * backend.PageSize
	plan := s.plan(backend.Sequence{Pages: pages, Parents: chainParents(count), New: count})
	rows := count * s.layout.Heads
	for layer := range sceneLayers {
		s.store(s.at(layer, plan),
			filled(rows, s.layout.KeyDim, nan), filled(rows, s.layout.ValueDim, nan))
	}
	s.freeViews()
}

func (s *scene) at(layer int, plan backend.Plan) backend.CacheLayer {
	return backend.CacheLayer{Cache: s.cache, Layer: layer, Plan: plan, KeyScale: keyScales[layer], ValueScale: valueScales[layer]}
}

// cached returns what keys or values stand for once they are stored.
func (s *scene) cached(g grid, scale float32) grid {
	if s.layout.Format != quant.FP8 {
		return g.rounded(s.layout.Format)
	}
	scale, g.values = cmp.Or(scale, 1), slices.Clone(g.values)
	for i := range g.values {
		g.values[i] /= scale
	}
	g = g.rounded(quant.FP8)
	scaleRow(g.values, scale)
	return g
}

func (s *scene) store(at backend.CacheLayer, keys, values grid) {
	if s.layout.Latent {
		s.Store(at, s.input(keys), backend.Tensor{})
	} else {
		s.Store(at, s.input(keys), s.input(values))
	}
}

// nextPass takes the texts' new tokens, and returns them with their batch.
func nextPass(texts []*text) (batch backend.Batch, tokens []*token) {
	for _, t := range texts {
		batch, tokens = append(batch, t.Sequence), append(tokens, t.tokens[len(t.tokens)-t.New:]...)
		t.New = 0
	}
	return batch, tokens
}

// pass stores and attends the texts' new tokens in one batch.
func (s *scene) pass(texts ...*text) {
	defer s.freeViews()
	batch, tokens := nextPass(texts)
	s.passes, s.strided = s.passes+1, !s.strided
	if s.instead != nil {
		s.instead(batch, tokens)
		return
	}
	plan := s.plan(batch...)

	var results [sceneLayers]backend.Tensor
	for layer := range sceneLayers {
		queries, keys, values := stacked(tokens, layer)
		at := s.at(layer, plan)
		results[layer] = s.output(queries.rows, s.layout.ValueDim)
		s.store(at, keys, values)
		s.Attend(at, results[layer], s.input(queries), s.scale)
	}

	for layer, dst := range results {
		s.stage = fmt.Sprintf("pass %d", s.passes)
		s.checkLayer(tokens, layer, s.result(dst), func(i int, got grid) {
			keys, values := tokens[i].context(layer)
			var want expectation
			for head, query := range tokens[i].layers[layer].queries.table() {
				want = append(want, estimates(s.softmax.Attend(query, keys[head/s.group], values[head/s.group], float64(s.scale))))
			}
			want.check(got)
		})
	}
}

// checkLayer holds each token's rows of results to their earlier bits, or gives them to checkFirst if there are none.
func (s *scene) checkLayer(tokens []*token, layer int, results grid, checkFirst func(i int, got grid)) {
	for i, t := range tokens {
		s.stage = fmt.Sprintf("pass %d, layer %d, new token %d of %d", s.passes, layer, i, len(tokens))
		own, rows := &t.layers[layer], results.rows/len(tokens)
		got := results.slice(i*rows, (i+1)*rows)
		if own.result.rows > 0 {
			checkBits(got, own.result, "in an earlier pass")
			continue
		}
		own.result = got
		s.noteCached(t, layer)
		checkFirst(i, got)
	}
}

func (s *scene) noteCached(t *token, layer int) {
	own := &t.layers[layer]
	own.cachedKeys = s.cached(own.keys, keyScales[layer]).table()
	own.cachedValues = s.cached(own.values, valueScales[layer]).table()
	if s.layout.Latent {
		for head, key := range own.cachedKeys {
			own.cachedValues[head] = key[:s.layout.ValueDim]
		}
	}
}

func last(tokens []*token) *token { return tokens[len(tokens)-1] }
