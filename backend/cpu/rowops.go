package cpu

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// Embed implements [backend.Backend].
func (b *Backend) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	d, t := b.matrix(dst), b.expandable(table)
	if b.require(d.rows == len(ids) && d.cols == t.cols && allBelow(ids, t.rows), "in Embed, the ids or the shapes do not fit") {
		b.eachRow(d.rows, d.cols, func(w *worker, i int) { w.expandRow(d.row(i), t, ids[i]) })
	}
}

func (b *Backend) lookup(o op.Lookup) {
	d, ids, t := b.matrix(o.Dst), b.matrix(o.IDs), b.expandable(o.Table)
	if b.err != nil || !b.validated("Lookup", o.Validate(op.Sizes{})) {
		return
	}
	b.eachRow(d.rows, d.cols, func(w *worker, i int) {
		if row := ids.row(i)[0] - float32(o.First); row >= 0 && row < float32(t.rows) {
			w.expandRow(d.row(i), t, int(row))
			return
		}
		fill(d.row(i), float32(math.Copysign(0, -1)))
	})
}

// Gather implements [backend.Backend].
func (b *Backend) Gather(dst, src backend.Tensor, rows []int) {
	d, s := b.matrix(dst), b.matrix(src)
	if b.require(d.rows == len(rows) && d.cols == s.cols && allBelow(rows, s.rows), "in Gather, the rows or the shapes do not fit") {
		b.eachRow(d.rows, d.cols/4, func(_ *worker, i int) { copy(d.row(i), s.row(rows[i])) })
	}
}

func allBelow(indices []int, limit int) bool {
	return !slices.ContainsFunc(indices, func(i int) bool { return i < 0 || i >= limit })
}

// Copy implements [backend.Backend].
func (b *Backend) Copy(dst, src backend.Tensor) {
	if d, s := b.matrix(dst), b.matrix(src); b.require(d.sameShape(s), "in Copy, the shapes differ") {
		for i := range d.rows {
			copy(d.row(i), s.row(i))
		}
	}
}

// Sum implements [backend.Backend].
func (b *Backend) Sum(dst, parts backend.Tensor, accumulate bool) {
	d, p := b.matrix(dst), b.matrix(parts)
	terms := p.rows / max(d.rows, 1)
	if !b.require(d.cols == p.cols && p.rows == terms*d.rows, "in Sum, the parts are not whole terms of the destination's shape") {
		return
	}
	b.eachRow(d.rows, terms*d.cols/4, func(w *worker, i int) {
		sum := d.row(i)
		if accumulate {
			sum = w.results.take(d.cols)
		}
		if terms == 0 {
			clear(sum)
		} else {
			copy(sum, p.row(i))
		}
		for term := 1; term < terms; term++ {
			w.add(sum, p.row(term*d.rows+i))
		}
		if accumulate {
			w.add(d.row(i), sum)
		}
	})
}

func (b *Backend) scale(o op.Scale) {
	d, s := b.matrix(o.Dst), b.matrix(o.Src)
	if !b.validated("Scale", o.Validate(op.Sizes{})) {
		return
	}
	kernel := b.kernels.scaleRows
	if o.Accumulate {
		kernel = b.kernels.addRows
	}
	b.eachRow(d.rows, d.cols/4, func(_ *worker, i int) { kernel(asRow(d.row(i)), asRow(s.row(i)), o.Factor) })
}

func (b *Backend) applyGate(o op.SigmoidGate) {
	d, s, g := b.matrix(o.Dst), b.matrix(o.Src), b.matrix(o.Gate)
	if !b.validated("SigmoidGate", o.Validate(op.Sizes{})) {
		return
	}
	b.eachRow(d.rows, d.cols, func(w *worker, i int) {
		if g.cols == 1 {
			w.scaleRows(asRow(d.row(i)), asRow(s.row(i)), sigmoid(g.row(i)[0]))
		} else {
			w.sigmoidGate(d.row(i), g.row(i), s.row(i))
		}
	})
}

// RMSNorm implements [backend.Backend].
func (b *Backend) RMSNorm(dst, src backend.Tensor, scale backend.Weight, epsilon float32) {
	d, s, scales := b.matrix(dst), b.matrix(src), b.vector(scale)
	if b.require(d.sameShape(s) && len(scales) == s.cols, "in RMSNorm, the shapes differ") {
		b.eachRow(d.rows, d.cols, func(w *worker, i int) { w.normalize(d.row(i), s.row(i), scales, epsilon) })
	}
}

func (k *kernelSet) normalize(dst, x, scales []float32, epsilon float32) {
	k.scaleEach(dst[:len(x)], x, scales, k.normFactor(x, epsilon))
}

// normFactor returns what an RMS norm multiplies x by.
func (k *kernelSet) normFactor(x []float32, epsilon float32) float32 {
	factor := float32(1 / math.Sqrt(float64(k.sumOfSquares(x)/float32(len(x))+epsilon)))
	if factor == 0 { // the squares overflowed, and zeros would hide that
		factor = float32(math.NaN())
	}
	return factor
}

// SwiGLU implements [backend.Backend].
func (b *Backend) SwiGLU(dst, gate, up backend.Tensor) {
	d, g, u := b.matrix(dst), b.matrix(gate), b.matrix(up)
	if b.require(d.sameShape(g) && d.sameShape(u), "in SwiGLU, the shapes differ") {
		b.eachRow(d.rows, d.cols, func(w *worker, i int) { w.swiGLU(d.row(i), g.row(i), u.row(i)) })
	}
}
