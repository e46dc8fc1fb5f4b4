package gpu

import (
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/quant"
)

// An attender is a kernel for a cache, with what its blocks need.
type attender struct {
	kernel                     kernels.Kernel
	queries, threads, shared   int
	stagedCols, stagedValueCol int
}

// attenderFor depends on the cache alone, as kernels differ in their last bits.
func (b *Backend) attenderFor(c *cache) attender {
	lanes, buffers := b.vendor.Lanes, 1
	if lanes == 32 {
		buffers = 2
	}
	a := attender{kernel: kernels.AttendNarrowF16, stagedCols: roundUp(c.KeyDim, kernels.StepCols) + chunkCols}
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
		return attender{kernel: kernels.AttendPlain, threads: threads, shared: kernels.ReduceBytes + floatBytes*threads}
	}
	return a
}

// Attend implements [backend.Backend].
func (b *Backend) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	s, d, q := b.site(at), b.view(dst), b.view(queries)
	group := q.rows / max(s.heads(), 1)
	fits := group > 0 && q.rows == s.heads()*group && d.rows == q.rows && q.cols == s.KeyDim && d.cols == s.ValueDim
	if !b.require(fits, "Attend: the shapes do not fit the cache or the plan") || !b.require(scale > 0, "Attend: the scale is not positive") {
		return
	}
	a := b.attenderFor(s.cache)
	blocks, splitEnds := s.plan.queryBlocks(blocking{group, max(a.queries, 1)}), s.plan.splits()
	layer, ok := b.sendSite(s, blocks.postage()+splitEnds.postage())
	if !ok {
		return
	}
	args := kernels.AttendArgs{
		Cache: layer, Dst: d.View, Queries: q.View, Group: int32(group),
		Exponent:   float32(float64(scale) * float64(layer.KeyScale) * math.Log2E),
		StagedCols: int32(a.stagedCols), StagedValueCol: int32(a.stagedValueCol),
	}
	if a.kernel == kernels.AttendPlain {
		launch(b, a.kernel, shape{x: q.rows, threads: a.threads, shared: a.shared}, args)
		return
	}
	args.Blocks, args.SplitEnds = blocks.sent(b), splitEnds.sent(b)
	grid := shape{x: len(blocks.values), y: s.Heads, threads: a.threads, shared: a.shared}

	// Few queries cannot fill the card, so their splits run side by side if there is memory. The bits are the same.
	const enoughBlocks, mostQueries = 256, 4096
	if splits := len(splitEnds.values); splits > 1 && !b.splitsInTurn && grid.x*grid.y < enoughBlocks && q.rows <= mostQueries {
		if partials, err := b.pool.takeHigh(q.rows * splits * (s.ValueDim + 2) * floatBytes); err == nil {
			defer b.give(partials)
			args.Partials, args.Splits, grid.z = kernels.Ptr[float32](partials.address), int32(splits), splits
		}
	}
	if launch(b, a.kernel, grid, args); args.Partials != 0 {
		launch(b, kernels.Fold, b.byColumn(d.rows, d.cols), args)
	}
}

const shortestSplit = 128

// splits returns the fixed positions at which contexts are cut. Short splits serve short
// contexts, and long ones keep partial results few. Some are spare, so that a graph lasts.
func (p *plan) splits() *parcel[int32] {
	const spareUpTo = 4
	ends := p.splitEnds.values
	for end := 0; p.splitEnds.values == nil && (end < p.longest || len(ends) > 1 && len(ends)%spareUpTo != 0); ends = append(ends, int32(end)) {
		switch {
		case end < 2<<10:
			end += shortestSplit
		case end < 32<<10:
			end += 512
		default:
			end += 2048
		}
	}
	p.splitEnds.values = ends
	return &p.splitEnds
}

// A blocking has a group of queries for each token and head of the cache, and up to so many in a block.
type blocking struct{ group, most int }

// queryBlocks lets the tokens of a chain share blocks. One on a branch sees other rows, and has its own.
func (p *plan) queryBlocks(by blocking) *parcel[kernels.QueryBlock] {
	if blocks := p.blocks[by]; blocks != nil {
		return blocks
	}
	blocks, tokens := new(parcel[kernels.QueryBlock]), p.tokens.values
	for first, end := 0, 1; first < len(tokens); end++ {
		if end < len(tokens) && tokens[end].Pages == tokens[first].Pages && tokens[end].Span == tokens[end].Seen {
			continue
		}
		for query := first * by.group; query < end*by.group; query += by.most {
			blocks.values = append(blocks.values, kernels.QueryBlock{First: int32(query), Count: int32(min(by.most, end*by.group-query))})
		}
		first = end
	}
	p.blocks[by] = blocks
	return blocks
}
