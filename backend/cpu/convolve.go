package cpu

import "github.com/eaglet/eaglet/backend/op"

func (b *Backend) convolveBlocks(o op.Convolve) {
	dst, src, deltas, kernel := b.matrix(o.Dst), b.matrix(o.Src), b.matrix(o.Deltas), b.vector(o.Kernel)
	if b.err != nil || !b.validated("Convolve", o.Validate(op.Sizes{})) {
		return
	}
	taps, group := len(kernel)/src.cols, len(kernel)/deltas.cols
	b.eachRow(dst.rows, taps*dst.cols, func(w *worker, row int) {
		if !o.Accumulate {
			clear(dst.row(row))
		}
		weights := w.inputs.take(dst.cols)
		for tap := range min(taps, row%o.Block+1) {
			for i, delta := range deltas.row(row)[tap*dst.cols/group:][:dst.cols/group] {
				fill(weights[i*group:][:group], delta)
			}
			w.add(weights, kernel[tap*dst.cols:][:dst.cols])
			w.addProducts(dst.row(row), weights, src.row(row-tap))
		}
	})
}

func fill(dst []float32, value float32) {
	for i := range dst {
		dst[i] = value
	}
}
