package gpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

// Embed implements [backend.Backend].
func (b *Backend) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	d, t := b.view(dst), b.expandable(table)
	if b.require(d.rows == len(ids) && d.cols == t.cols && allBelow(ids, t.rows), "in Embed, the ids or the shapes do not fit") {
		if sent, ok := sendAlone(b, narrowed(ids)); ok {
			b.expand(d, t, sent)
		}
	}
}

func (b *Backend) lookup(o op.Lookup) {
	if d, ids, t := b.view(o.Dst), b.view(o.IDs), b.expandable(o.Table); b.valid("Lookup", o, op.Sizes{}) {
		launch(b, kernels.Embed, b.byColumn(d.rows, int(t.matrix.Form.Steps)*kernels.StepCols),
			kernels.EmbedArgs{Dst: d.View, Matrix: t.matrix, Picked: ids.View, First: int32(o.First)})
	}
}

// Gather implements [backend.Backend].
func (b *Backend) Gather(dst, src backend.Tensor, rows []int) {
	d, s := b.view(dst), b.view(src)
	if b.require(d.rows == len(rows) && d.cols == s.cols && allBelow(rows, s.rows), "in Gather, the rows or the shapes do not fit") {
		if sent, ok := sendAlone(b, narrowed(rows)); ok {
			b.copy(d, s, sent)
		}
	}
}

func allBelow(indices []int, limit int) bool {
	return len(indices) == 0 || slices.Min(indices) >= 0 && slices.Max(indices) < limit
}

func narrowed(indices []int) []int32 {
	narrow := make([]int32, len(indices))
	for i, index := range indices {
		narrow[i] = int32(index)
	}
	return narrow
}

// Copy implements [backend.Backend].
func (b *Backend) Copy(dst, src backend.Tensor) {
	if d, s := b.view(dst), b.view(src); b.require(d.sameShape(s), "in Copy, the shapes differ") {
		b.copy(d, s, 0)
	}
}

func (b *Backend) copy(dst, src view, rows kernels.Ptr[int32]) {
	launch(b, kernels.Copy, b.byColumn(dst.rows, dst.cols), kernels.CopyArgs{Dst: dst.View, Src: src.View, Rows: rows, Cols: int32(dst.cols)})
}

// Sum implements [backend.Backend].
func (b *Backend) Sum(dst, parts backend.Tensor, accumulate bool) {
	d, p := b.view(dst), b.view(parts)
	terms := p.rows / max(d.rows, 1)
	if b.require(p.cols == d.cols && p.rows == terms*d.rows, "in Sum, the parts are no whole number of terms of that shape") {
		launch(b, kernels.Sum, b.byColumn(d.rows, d.cols), sumArgs(d, p, accumulate))
	}
}

func sumArgs(dst, parts view, accumulate bool) kernels.SumArgs {
	return kernels.SumArgs{
		Dst: dst.View, Parts: parts.View, Rows: int32(dst.rows), Cols: int32(dst.cols),
		Terms: int32(parts.rows / max(dst.rows, 1)), Accumulate: kernels.FlagOf(accumulate),
	}
}

func (b *Backend) sumNorm(o op.SumNorm) {
	d, normed, parts := b.view(o.Dst), b.view(o.Normed), b.view(o.Parts)
	if scales := b.vector(o.Scale, d.cols); b.valid("SumNorm", o, op.Sizes{}) {
		b.normalize(normed, kernels.RowArgs{X: d.View, Scale: scales, Epsilon: o.Epsilon, Sum: sumArgs(d, parts, o.Accumulate)})
	}
}

func (b *Backend) scale(o op.Scale) {
	if d, s := b.view(o.Dst), b.view(o.Src); b.valid("Scale", o, op.Sizes{}) {
		launch(b, kernels.Scale, b.byColumn(d.rows, d.cols), kernels.ScaleArgs{
			Dst: d.View, Src: s.View, Cols: int32(d.cols), Factor: o.Factor, Accumulate: kernels.FlagOf(o.Accumulate),
		})
	}
}

