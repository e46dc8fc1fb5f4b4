package cpu

import "github.com/eaglet/eaglet/backend/op"

// mixResiduals reads each term from memory once. A token's terms then stay in the processor's cache until they are summed.
func (b *Backend) mixResiduals(o op.MixResiduals) {
	dst, src, query, keyNorm := b.matrix(o.Dst), b.matrix(o.Src), b.vector(o.Query), b.vector(o.KeyNorm)
	var norm []float32
	if o.Norm != nil {
		norm = b.vector(o.Norm)
	}
	if b.err != nil || !b.validated("MixResiduals", o.Validate(op.Sizes{})) {
		return
	}
	width, count := dst.cols, src.cols/dst.cols
	b.eachRow(dst.rows, src.cols, func(w *worker, row int) {
		mean, terms := dst.row(row), matrix{src.row(row), count, width, width}
		folded, weights := w.inputs.take(width), w.scores.matrix(1, count).values[:count]
		w.scaleEach(folded, query, keyNorm, 1)
		for i := range weights {
			weights[i] = w.sumOfProducts(terms.row(i), folded) * w.normFactor(terms.row(i), o.Epsilon)
		}
		total, add := w.exponentiate(weights, 1), w.scaleRows
		for i, weight := range weights {
			add(asRow(mean), asRow(terms.row(i)), weight/total)
			add = w.addRows
		}
		if norm != nil {
			w.normalize(mean, mean, norm, o.Epsilon)
		}
	})
}
