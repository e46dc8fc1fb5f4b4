package op

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// SinkAttend is [backend.Backend.Attend] in which each query head has one more term in its softmax: a sink,
// whose value is zero. Sinks is a vector with the logit of each, which Scale does not multiply.
type SinkAttend struct {
	At      backend.CacheLayer
	Dst     backend.Tensor `op:"dst"`
	Queries backend.Tensor
	Sinks   backend.Weight
	Scale   float32
	// Window, unless it is 0, is that of a [WindowAttend].
	Window int
}

// WindowTokens implements [Windowed].
func (a SinkAttend) WindowTokens() int { return a.Window }

// Plain returns the operation without its sinks.
func (a SinkAttend) Plain() WindowAttend {
	return WindowAttend{a.At, a.Dst, a.Queries, a.Scale, cmp.Or(a.Window, math.MaxInt)}
}

// Validate implements [Op].
func (a SinkAttend) Validate(sizes Sizes) error {
	if err := a.Plain().Validate(sizes); err != nil {
		return err
	}
	if !hasShape(a.Sinks, 1, a.Queries.Rows/sizes.Tokens) {
		return errors.New("there is not one sink for each query head")
	}
	return nil
}

// Reference implements [Basic]. The sink is a key that lies along a dimension of its own.
func (a SinkAttend) Reference(t Token) []Result {
	var r Result
	softmax, group, scale := reference.SoftmaxFor(t.Cache, t.MatrixUnits), a.Queries.Rows/t.Cache.Heads, float64(a.Scale)
	for head, query := range t.Tensors[a.Queries] {
		first := max(len(t.Keys[0])-a.Plain().Window, 0)
		keys := [][]float64{append(make([]float64, len(query)), t.Weights[a.Sinks][0][head]/scale)}
		for _, key := range t.Keys[head/group][first:] {
			keys = append(keys, append(slices.Clip(key), 0))
		}
		values := append([][]float64{make([]float64, a.Dst.Cols)}, t.Values[head/group][first:]...)
		results, tolerances := softmax.Attend(append(slices.Clip(query), 1), keys, values, scale)
		r.Values, r.Tolerances = append(r.Values, results...), append(r.Tolerances, tolerances...)
	}
	return []Result{r}
}

// Examples implements [Op].
func (SinkAttend) Examples() []Example {
	example := func(name string, cache backend.CacheLayout, heads, sinks, window int) Example {
		a := SinkAttend{Dst: shape(heads, cache.ValueDim), Queries: shape(heads, cache.KeyDim), Sinks: ExampleWeight{Rows: 1, Cols: sinks}, Scale: 0.2, Window: window}
		return Example{Name: name, Op: a, Cache: cache}
	}
	grouped := backend.CacheLayout{Heads: 2, KeyDim: 20, ValueDim: 35}
	return []Example{
		example("GQA over 8", grouped, 6, 6, 8),
		example("MQA", backend.CacheLayout{Heads: 1, KeyDim: 16, ValueDim: 16}, 2, 2, 0),
		example("a sink for each head of the cache", grouped, 6, 2, 0),
		example("a negative window", grouped, 6, 6, -1),
	}
}
