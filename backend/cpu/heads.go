package cpu

import "github.com/eaglet/eaglet/backend"

// MatMulHeads implements [backend.Backend].
func (b *Backend) MatMulHeads(dst, input backend.Tensor, resource backend.Weight, heads backend.Heads) {
	d, x, whole := b.matrix(dst), b.matrix(input), b.expandable(resource)
	inputs, outputs := whole.cols, heads.To-heads.From
	if heads.Transposed {
		inputs, outputs = outputs, inputs
	}
	fits := heads.Count > 0 && whole.rows%heads.Count == 0 && x.rows%heads.Count == 0 &&
		heads.From >= 0 && heads.To <= whole.rows/heads.Count &&
		x.cols == inputs && d.cols == outputs && d.rows == x.rows
	if !b.require(fits, "in MatMulHeads, the shapes do not fit the weight") || x.rows == 0 {
		return
	}
	b.parallel(heads.Count, func(w *worker, head int) {
		first := head * whole.rows / heads.Count
		part := w.floatRows(whole, first+heads.From, first+heads.To)
		x, d := x.every(head, heads.Count), d.every(head, heads.Count)
		for row, count := range evenRuns(x.rows, rowBlock) {
			var results matrix
			if x := x.slice(row, row+count); heads.Transposed {
				results = w.results.matrix(count, outputs)
				clear(results.values)
				w.accumulate(results, x, part, oneStream(part.data, 0))
			} else {
				results = w.multiplyFloats(part, padded(x, &w.inputs), part.data)
			}
			w.scaleRows(d.slice(row, row+count), results, 1)
		}
	})
}

// padded returns x with whole groups of columns, copying it into memory if need be.
func padded(x matrix, memory *floats) matrix {
	if x.cols%columnGroup == 0 {
		return x
	}
	wide := memory.matrix(x.rows, x.cols)
	for i := range x.rows {
		clear(wide.row(i)[copy(wide.row(i), x.row(i)):])
	}
	return wide
}
