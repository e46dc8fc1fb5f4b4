package gpu

import (
	"math"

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
}

// attentionKernelFor depends on the cache alone, as kernels differ in their last bits.
func (b *Backend) attentionKernelFor(c *cache) attentionKernel {
	lanes, buffers := b.vendor.Lanes, 1
	if lanes == 32 {
		buffers = 2
	}
	a := attentionKernel{kernel: kernels.AttendNarrowF16, stagedCols: roundUp(c.KeyDim, kernels.StepCols) + chunkCols}
	if !c.Latent {
		a.stagedValueCol = a.stagedCols - chunkCols
		a.stagedCols += roundUp(c.ValueDim, kernels.StepCols)
	}
	teams, teamWarps := kernels.NarrowTeams, kernels.NarrowTeamWarps
	if c.KeyDim > kernels.NarrowKeyDim || c.ValueDim > kernels.NarrowValueDim {
		a.kernel, teams, teamWarps = kernels.AttendWideF16, kernels.WideTeams, kernels.WideTeamWarps
		a.shared = teams * teamWarps * kernels.TileRows * kernels.TileKeys * floatBytes
	}
	if c.Format == quant.BF16 {
		a.kernel += kernels.AttendNarrowBF16 - kernels.AttendNarrowF16
	}
	a.queries, a.threads = teams*kernels.TileRows, teams*teamWarps*lanes
	a.shared += buffers * kernels.TileKeys * a.stagedCols * quant.F16.FloatBytes()

	fits := c.KeyDim <= kernels.WideKeyDim && c.ValueDim <= kernels.WideValueDim && a.shared <= kernels.SharedBytes(lanes) && c.Heads <= mostGridY
	if !fits || c.Format == quant.F32 || b.plain[a.kernel] {
		threads := b.threadsFor(c.ValueDim, 256)
		return attentionKernel{kernel: kernels.AttendPlain, threads: threads, shared: kernels.ReduceBytes + floatBytes*threads}
	}
	return a
}

// noWindow is longer than any context.
const noWindow = math.MaxInt32

// Attend implements [backend.Backend].
func (b *Backend) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	b.attend("Attend", op.WindowAttend{At: at, Dst: dst, Queries: queries, Scale: scale, Window: noWindow})
}

func (b *Backend) attend(name string, o op.WindowAttend) {
	s, d, q := b.cacheView(o.At), b.view(o.Dst), b.view(o.Queries)
	if !b.valid(name, o, op.Sizes{Cache: s.CacheLayout, Tokens: s.plan.count()}) {
		return
	}
	a, group, window := b.attentionKernelFor(s.cache), q.rows/s.heads(), min(o.Window, noWindow)
	work := s.plan.schedule(blocking{group, max(a.queries, 1), window})
	layer, ok := b.sendCacheView(s, work.blocks.paddedSize()+work.splitEnds.paddedSize()+work.splitRanges.paddedSize())
	if !ok {
		return
	}
	args := kernels.AttendArgs{
		Cache: layer, Dst: d.View, Queries: q.View, Group: int32(group), Window: int32(window),
		Exponent:   float32(float64(o.Scale) * float64(layer.KeyScale) * math.Log2E),
		StagedCols: int32(a.stagedCols), StagedValueCol: int32(a.stagedValueCol),
	}
	if a.kernel == kernels.AttendPlain {
		launch(b, a.kernel, shape{x: q.rows, threads: a.threads, shared: a.shared}, args)
		return
	}
	args.Blocks, args.SplitEnds, args.SplitRanges = work.blocks.sent(b), work.splitEnds.sent(b), work.splitRanges.sent(b)
	grid := shape{x: len(work.blocks.values), y: s.Heads, threads: a.threads, shared: a.shared}

	// Few queries cannot fill the card, so their splits run side by side if there is memory. The bits are the same.
	const enoughBlocks, mostQueries = 256, 4096
	if splits := work.splits; splits > 1 && !b.splitsInTurn && grid.x*grid.y < enoughBlocks && q.rows <= mostQueries {
		if partials, err := b.pool.takeHigh(q.rows * splits * (s.ValueDim + 2) * floatBytes); err == nil {
			defer b.give(partials)
			args.Partials, args.Splits, grid.z = kernels.Ptr[float32](partials.address), int32(splits), splits
		}
	}
	if launch(b, a.kernel, grid, args); args.Partials != 0 {
		launch(b, kernels.Fold, b.byColumn(d.rows, d.cols), args)
	}
}
