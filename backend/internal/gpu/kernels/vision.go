package kernels

// These serve a vision tower.
const (
	LayerNorm = firstVision + iota
	GELU
	Turn
	firstAttention
)

var visionKernels = []Entry{
	LayerNorm - firstVision: {"layerNorm", LayerNormArgs{}, most, "1"},
	GELU - firstVision:      {"gelu", GELUArgs{}, most, "1"},
	Turn - firstVision:      {"turn", TurnArgs{}, most, "1"},
}

// LayerNormArgs is an op.LayerNorm.
type LayerNormArgs struct {
	Dst, Src    View
	Scale, Bias Ptr[float32]
	Cols        int32
	Epsilon     float32
}

// GELUArgs is an op.GELU.
type GELUArgs struct {
	Dst, Src View
	Cols     int32
	Tanh     Flag
}

// TurnArgs is an op.Turn.
type TurnArgs struct {
	X, Turns       View
	Cols, HeadCols int32
}
