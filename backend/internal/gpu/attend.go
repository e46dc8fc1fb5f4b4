package gpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// An attentionKernel is a kernel for a cache, with what its blocks need.
type attentionKernel struct {
	kernel                     kernels.Kernel
	queries, threads, shared   int
	stagedCols, stagedValueCol int
	// sharing is the blocks that a multiprocessor holds.
	sharing int
}

// attentionKernelFor depends on nothing about the tokens, as kernels differ in their last bits.
func (b *Backend) attentionKernelFor(c *cache, sinks bool) attentionKernel {
	lanes, buffers := b.vendor.Lanes, 1
	if lanes == 32 {
		buffers = 2
	}
	threads := b.threadsFor(c.ValueDim, 256)
	plain := attentionKernel{kernel: kernels.AttendPlain, threads: threads, shared: kernels.ReduceBytes + floatBytes*threads}
	index := slices.IndexFunc(kernels.Tilings[:], func(t kernels.Tiling) bool {
		return (t.Type == kernels.BF16) == (c.Format == quant.BF16) && c.KeyDim <= t.KeyDim && c.ValueDim <= t.ValueDim
	})
	if index < 0 || sinks && kernels.Tilings[index].KeyDim > kernels.MostSinkDim {
		return plain
	}
	tiling := kernels.Tilings[index]
	a := attentionKernel{kernel: kernels.AttendTiled + kernels.Kernel(index), sharing: tiling.Blocks, stagedCols: roundUp(c.KeyDim, kernels.StepCols) + chunkCols}
	if !c.Latent {
		a.stagedValueCol = a.stagedCols - chunkCols
		a.stagedCols += roundUp(c.ValueDim, kernels.StepCols)
	}
	if tiling.TeamWarps > 1 { // which add up their scores
		a.shared = tiling.Teams * tiling.TeamWarps * kernels.TileRows * kernels.TileKeys * floatBytes
	}
	a.queries, a.threads = tiling.Teams*kernels.TileRows, tiling.Teams*tiling.TeamWarps*lanes
	a.shared += buffers * kernels.TileKeys * a.stagedCols * quant.F16.FloatBytes()
	const softmaxBytes = 2 * floatBytes
	a.shared += a.threads * kernels.TileRows / b.width() * softmaxBytes

	if a.shared > kernels.SharedBytes(lanes) || c.Heads > mostGridY || c.Format == quant.F32 || b.plain[a.kernel] {
		return plain
	}
	return a
}

// noWindow is longer than any context.
const noWindow = math.MaxInt32

// Attend implements [backend.Backend].
func (b *Backend) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	b.attend("Attend", op.Attention{At: at, Dst: dst, Queries: queries, Scale: scale})
}

// attend ignores o.Wide, since a block of the tiled kernels takes any number of queries to one head.
func (b *Backend) attend(name string, o op.Attention) {
	s, d, q := b.cacheView(o.At), b.view(o.Dst), b.view(o.Queries)
	if o.Sinks != nil {
		held[weight](b, o.Sinks)
	}
	if !b.valid(name, o, op.Sizes{Cache: s.CacheLayout, Tokens: s.plan.count()}) {
		return
	}
	window, lead := min(cmp.Or(o.Window, noWindow), noWindow), 0
	if o.Ahead {
		lead = min(window, s.plan.count()) - 1
	}
	if logits := b.optionalVectors(o.Sinks, 1, q.rows/s.plan.count()); b.ok() {
		b.launchAttention(s, d, q, logits, o.Scale, window, lead)
	}
}

// mostPartialBytes lets about 64 of Kimi's requests, each of 32 queries and 128K tokens, share out their contexts.
const mostPartialBytes = 512 << 20

func (b *Backend) launchAttention(s cacheView, dst, queries view, sinks kernels.Ptr[float32], scale float32, window, lead int) {
	a, group, partialCols := b.attentionKernelFor(s.cache, sinks != 0), queries.rows/s.heads(), roundUp(s.ValueDim, chunkCols)
	request, partialBytes := planRequest{cache: s.cache}, s.Heads*(partialCols+kernels.PartialHeaderCols)*floatBytes
	if a.kernel != kernels.AttendPlain {
		request.blocking = blocking{group: group, most: a.queries, window: window, lead: lead, resident: int(b.multiprocessors) * a.sharing / s.Heads}
		if !b.splitsInTurn {
			request.mostPartials = mostPartialBytes / partialBytes
		}
	}
	var partials span
	use := b.usePlan(s.plan, request)
	// With less memory, more contexts are left whole.
	for use.partials > 0 {
		var err error
		if partials, err = b.pool.takeHigh(use.partials * partialBytes); err == nil {
			defer b.give(partials)
			break
		}
		request.mostPartials = use.partials / 4
		use = b.usePlan(s.plan, request)
	}
	if !b.ok() {
		return
	}
	layer := s.layer(use)
	args := kernels.AttendArgs{
		Cache: layer, Dst: dst.View, Queries: queries.View, Tasks: use.tasks, Foldings: use.foldings, Partials: kernels.Ptr[float32](partials.address),
		Cuts: cuts, Group: int32(group), BlockQueries: int32(use.blockQueries), PartialCols: int32(partialCols), Window: int32(window), Lead: int32(lead),
		Exponent:   float32(float64(scale) * float64(layer.KeyScale) * math.Log2E),
		StagedCols: int32(a.stagedCols), StagedValueCol: int32(a.stagedValueCol), Sinks: sinks,
	}
	if a.kernel == kernels.AttendPlain {
		launch(b, a.kernel, shape{x: queries.rows, threads: a.threads, shared: a.shared}, args)
		return
	}
	if launch(b, a.kernel, shape{x: use.blocks, y: s.Heads, threads: a.threads, shared: a.shared}, args); use.partials > 0 {
		launch(b, kernels.Fold, shape{
			x: use.queryBlocks * use.blockQueries, y: s.Heads, z: ceilDiv(s.ValueDim, kernels.FoldThreads),
			threads: kernels.FoldThreads, shared: use.queryPartials * kernels.FoldBytes,
		}, args)
	}
}
