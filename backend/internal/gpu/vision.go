package gpu

import (
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

func (b *Backend) layerNorm(o op.LayerNorm) {
	d, s := b.view(o.Dst), b.view(o.Src)
	if scale, bias := b.vector(o.Scale, s.cols), b.vector(o.Bias, s.cols); b.valid("LayerNorm", o, op.Sizes{}) {
		launch(b, kernels.LayerNorm, b.byRow(d.rows, d.cols), kernels.LayerNormArgs{
			Dst: d.View, Src: s.View, Scale: scale, Bias: bias, Cols: int32(d.cols), Epsilon: o.Epsilon,
		})
	}
}

func (b *Backend) gelu(o op.GELU) {
	if d, s := b.view(o.Dst), b.view(o.Src); b.valid("GELU", o, op.Sizes{}) {
		launch(b, kernels.GELU, b.byColumn(d.rows, d.cols), kernels.GELUArgs{Dst: d.View, Src: s.View, Cols: int32(d.cols), Tanh: kernels.FlagOf(o.Tanh)})
	}
}

func (b *Backend) turn(o op.Turn) {
	if x, turns := b.view(o.X), b.view(o.Turns); b.valid("Turn", o, op.Sizes{}) {
		launch(b, kernels.Turn, b.byColumn(x.rows, x.cols/2), kernels.TurnArgs{X: x.View, Turns: turns.View, Cols: int32(x.cols), HeadCols: int32(turns.cols)})
	}
}
