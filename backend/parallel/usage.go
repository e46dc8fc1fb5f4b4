package parallel

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/operand"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// atLoad gives the scales of the formats that a weight can be packed to. With FP8's, a block is a row.
var atLoad = map[quant.Format]quant.Scales{
	quant.Int8:  {Format: quant.F16, BlockRows: 1, BlockCols: quant.Int8Group},
	quant.Int4:  {Format: quant.F16, BlockRows: 1, BlockCols: quant.Int8Group},
	quant.MXFP4: {Format: quant.E8M0, BlockRows: 1, BlockCols: 32},
	quant.NVFP4: {Format: quant.FP8, BlockRows: 1, BlockCols: 16, Global: make([]byte, floatBytes)},
	quant.FP8:   {BlockRows: 1},
}

// groupOf returns how many neighbours share a scale, or 0 if the format does not fix that.
func groupOf(format quant.Format) int { return atLoad[format].BlockCols }

func (d division) sizes(c cut) []int64 {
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

func (f *front) usageOf(stage int) []placement.Usage {
	return f.usage[stage*f.layout.Tensor:][:f.layout.Tensor]
}

func (w *weight) count(sign int64) {
	for i, bytes := range w.bytes {
		w.owner.usageOf(w.stage)[i].Weights += sign * bytes
	}
}

func (c *cache) count(sign int64) {
	for stage, layers := range c.counts {
		for i := range c.owner.layout.Tensor {
			c.owner.usageOf(stage)[i].CacheTokenBytes += sign * int64(layers) * c.layerBytes()
		}
	}
}

func (s *states) count(sign int64) {
	for stage, layers := range s.counts {
		for i := range s.owner.layout.Tensor {
			usage := &s.owner.usageOf(stage)[i]
			usage.State += sign * int64(layers*s.layer.StateBytes())
			usage.Record += sign * int64(layers*s.layer.RecordBytes())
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
func (f *front) workOf(stage int) []placement.Usage {
	if f.crew != nil || f.err != nil || f.refusal != nil {
		return nil
	}
	return f.usageOf(stage)
}

func (f *front) countRead(stage int, bytes []int64, share float64) {
	work := f.workOf(stage)
	for i := range work {
		work[i].Work.WeightsRead += int64(math.Round(share * float64(bytes[i])))
	}
}

func (f *front) countExperts(list *expertList, choices backend.Tensor) {
	if f.crew == nil {
		f.countRead(list.stage, list.bytes, 1-math.Pow(1-float64(choices.Cols)/float64(list.experts), float64(choices.Rows)))
	}
}

// countAttention takes a window of 0 for the whole context.
func (f *front) countAttention(stage int, at backend.CacheLayer, window int) {
	work := f.workOf(stage)
	for i := range work {
		bytes, w := int64(at.Plan.(*batchPlan).sequences)*at.Cache.(*cache).layerBytes(), &work[i].Work
		if window == 0 {
			w.CacheRead += bytes
		} else {
			w.WindowRead, w.Window = w.WindowRead+bytes, max(w.Window, int64(window))
		}
	}
}

// countOp takes an operation to read all of its weights, and to attend to its cache.
func (f *front) countOp(stage int, o op.Op, call operand.Copy) {
	window := 0
	if windowed, ok := o.(op.Windowed); ok {
		window = windowed.WindowTokens()
	}
	for _, at := range operand.All[backend.CacheLayer](call) {
		f.countAttention(stage, *at, window)
	}
	for _, w := range operand.All[backend.Weight](call) {
		f.countRead(stage, f.local(*w).bytes, 1)
	}
}

func (f *front) countRecurrence(stage int, p *statePlan) {
	work := f.workOf(stage)
	for i := range work {
		work[i].Work.States += p.layerBytes
	}
}

// countExchange takes the number of values that each rank of the stage sends in all.
func (f *front) countExchange(stage int, values func(rank int) int) {
	work := f.workOf(stage)
	for i := range work {
		work[i].Work.Sent += floatBytes * int64(values(i))
		work[i].Work.Exchanges++
	}
}

// countAllGather takes the number of values in each rank's piece.
func (f *front) countAllGather(stage int, piece func(rank int) int) {
	f.countExchange(stage, func(rank int) int { return (f.layout.Tensor - 1) * piece(rank) })
}

func (f *front) countReduction(stage int, dst backend.Tensor) {
	switch ranks := f.layout.Tensor; {
	case dst.Rows == 0:
	case scatters(dst.Rows, dst.Cols, ranks):
		own := func(rank int) int { return evenSpan(dst.Rows, rank, ranks).length() * dst.Cols }
		f.countExchange(stage, func(rank int) int { return dst.Rows*dst.Cols - own(rank) })
		f.countAllGather(stage, own)
	default:
		f.countAllGather(stage, func(int) int { return dst.Rows * dst.Cols })
	}
}

func (f *front) countGathering(w *weight, x backend.Tensor) {
	if x.Rows > 0 && w.use == spread {
		f.countAllGather(w.stage, func(int) int { return x.Rows * x.Cols })
	}
	if x.Rows > 0 && w.parts[0].length() < w.rows {
		f.countAllGather(w.stage, func(rank int) int { return x.Rows * w.parts[rank].length() })
	}
}

func (f *front) countEmbedding(table *weight, ids []int) {
	if table.use != gathered {
		return
	}
	f.countAllGather(table.stage, func(rank int) (values int) {
		for _, id := range ids {
			values += table.cols * flag(id >= table.parts[rank].From && id < table.parts[rank].To)
		}
		return values
	})
}