func (b *Backend) convolve(o op.Convolve) {
	d, s, deltas, kernel := b.view(o.Dst), b.view(o.Src), b.view(o.Deltas), b.expandable(o.Kernel)
	if b.valid("Convolve", o, op.Sizes{}) {
		taps, group := kernel.cols/s.cols, kernel.cols/deltas.cols
		launch(b, kernels.Convolve, b.byColumn(d.rows, d.cols), kernels.ConvolveArgs{
			Dst: d.View, Src: s.View, Deltas: deltas.View, Kernel: b.vector(o.Kernel, kernel.cols),
			Cols: int32(d.cols), Taps: int32(taps), Group: int32(group), Block: int32(min(o.Block, d.rows)), Accumulate: kernels.FlagOf(o.Accumulate),
		})
	}
}

// RMSNorm implements [backend.Backend].
func (b *Backend) RMSNorm(dst, src backend.Tensor, scale backend.Weight, epsilon float32) {
	d, s := b.view(dst), b.view(src)
	if scales := b.vector(scale, s.cols); b.require(d.sameShape(s), "in RMSNorm, the shapes differ") {
		b.normalize(d, kernels.RowArgs{X: s.View, Scale: scales, Epsilon: epsilon})
	}
}

func (b *Backend) normalize(dst view, args kernels.RowArgs) {
	args.Dst, args.Cols = dst.View, int32(dst.cols)
	launchFusible(b, kernels.Normalize, b.byRow(dst.rows, dst.cols), args, fusible{result: dst, byRow: true})
}

func (b *Backend) mixResiduals(o op.MixResiduals) {
	d, s := b.view(o.Dst), b.view(o.Src)
	args := kernels.ResidualArgs{
		Dst: d.View, Src: s.View, Cols: int32(d.cols), Terms: int32(s.cols / max(d.cols, 1)), Epsilon: o.Epsilon,
		Query: b.vector(o.Query, d.cols), KeyNorm: b.vector(o.KeyNorm, d.cols), Norm: b.optionalVectors(o.Norm, 1, d.cols),
	}
	if grid := b.byRow(d.rows, d.cols); b.valid("MixResiduals", o, op.Sizes{}) {
		grid.shared *= 2
		launchFusible(b, kernels.MixResiduals, grid, args, fusible{result: d, byRow: true})
	}
}

// SwiGLU implements [backend.Backend].
func (b *Backend) SwiGLU(dst, gate, up backend.Tensor) {
	if d, g, u := b.view(dst), b.view(gate), b.view(up); b.require(d.sameShape(g) && d.sameShape(u), "in SwiGLU, the shapes differ") {
		b.launchActivate(d, g, u, kernels.ActivateArgs{Activation: activationOf(op.Activation{})})
	}
}

func (b *Backend) activate(o op.Activate) {
	if d, g, u := b.view(o.Dst), b.view(o.Gate), b.view(o.Up); b.valid("Activate", o, op.Sizes{}) {
		b.launchActivate(d, g, u, kernels.ActivateArgs{Activation: activationOf(o.Activation)})
	}
}

func (b *Backend) sigmoidGate(o op.SigmoidGate) {
	if d, g, s := b.view(o.Dst), b.view(o.Gate), b.view(o.Src); b.valid("SigmoidGate", o, op.Sizes{}) {
		b.launchActivate(d, g, s, kernels.ActivateArgs{Sigmoid: 1})
	}
}

func activationOf(a op.Activation) kernels.Activation {
	return kernels.Activation{
		Limit: cmp.Or(a.Limit, float32(math.Inf(1))), Alpha: cmp.Or(a.Alpha, 1), UpOffset: a.UpOffset, GateCap: a.GateCap, UpCap: a.UpCap,
	}
}

func (b *Backend) launchActivate(dst, gate, up view, args kernels.ActivateArgs) {
	args.Dst, args.Gate, args.Up, args.Cols, args.GateCols = dst.View, gate.View, up.View, int32(dst.cols), int32(gate.cols)
	launchFusible(b, kernels.Activate, b.byRow(dst.rows, dst.cols), args, fusible{result: dst, byRow: true, byValue: true, inParts: true})
}

// byRow gives each row a block, whose size depends on the columns alone since it sets the order of sums.
func (b *Backend) byRow(rows, cols int) shape {
	return shape{x: rows, threads: b.threadsFor(ceilDiv(cols, 4), kernels.MostThreads), shared: kernels.ReduceBytes}
}
