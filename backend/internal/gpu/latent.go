package gpu

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

// latentAttend does all that comes before the attention in one launch, apart from products that need a kernel of their own.
func (b *Backend) latentAttend(o op.LatentAttend) {
	s, dst, queries, keys := b.cacheView(o.At), b.view(o.Dst), b.view(o.Queries), b.view(o.Keys)
	up, scales, request := b.expandable(o.Up), b.vector(o.Norm, s.ValueDim), planRequest{cache: s.cache}
	if o.Rotary != nil {
		request.rotary = held[rotary](b, o.Rotary)
		b.require(2*len(request.rotary.Frequencies) == s.KeyDim-s.ValueDim, "in LatentAttend, the rotary table does not fit the cache")
	}
	if !b.valid("LatentAttend", o, op.Sizes{Cache: s.CacheLayout, Tokens: s.plan.count()}) {
		return
	}
	grid, normThreads := b.multiplyShape(kernels.MultiplyFloats), b.byRow(keys.rows, s.ValueDim).threads
	if normThreads > grid.threads || s.ValueDim > kernels.NormValues*normThreads || o.Heads > mostHeads {
		o.Unfused(b)
		return
	}
	toLatent := b.headMatrices(up, backend.Heads{Count: o.Heads, To: o.PlainDim, Transposed: true})
	toValues := b.headMatrices(up, backend.Heads{Count: o.Heads, From: o.PlainDim, To: o.PlainDim + dst.cols})
	scratch := b.borrow(floatBytes * queries.rows * (s.KeyDim + s.ValueDim))
	defer b.give(scratch)
	use := b.usePlan(s.plan, request)
	if !b.ok() {
		return
	}
	mixed := denseView(scratch.address, queries.rows, s.ValueDim)
	absorbed := denseView(scratch.address+uint64(floatBytes*queries.rows*s.ValueDim), queries.rows, s.KeyDim)
	plain, latent := view{queries.View, queries.rows, o.PlainDim}, view{absorbed.View, queries.rows, s.ValueDim}

	args := kernels.AbsorbArgs{
		Cache: s.layer(use), Queries: queries.View, Keys: keys.View, Absorbed: absorbed.View, Scale: scales, Turns: use.turns,
		Tokens: int32(use.count), Heads: int32(o.Heads), PlainDim: int32(o.PlainDim), NormThreads: int32(normThreads), Epsilon: o.Epsilon,
		Adjacent: kernels.FlagOf(request.rotary != nil && request.rotary.Adjacent),
	}
	products, productGrid, inside := b.headProducts(latent, plain, toLatent, o.Heads)
	if inside {
		args.Products, args.ProductBlocks = products, int32(productGrid.x)
	}
	grid.x = int(args.ProductBlocks) + use.count + ceilDiv(use.count*(o.Heads+1), kernels.MultiplyWarps)
	if launch(b, kernels.Absorb, grid, args); !inside {
		b.multiplyHeads(latent, plain, toLatent, o.Heads)
	}
	b.launchAttention(s, mixed, absorbed, 0, o.Scale, min(cmp.Or(o.Window, noWindow), noWindow), 0)
	if b.ok() {
		b.multiplyHeads(dst, mixed, toValues, o.Heads)
	}
}
