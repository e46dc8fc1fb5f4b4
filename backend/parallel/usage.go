package parallel

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// atLoad gives the scales of the formats that a weight can be packed to. FP8 has one scale for each row.
var atLoad = map[quant.Format]quant.Scales{
	quant.Int8:  {Format: quant.F16, BlockRows: 1, BlockCols: quant.Int8Group},
	quant.Int4:  {Format: quant.F16, BlockRows: 1, BlockCols: quant.Int8Group},
	quant.MXFP4: {Format: quant.E8M0, BlockRows: 1, BlockCols: 32},
	quant.NVFP4: {Format: quant.FP8, BlockRows: 1, BlockCols: 16, Global: make([]byte, floatBytes)},
	quant.FP8:   {BlockRows: 1},
}

// groupSizeOf returns how many neighbours share a scale, or 0 if the format does not fix that.
func groupSizeOf(format quant.Format) int { return atLoad[format].BlockCols }

func (d sharding) sizes(c cut) []int64 {
	m := d.matrix
	if d.packing != "" {
		floats := m.Format
		if floats == quant.F16 {
			floats = quant.F32
		}
		m.Format, m.Scales = d.packing, atLoad[d.packing]
		m.Scales.Format, m.Scales.BlockCols = cmp.Or(m.Scales.Format, floats), cmp.Or(m.Scales.BlockCols, m.Cols)
	}
	sizes := make([]int64, len(c.Parts))
	for i, own := range c.Parts {
		if c.ByColumns {
			m.Cols = own.length()
		} else {
			m.Rows = own.length()
		}
		if own.length() > 0 {
			sizes[i] = m.Size()
		}
	}
	return sizes
}

func (g *group) usageOf(stage int) []placement.Usage {
	return g.usage[stage*g.layout.Tensor:][:g.layout.Tensor]
}

// occupy counts a resource in the usage of its stages' ranks, until it is released.
func (h *handle) occupy(size func(usage *placement.Usage, index int, sign int64)) {
	h.size = size
	h.count(1)
}

func (h *handle) count(sign int64) {
	for stage := range h.stages.each() {
		for i := 0; h.size != nil && i < h.owner.layout.Tensor; i++ {
			h.size(&h.owner.usageOf(stage)[i], i, sign)
		}
	}
}

func trafficOf(script backend.Script, layout backend.StateLayout) (bytes int64) {
	for _, move := range script {
		switch {
		case move.Slot == backend.NoSlot:
		case move.Action == backend.Restore || move.Action == backend.Save:
			bytes += int64(layout.StateBytes())
		default:
			bytes += int64(layout.RecordBytes())
		}
	}
	return bytes
}

// workOf is usageOf if work is counted, and otherwise empty.
func (g *group) workOf(stage int) []placement.Usage {
	if g.coordinator != nil || g.err != nil || g.refusal != nil {
		return nil
	}
	return g.usageOf(stage)
}

func (g *group) countRead(stage int, bytes []int64, share float64) {
	work := g.workOf(stage)
	for i := range work {
		work[i].Work.WeightsRead += int64(math.Round(share * float64(bytes[i])))
	}
}

func (g *group) countExperts(list *expertList, choices backend.Tensor) {
	if g.coordinator == nil {
		g.countRead(list.stage, list.bytes, 1-math.Pow(1-float64(choices.Cols)/float64(list.experts), float64(choices.Rows)))
	}
}

// countAttention takes a window of 0 for the whole context.
func (g *group) countAttention(stage int, at backend.CacheLayer, window int) {
	work := g.workOf(stage)
	for i := range work {
		bytes, w := int64(at.Plan.(*batchPlan).sequences)*at.Cache.(*cache).layerBytes(), &work[i].Work
		if window == 0 {
			w.CacheRead += bytes
		} else {
			w.WindowRead, w.Window = w.WindowRead+bytes, max(w.Window, int64(window))
		}
	}
}

func (g *group) countRecurrence(stage int, p *statePlan) {
	work := g.workOf(stage)
	for i := range work {
		work[i].Work.States += p.layerBytes
	}
}

// countExchange takes the number of values that each rank of the stage sends in all.
func (g *group) countExchange(stage int, values func(rank int) int) {
	work := g.workOf(stage)
	for i := range work {
		work[i].Work.Sent += floatBytes * int64(values(i))
		work[i].Work.Exchanges++
	}
}

// countAllGather takes the number of values in each rank's piece.
func (g *group) countAllGather(stage int, piece func(rank int) int) {
	g.countExchange(stage, func(rank int) int { return (g.layout.Tensor - 1) * piece(rank) })
}

func (g *group) countReduction(stage int, dst backend.Tensor) {
	switch ranks := g.layout.Tensor; {
	case dst.Rows == 0:
	case g.scatters(dst):
		own := func(rank int) int { return evenSpan(dst.Rows, rank, ranks).length() * dst.Cols }
		g.countExchange(stage, func(rank int) int { return dst.Rows*dst.Cols - own(rank) })
		g.countAllGather(stage, own)
	default:
		g.countAllGather(stage, func(int) int { return dst.Rows * dst.Cols })
	}
}

func (g *group) countGathering(w *weight, x backend.Tensor) {
	if x.Rows > 0 && w.use == spread {
		g.countAllGather(w.stage, func(int) int { return x.Rows * x.Cols })
	}
	if x.Rows > 0 && w.parts[0].length() < w.rows {
		g.countAllGather(w.stage, func(rank int) int { return x.Rows * w.parts[rank].length() })
	}
}

func (g *group) countEmbedding(table *weight, ids []int) {
	if table.use != gathered {
		return
	}
	g.countAllGather(table.stage, func(rank int) (values int) {
		for _, id := range ids {
			values += table.cols * flag(id >= table.parts[rank].From && id < table.parts[rank].To)
		}
		return values
	})
}
