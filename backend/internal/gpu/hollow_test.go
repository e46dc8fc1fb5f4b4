package gpu

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// Hollow is a backend whose weights take their memory on the card, but are neither read nor uploaded.
// It embeds the backend itself, and so hides none of its optional interfaces.
type Hollow struct{ *Backend }

func (h Hollow) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if opts.Quantize != "" && opts.Quantize != quant.None {
		return h.Backend.Load(m, opts)
	}
	w := &weight{resourceBase: resourceBase{owner: h.Backend}, rows: m.Rows, cols: m.Cols}
	_, err := w.allocate(source{Matrix: m, part: func(int, int) quant.Matrix { return m }})
	w.matrix.Form.Rounding = roundingOf(opts.Activations, m.Cols)
	if opts.Consumed != nil {
		opts.Consumed(nil)
	}
	return w, err
}

// TakeSplitsInTurn has no context shared out while work runs.
func TakeSplitsInTurn(b backend.Backend, work func()) {
	b.(*Backend).splitsInTurn = true
	work()
	b.(*Backend).splitsInTurn = false
}
