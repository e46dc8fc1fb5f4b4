package gpu

import (
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

func (b *Backend) softCap(o op.SoftCap) {
	if d, s := b.view(o.Dst), b.view(o.Src); b.valid("SoftCap", o, op.Sizes{}) {
		launch(b, kernels.SoftCap, b.byColumn(d.rows, d.cols), kernels.SoftCapArgs{Dst: d.View, Src: s.View, Cols: int32(d.cols), Cap: o.Cap})
	}
}

func (b *Backend) keepTop(o op.KeepTop) {
	if d, s := b.view(o.Dst), b.view(o.Src); b.valid("KeepTop", o, op.Sizes{}) {
		launch(b, kernels.KeepTop, b.ranking(s), kernels.KeepTopArgs{Dst: d.View, Logits: s.View, Cols: int32(s.cols), K: int32(o.K)})
	}
}

// ranking gives each row of logits a block, with room to count them by one byte of their ranks.
func (b *Backend) ranking(logits view) shape {
	const histogramBytes = 256 * 4
	s := b.byRow(logits.rows, logits.cols)
	s.shared += histogramBytes
	return s
}

func (b *Backend) rescore(o op.Rescore) {
	logits, left, right, table := b.view(o.Logits), b.view(o.Left), b.view(o.Right), b.expandable(o.Table)
	if b.valid("Rescore", o, op.Sizes{}) {
		launch(b, kernels.Rescore, b.byColumn(logits.rows, logits.cols), kernels.RescoreArgs{Logits: logits.View, Left: left.View, Right: right.View, Table: table.matrix})
	}
}
