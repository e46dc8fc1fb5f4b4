package gpu

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// A chunk is one load, and has chunkCols 16-bit values. Keys and values are padded to whole chunks.
const chunkBytes, chunkCols = 16, 8

// A cache claims memory for a page, in all its layers, at first use.
type cache struct {
	resourceBase
	backend.CacheLayout
	pages             pageAddresses
	rowCols, valueCol int
}

// NewCache implements [backend.Backend].
func (b *Backend) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	if err := cmp.Or(b.failure, layout.Check()); err != nil {
		return nil, b.named(err)
	}
	padded := func(cols int) int { return roundUp(cols, max(chunkCols, chunkBytes/layout.Format.FloatBytes())) }
	c := &cache{resourceBase: resourceBase{owner: b}, CacheLayout: layout, rowCols: padded(layout.KeyDim)}
	if !layout.Latent {
		c.valueCol, c.rowCols = c.rowCols, c.rowCols+padded(layout.ValueDim)
	}
	return c, nil
}

func (c *cache) rowBytes() int { return c.rowCols * c.Format.FloatBytes() }

func (c *cache) headBytes() int { return backend.PageSize * c.rowBytes() }

// pageAddresses has 0 for a page without memory. Pages are numbered densely in practice, and a pass looks up thousands.
type pageAddresses struct {
	low  []uint64
	high map[int]uint64
}

func (a *pageAddresses) of(page int) uint64 {
	if uint(page) < uint(len(a.low)) {
		return a.low[page]
	}
	return a.high[page]
}

func (a *pageAddresses) set(page int, address uint64) {
	const lowPages = 1 << 22
	if page < lowPages {
		a.low = append(a.low, make([]uint64, max(page+1-len(a.low), 0))...)
		a.low[page] = address
		return
	}
	if a.high == nil {
		a.high = make(map[int]uint64)
	}
	a.high[page] = address
}

// pageAddress records a fault if the page does not exist, or there is no room for it.
func (b *Backend) pageAddress(c *cache, page int) uint64 {
	address := c.pages.of(page)
	if address == 0 && b.require(page >= 0 && page < c.Pages, "a page is outside the cache") {
		var err error
		if address, err = c.take(c.Layers * c.Heads * c.headBytes()); b.fail(err) {
			c.pages.set(page, address)
		}
	}
	return address
}

// A cacheView is a checked [backend.CacheLayer].
type cacheView struct {
	*cache
	plan *plan
	at   backend.CacheLayer
}

func (b *Backend) cacheView(at backend.CacheLayer) cacheView {
	s := cacheView{held[cache](b, at.Cache), held[plan](b, at.Plan), at}
	b.require(at.Layer >= 0 && at.Layer < s.Layers, "a layer is outside the cache")
	return s
}

// heads counts those of all the plan's tokens.
func (s cacheView) heads() int { return s.plan.count() * s.Heads }

// layer takes the result of a request for this cache.
func (s cacheView) layer(use planUse) kernels.CacheLayer {
	layer := kernels.CacheLayer{
		Tokens: use.tokens, Branches: use.branches, Pages: use.pages, Offset: int64(s.at.Layer * s.Heads * s.headBytes()),
		Format: floatKinds[s.Format], Heads: int32(s.Heads), KeyDim: int32(s.KeyDim), ValueDim: int32(s.ValueDim),
		RowCols: int32(s.rowCols), ValueCol: int32(s.valueCol), KeyScale: 1, ValueScale: 1,
	}
	if s.Format == quant.FP8 {
		if layer.KeyScale, layer.ValueScale = cmp.Or(s.at.KeyScale, 1), cmp.Or(s.at.ValueScale, 1); s.Latent {
			layer.ValueScale = layer.KeyScale
		}
	}
	return layer
}

