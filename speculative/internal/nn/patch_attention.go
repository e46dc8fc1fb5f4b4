package nn

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// PatchAttention is attention in which each patch of an image sees all the patches. First every patch goes through
// Remember, and then every patch goes through Add. Both take runs of any length.
type PatchAttention struct {
	backend                   backend.Backend
	placement                 *placement.Model
	query, key, value, output linear
	// layout has one device's heads.
	layout backend.CacheLayout
	layer  int
}

// PatchAttention loads that attention from two modules with biases. The first stacks the rows of the queries, keys
// and values.
func (m Module) PatchAttention(stacked, output string, hidden, heads int) *PatchAttention {
	w, at := m.model, m.place.Block(heads, heads)
	w.Fail(cmp.Or(op.Check(w.Backend, op.Turn{}), op.Check(w.Backend, op.Attention{})))
	inputs := m.stacked(at.ByOutputs(heads), stacked, 3, hidden, hidden)
	a := &PatchAttention{
		backend: w.Backend, placement: w.Placement, layer: m.layer, query: inputs[0], key: inputs[1], value: inputs[2],
		output: m.linear(at.ByInputs(heads), Linear{Name: output, Bias: true}, hidden, hidden),
		layout: backend.CacheLayout{Layers: 1, Heads: at.Own(heads), KeyDim: hidden / heads, ValueDim: hidden / heads, Format: quant.BF16, Arithmetic: w.Arithmetic},
	}
	if w.Cache.Format == quant.F32 { // a smaller type would save nothing, as only one layer is kept
		a.layout.Format = quant.F32
	}
	return a
}

// stacked loads a module with a bias as count parts, each with the given number of outputs.
func (m Module) stacked(at placement.Place, name string, count, outputs, inputs int) []linear {
	w, parts := m.model, make([]linear, count)
	weights, biases := w.Linear(m.Name(name), count*outputs, inputs), w.Floats(m.Name(name+".bias"), count*outputs)
	for i := 0; i < count && !w.Failed(); i++ {
		parts[i] = linear{m.loadMatrix(at, w.Rows(weights, i*outputs, outputs)), w.LoadAsVector(at, w.Rows(biases, i*outputs, outputs))}
	}
	return parts
}

// A PatchCache holds one image's keys and values, for one layer at a time.
type PatchCache struct {
	cache backend.Cache
	pages []int
	// last is the plan of the last patch alone, which sees all the others.
	last backend.Plan
}

// NewCache makes a cache that serves every layer of this shape. If that fails, the backend reports an error when the
// cache is used.
func (a *PatchAttention) NewCache(patches int) *PatchCache {
	layout := a.layout
	layout.Pages = (patches + backend.PageSize - 1) / backend.PageSize
	c := &PatchCache{pages: speculative.Chain(0, layout.Pages)}
	if cache, err := a.placement.NewCache(layout, []int{a.layer}); err == nil {
		c.cache = cache
	}
	c.last = a.backend.Plan(c.batch(patches-1, 1))
	return c
}

func (c *PatchCache) batch(first, count int) backend.Batch {
	return backend.Batch{{Pages: c.pages, Committed: first, Parents: speculative.Chain(speculative.Root, count), New: count}}
}

// Release frees the cache.
func (c *PatchCache) Release() {
	if c.last.Release(); c.cache != nil {
		c.cache.Release()
	}
}

// Remember caches the keys and values of x, which has the patches from first on. See [op.Turn] for turns.
func (a *PatchAttention) Remember(c *PatchCache, first int, x, turns backend.Tensor) {
	b, dim := a.backend, a.layout.KeyDim
	k, v, plan := b.Alloc(x.Rows, a.layout.Heads*dim), b.Alloc(x.Rows, a.layout.Heads*dim), b.Plan(c.batch(first, x.Rows))
	defer plan.Release()
	defer b.Free(k, v)
	b.MatMul(x, a.key.into(k), a.value.into(v))
	op.Run(b, op.Turn{X: k, Turns: turns})
	b.Store(backend.CacheLayer{Cache: c.cache, Plan: plan}, k.Reshape(dim), v.Reshape(dim))
}

// Add adds the attention of x to residual. The backend's attention is causal, so the queries are passed as extra
// heads of the last patch, which sees all the others.
func (a *PatchAttention) Add(c *PatchCache, residual, x, turns backend.Tensor) {
	b, heads, dim := a.backend, a.layout.Heads, a.layout.KeyDim
	byPatch, queries, mixed := b.Alloc(x.Rows, heads*dim), b.Alloc(heads*x.Rows, dim), b.Alloc(heads*x.Rows, dim)
	defer b.Free(byPatch, queries, mixed)
	b.MatMul(x, a.query.into(byPatch))
	op.Run(b, op.Turn{X: byPatch, Turns: turns})
	b.Gather(queries, byPatch.Reshape(dim), transposed(x.Rows, heads))
	op.Run(b, op.Attention{Wide: true, At: backend.CacheLayer{Cache: c.cache, Plan: c.last}, Dst: mixed, Queries: queries, Scale: float32(1 / math.Sqrt(float64(dim)))})
	b.Gather(byPatch.Reshape(dim), mixed, transposed(heads, x.Rows))
	b.MatMul(byPatch, a.output.onto(residual))
}

// transposed lists the cells of a grid column by column.
func transposed(rows, cols int) []int {
	cells := make([]int, 0, rows*cols)
	for col := range cols {
		for row := range rows {
			cells = append(cells, row*cols+col)
		}
	}
	return cells
}
