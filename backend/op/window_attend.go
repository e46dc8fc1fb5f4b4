package op

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// WindowAttend is [backend.Backend.Attend] over a sliding window. A token at position p sees the
// positions above p − Window: that many tokens, itself included. In a tree those are its nearest
// ancestors. While p < Window, its result has the bits of Attend.
//
// Its cost follows the window, and not the context. Slots before a token's window may hold anything,
// even NaN. A page that lies before the window of every new token of its sequence is not read,
// so the caller may free it, and put 0 in its place in [backend.Sequence.Pages].
type WindowAttend struct {
	At      backend.CacheLayer
	Dst     backend.Tensor `op:"dst"`
	Queries backend.Tensor
	Scale   float32
	Window  int
}

// WindowTokens implements [Windowed].
func (a WindowAttend) WindowTokens() int { return a.Window }

// Validate implements [Op].
func (a WindowAttend) Validate(sizes Sizes) error {
	heads := sizes.Tokens * sizes.Cache.Heads
	switch q := a.Queries; {
	case heads == 0 || q.Rows == 0 || q.Rows%heads != 0 || a.Dst.Rows != q.Rows || q.Cols != sizes.Cache.KeyDim || a.Dst.Cols != sizes.Cache.ValueDim:
		return errors.New("the shapes do not fit the cache or the plan")
	case !(a.Scale > 0):
		return errors.New("the scale is not positive")
	case a.Window < 1:
		return fmt.Errorf("the window has %d tokens; it needs at least 1", a.Window)
	}
	return apart(a.Dst, a.Queries)
}

// Reference implements [Basic]. It serves [BlockAttend] too, which alone is given later tokens.
func (a WindowAttend) Reference(t Token) []Result {
	var r Result
	softmax, group := reference.SoftmaxFor(t.Cache, t.MatrixUnits), a.Queries.Rows/t.Cache.Heads
	for head, query := range t.Tensors[a.Queries] {
		keys, values := t.Keys[head/group], t.Values[head/group]
		seen := len(keys) - t.Later
		first, end := max(seen-a.Window, 0), seen+min(t.Later, a.Window-1)
		results, tolerances := softmax.Attend(query, keys[first:end], values[first:end], float64(a.Scale))
		r.Values, r.Tolerances = append(r.Values, results...), append(r.Tolerances, tolerances...)
	}
	return []Result{r}
}

// Examples implements [Op]. The windows lie on both sides of a tree's depth, a page and a GPU's
// piece of 128 positions.
func (WindowAttend) Examples() []Example {
	attend := func(b backend.Backend, o Op) {
		a := o.(WindowAttend)
		b.Attend(a.At, a.Dst, a.Queries, a.Scale)
	}
	example := func(name string, cache backend.CacheLayout, heads int, scale float32, window int) Example {
		a := WindowAttend{Dst: shape(heads, cache.ValueDim), Queries: shape(heads, cache.KeyDim), Scale: scale, Window: window}
		return Example{Name: name, Op: a, Cache: cache, Same: attend}
	}
	grouped := backend.CacheLayout{Heads: 2, KeyDim: 21, ValueDim: 35}
	latent := backend.CacheLayout{Heads: 1, KeyDim: 52, ValueDim: 36, Latent: true}
	return []Example{
		example("GQA over 3", grouped, 6, 0.2, 3),
		example("GQA over 32", grouped, 4, 0.2, 32),
		example("MHA over 1", backend.CacheLayout{Heads: 2, KeyDim: 8, ValueDim: 8}, 2, 0.3, 1),
		example("sharp MQA over 150", backend.CacheLayout{Heads: 1, KeyDim: 16, ValueDim: 12}, 2, 4, 150),
		example("latent over 5", latent, 5, 0.14, 5),
		example("latent over 37", latent, 2, 0.14, 37),
		example("a window of 0", grouped, 6, 0.2, 0),
		example("a negative window", grouped, 6, 0.2, -1),
		example("a scale of 0", grouped, 6, 0, 3),
		example("queries that do not fill their groups", grouped, 3, 0.2, 3),
	}
}