// Store implements [backend.Backend].
func (b *Backend) Store(at backend.CacheLayer, keys, values backend.Tensor) {
	s, k := b.cacheView(at), b.view(keys)
	v := view{rows: k.rows, cols: s.ValueDim}
	if !s.Latent {
		v = b.view(values)
	}
	if !b.require(k.rows == s.heads() && k.cols == s.KeyDim && v.rows == k.rows && v.cols == s.ValueDim, "in Store, the shapes do not fit the cache or the plan") {
		return
	}
	if use := b.usePlan(s.plan, planRequest{cache: s.cache}); b.ok() {
		launch(b, kernels.Store, shape{x: k.rows, threads: b.threadsFor(s.rowCols, kernels.MostThreads)}, kernels.StoreArgs{Cache: s.layer(use), Keys: k.View, Values: v.View})
	}
}

func (b *Backend) storeHeads(o op.StoreHeads) {
	// With more rows, the launches that are saved matter less than a block for every row costs.
	const mostQueries = 8 << 10
	s, q, k, v, r := b.cacheView(o.At), b.view(o.Queries), b.view(o.Keys), b.view(o.Values), held[rotary](b, o.Rotary)
	queryNorm, keyNorm := b.optionalVectors(o.QueryNorm, 1, q.cols), b.optionalVectors(o.KeyNorm, 1, k.cols)
	b.require(2*len(r.Frequencies) == o.Rotated, "in StoreHeads, the rotary table does not fit the rotated columns")
	if !b.valid("StoreHeads", o, op.Sizes{Cache: s.CacheLayout, Tokens: s.plan.count()}) {
		return
	}
	if q.rows > mostQueries {
		o.Unfused(b)
		return
	}
	grid := b.byRow(k.rows+q.rows, k.cols)
	if keyNorm == 0 && queryNorm == 0 { // no sum depends on the threads
		grid.threads = b.threadsFor(s.rowCols, kernels.MostThreads)
	}
	if use := b.usePlan(s.plan, planRequest{cache: s.cache, rotary: r}); b.ok() {
		launch(b, kernels.Store, grid, kernels.StoreArgs{
			Cache: s.layer(use), Keys: k.View, Values: v.View, Queries: r.args(q, use),
			QueryNorm: queryNorm, KeyNorm: keyNorm, KeyRows: int32(k.rows), Epsilon: o.Epsilon,
		})
	}
}

// Recall implements [backend.Backend].
func (b *Backend) Recall(dst backend.Tensor, at backend.CacheLayer) {
	s, d := b.cacheView(at), b.view(dst)
	if !b.require(s.Latent && d.rows == s.heads() && d.cols == s.KeyDim, "in Recall, the cache is not latent, or the shape does not fit it or the plan") {
		return
	}
	if use := b.usePlan(s.plan, planRequest{cache: s.cache}); b.ok() {
		launch(b, kernels.Recall, b.byRow(d.rows, d.cols), kernels.RecallArgs{Cache: s.layer(use), Dst: d.View})
	}
}

// MoveSlots implements [backend.Backend].
func (b *Backend) MoveSlots(resource backend.Cache, moves []backend.Move) {
	c, rows := held[cache](b, resource), make([]uint64, 0, 2*len(moves))
	for _, move := range moves {
		for _, slot := range []int{move.From, move.To} {
			if b.require(slot >= 0, "in MoveSlots, a slot is negative") {
				rows = append(rows, b.pageAddress(c, slot/backend.PageSize)+uint64(slot%backend.PageSize*c.rowBytes()))
			}
		}
	}
	if sent, ok := sendAlone(b, rows); ok && len(moves) > 0 {
		launch(b, kernels.Move, shape{x: c.Layers * c.Heads, threads: b.threadsFor(c.rowBytes()/8, kernels.MostThreads)},
			kernels.MoveArgs{Moves: sent, HeadBytes: int64(c.headBytes()), Count: int32(len(moves)), RowBytes: int32(c.rowBytes())})
	}
}
