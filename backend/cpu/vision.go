package cpu

import (
	"math"

	"github.com/eaglet/eaglet/backend/op"
)

// ones returns a temporary row of ones. With it, the multiplying kernels can sum a row or add a constant to it.
func (b *Backend) ones(cols int) []float32 {
	ones := b.borrow(1, cols).values
	fill(ones, 1)
	return ones
}

func (b *Backend) layerNorm(o op.LayerNorm) {
	d, s, scales, biases := b.matrix(o.Dst), b.matrix(o.Src), b.vector(o.Scale), b.vector(o.Bias)
	if b.err != nil || !b.validated("LayerNorm", o.Validate(op.Sizes{})) {
		return
	}
	defer b.giveBack(0)
	ones := b.ones(d.cols)
	b.eachRow(d.rows, d.cols, func(w *worker, i int) {
		row := d.row(i)
		copy(row, s.row(i))
		w.addRows(asRow(row), asRow(ones), -w.sumOfProducts(row, ones)/float32(len(row)))
		w.normalize(row, row, scales, o.Epsilon)
		w.add(row, biases)
	})
}

func (b *Backend) gelu(o op.GELU) {
	d, s := b.matrix(o.Dst), b.matrix(o.Src)
	if !b.validated("GELU", o.Validate(op.Sizes{})) {
		return
	}
	if !o.Tanh {
		b.eachRow(d.rows, d.cols, func(_ *worker, i int) {
			dst := d.row(i)
			for col, x := range s.row(i) {
				dst[col] = x * float32(1+math.Erf(float64(x)*(1/math.Sqrt2))) / 2
			}
		})
		return
	}
	// (1 + tanh(u))/2 is the sigmoid of 2u.
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	defer b.giveBack(0)
	ones := b.ones(d.cols)
	b.eachRow(d.rows, d.cols, func(w *worker, i int) {
		x, gate := s.row(i), w.inputs.take(d.cols)
		w.scaleEach(gate, x, x, 0.044715)
		w.add(gate, ones)
		w.scaleEach(gate, gate, x, linear)
		w.sigmoidGate(d.row(i), gate, x)
	})
}

func (b *Backend) turn(o op.Turn) {
	x, turns := b.matrix(o.X), b.matrix(o.Turns)
	if b.validated("Turn", o.Validate(op.Sizes{})) {
		b.eachRow(x.rows, x.cols, func(w *worker, i int) {
			for first := 0; first < x.cols; first += turns.cols {
				w.rotateAdjacent(x.row(i)[first:][:turns.cols], turns.row(i))
			}
		})
	}
}
