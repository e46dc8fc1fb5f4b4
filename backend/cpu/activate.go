package cpu

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend/op"
)

func (b *Backend) activate(o op.Activate) {
	d, g, u := b.matrix(o.Dst), b.matrix(o.Gate), b.matrix(o.Up)
	if b.validated("Activate", o.Validate(op.Sizes{})) {
		b.eachRow(d.rows, 2*d.cols, func(w *worker, i int) { w.activate(d.row(i), g.row(i), u.row(i), o.Activation) })
	}
}

// activate may write over gate.
func (w *worker) activate(dst, gate, up []float32, a op.Activation) {
	if a == (op.Activation{}) {
		w.swiGLU(dst, gate, up)
		return
	}
	limit, exponents, ups := cmp.Or(a.Limit, float32(math.Inf(1))), w.scores.take(len(dst)), w.outputs.take(len(dst))
	w.clamp(dst, gate, minusInfinity, limit, 0)
	w.scaleRows(asRow(exponents), asRow(dst), cmp.Or(a.Alpha, 1))
	if a.GateCap != 0 {
		w.softCap(dst, dst, a.GateCap)
	}
	if a.UpCap == 0 {
		w.clamp(ups, up, -limit, limit, a.UpOffset)
	} else {
		w.clamp(ups, up, -limit, limit, 0)
		w.softCap(ups, ups, a.UpCap)
		w.clamp(ups, ups, -a.UpCap, a.UpCap, a.UpOffset)
	}
	w.sigmoidGate(dst, exponents, dst)
	w.scaleEach(dst, dst, ups, 1)
}

// softCap uses tanh(x) = 2·sigmoid(2x) − 1.
func (w *worker) softCap(dst, src []float32, limit float32) {
	span := w.inputs.take(len(dst))
	fill(span, 2*limit)
	w.scaleRows(asRow(dst), asRow(src), 2/limit)
	w.sigmoidGate(dst, dst, span)
	w.addRows(asRow(dst), asRow(span), -0.5)
}
