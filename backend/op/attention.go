package op

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// Attention is [backend.Backend.Attend] with options, which may be combined.
type Attention struct {
	At      backend.CacheLayer
	Dst     backend.Tensor `op:"dst"`
	Queries backend.Tensor
	Scale   float32
	// Window, unless it is 0, is the number of tokens that each one sees: itself and its nearest
	// ancestors. While the whole context fits the window, the result has the same bits as without it.
	//
	// The cost follows the window, and not the context. Slots before a token's window may hold anything,
	// even NaN. A page that lies before the window of every new token of its sequence is not read,
	// so the caller may free it, and put 0 in its place in [backend.Sequence.Pages].
	Window int
	// Sinks, if set, is a vector with a logit for each query head, which Scale does not multiply. The
	// logit is one more term in that head's softmax, and its value is zero.
	Sinks backend.Weight `op:"optional"`
	// Ahead lets a token see the rest of its block too. A block is a run of a sequence's new tokens in
	// which each is the child of the one before. The Window then reaches as far ahead as back.
	// A result depends on where its block ends, but on nothing else in the pass, and the last token
	// of a block has the same bits as without Ahead.
	Ahead bool
	// Wide says that a token has hundreds of queries for each head of the cache, as when an image's
	// patches attend to each other. A backend may then use a kernel that rounds differently from Attend.
	// A query's bits still must not depend on how many others there are. With Wide, the promises of
	// Window and Ahead to give the same bits do not hold, since a backend may change kernels for them.
	Wide bool
}

// WindowTokens implements [Windowed].
func (a Attention) WindowTokens() int { return a.Window }

// Validate implements [Op].
func (a Attention) Validate(sizes Sizes) error {
	heads := sizes.Tokens * sizes.Cache.Heads
	switch q := a.Queries; {
	case heads == 0 || q.Rows == 0 || q.Rows%heads != 0 || a.Dst.Rows != q.Rows || q.Cols != sizes.Cache.KeyDim || a.Dst.Cols != sizes.Cache.ValueDim:
		return errors.New("the shapes do not fit the cache or the plan")
	case !(a.Scale > 0):
		return errors.New("the scale is not positive")
	case a.Window < 0:
		return fmt.Errorf("the window has %d tokens", a.Window)
	case a.Sinks != nil && !hasShape(a.Sinks, 1, q.Rows/sizes.Tokens):
		return errors.New("there is not one sink for each query head")
	}
	return apart(a.Dst, a.Queries)
}

// Reference implements [Basic].
func (a Attention) Reference(t Token) []Result {
	var r Result
	softmax, group := reference.SoftmaxFor(t.Cache, t.MatrixUnits), a.Queries.Rows/t.Cache.Heads
	scale, window, seen := float64(a.Scale), cmp.Or(a.Window, math.MaxInt), len(t.Keys[0])-t.Later
	first, end := max(seen-window, 0), seen+min(t.Later, window-1)
	for head, query := range t.Tensors[a.Queries] {
		keys, values := t.Keys[head/group][first:end], t.Values[head/group][first:end]
		if a.Sinks != nil {
			query, keys, values = withSink(t.Weights[a.Sinks][0][head]/scale, query, keys, values)
		}
		results, tolerances := softmax.Attend(query, keys, values, scale)
		r.Values, r.Tolerances = append(r.Values, results...), append(r.Tolerances, tolerances...)
	}
	return []Result{r}
}

// withSink adds a key whose product with the query is score, and whose value is zero. That key lies along a new dimension.
func withSink(score float64, query []float64, keys, values [][]float64) (newQuery []float64, newKeys, newValues [][]float64) {
	newKeys = [][]float64{append(make([]float64, len(query)), score)}
	for _, key := range keys {
		newKeys = append(newKeys, append(slices.Clip(key), 0))
	}
	return append(slices.Clip(query), 1), newKeys, append([][]float64{make([]float64, len(values[0]))}, values...)
}

// Examples implements [Op]. Their windows are both shorter and longer than a tree's depth, a block,
// a page, and the 128 positions that a GPU takes at a time.
func (Attention) Examples() []Example {
	withoutOption := func(b backend.Backend, o Op) {
		a := o.(Attention)
		if a.Ahead {
			a.Ahead = false
		} else {
			a.Window = 0
		}
		Run(b, a)
	}
	example := func(name string, cache backend.CacheLayout, heads int, a Attention) Example {
		a.Dst, a.Queries = shape(heads, cache.ValueDim), shape(heads, cache.KeyDim)
		e := Example{Name: name, Op: a, Cache: cache, Blocks: a.Ahead}
		if a.Ahead || a.Window > 0 {
			e.Same = withoutOption
		}
		return e
	}
	sinks := func(heads int) backend.Weight { return ExampleWeight{Rows: 1, Cols: heads} }
	grouped := backend.CacheLayout{Heads: 2, KeyDim: 21, ValueDim: 35}
	latent := backend.CacheLayout{Heads: 1, KeyDim: 52, ValueDim: 36, Latent: true}
	single := backend.CacheLayout{Heads: 1, KeyDim: 16, ValueDim: 16}
	return []Example{
		example("sinks over 8", backend.CacheLayout{Heads: 2, KeyDim: 20, ValueDim: 35}, 6, Attention{Scale: 0.2, Window: 8, Sinks: sinks(6)}),
		example("sinks in MQA", single, 2, Attention{Scale: 0.2, Sinks: sinks(2)}),
		example("sinks in blocks", single, 2, Attention{Scale: 0.2, Sinks: sinks(2), Ahead: true, Wide: true}),
		example("a sink for each head of the cache", grouped, 6, Attention{Scale: 0.2, Sinks: sinks(2)}),

		example("GQA over 3", grouped, 6, Attention{Scale: 0.2, Window: 3}),
		example("GQA over 32", grouped, 4, Attention{Scale: 0.2, Window: 32}),
		example("MHA over 1", backend.CacheLayout{Heads: 2, KeyDim: 8, ValueDim: 8}, 2, Attention{Scale: 0.3, Window: 1}),
		example("sharp MQA over 150", backend.CacheLayout{Heads: 1, KeyDim: 16, ValueDim: 12}, 2, Attention{Scale: 4, Window: 150}),
		example("latent over 5", latent, 5, Attention{Scale: 0.14, Window: 5}),
		example("latent over 37", latent, 2, Attention{Scale: 0.14, Window: 37}),
		example("a negative window", grouped, 6, Attention{Scale: 0.2, Window: -1}),
		example("a scale of 0", grouped, 6, Attention{Window: 3}),

		example("blocks", grouped, 6, Attention{Scale: 0.2, Ahead: true}),
		example("blocks over 3", grouped, 4, Attention{Scale: 0.2, Window: 3, Ahead: true}),
		example("blocks over 150, latent", backend.CacheLayout{Heads: 1, KeyDim: 16, ValueDim: 12, Latent: true}, 2, Attention{Scale: 0.3, Window: 150, Ahead: true}),
		example("queries that do not fill their groups", grouped, 3, Attention{Scale: 0.2, Window: 3}),

		example("wide heads", backend.CacheLayout{Heads: 2, KeyDim: 6, ValueDim: 35}, 4, Attention{Scale: 0.4, Wide: true}),
		example("wide head of 72", backend.CacheLayout{Heads: 1, KeyDim: 72, ValueDim: 72}, 1, Attention{Scale: 0.12, Wide: true}),
	}
}
