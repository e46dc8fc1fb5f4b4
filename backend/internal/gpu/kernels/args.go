package kernels

// The structs of this package go to the device as they are. Their padding is spelled out, so that equal
// launches have equal bytes.

// A Ptr is the device address of values of type T, or 0.
type Ptr[T any] uint64

// A Flag is 0 or 1.
type Flag int32

// FlagOf returns 1 for true.
func FlagOf(set bool) Flag {
	if set {
		return 1
	}
	return 0
}

// A View is rows of floats, Stride values apart.
type View struct {
	Values Ptr[float32]
	Stride int64
}

// A Rounding is a quant.Activations. Group is 0 if nothing is rounded, and otherwise the values to each scale.
type Rounding struct {
	Format             Kind
	Group              int32
	Scale, LeastScale  float32
	Divide, PowerOfTwo Flag
}

// A Form is how a matrix wants its input.
type Form struct {
	// Columns, if set, gives the source of each of the matrix's columns on the device, or -1 for padding.
	Columns     Ptr[int32]
	Cols, Steps int32
	Rounding    Rounding
}

// A Matrix is a weight in tiles; layout.cuh says how.
type Matrix struct {
	Codes  Ptr[uint32]
	Scales Ptr[uint8]
	Form   Form
	Kind   Kind
	Rows   int32
	// A row is summed in 1<<SegmentShift parts.
	SegmentShift int32
	// Steps share their scales if they differ only in so many low bits.
	ScaleShift int32
	// Global multiplies or divides every scale.
	Global float32
	Divide Flag
}

// PackArgs puts Rows rows, given row by row, into a matrix from its row First on, which begins a tile.
type PackArgs struct {
	Matrix Matrix
	// These are as in a quant.Matrix. With Floats, Codes is F32, to be rounded.
	Codes, Scales, Zeros Ptr[uint8]
	// The strides count codes.
	RowStride, ColStride int64
	First, Rows          int32
	Floats               Flag
	// ScaleFormat is MXFP4 for E8M0.
	ScaleFormat Kind
	// A row has so many Blocks, which each take PaddedCols columns on the device.
	Blocks, BlockRows, BlockCols, PaddedCols int32
}

// EmbedArgs expands the rows that IDs lists, or those of Picked less First, or without either the first ones.
type EmbedArgs struct {
	Dst, Picked View
	Matrix      Matrix
	IDs         Ptr[int32]
	First, _    int32
}

// CopyArgs copies the rows that Rows lists, or without it the first ones.
type CopyArgs struct {
	Dst, Src View
	Rows     Ptr[int32]
	Cols, _  int32
}

// SumArgs adds so many Terms in order. They lie one below the other in Parts, with Rows each.
type SumArgs struct {
	Dst, Parts        View
	Rows, Cols, Terms int32
	Accumulate        Flag
}

// ScaleArgs is an op.Scale.
type ScaleArgs struct {
	Dst, Src      View
	Cols          int32
	Factor        float32
	Accumulate, _ Flag
}

// ConvolveArgs is an op.Convolve.
type ConvolveArgs struct {
	Dst, Src, Deltas         View
	Kernel                   Ptr[float32]
	Cols, Taps, Group, Block int32
	Accumulate, _            Flag
}

// An Arrangement asks for rows to be rounded and laid out for the matrix units, if Inputs is set.
// It ends the arguments of a kernel, where the host fills it in once it knows what comes next.
type Arrangement struct {
	Inputs Ptr[uint32]
	Form   Form
	// With Assignments, each block serves one, in the form of that expert's entry in Table.
	Table       Ptr[Matrix]
	Assignments Ptr[Assignment]
	// Steps is the length of a row of Inputs. Each of Heads has HeadRows of them. A token has Chosen assignments.
	Steps, Heads, HeadRows, Chosen int32
	// With Parts, so many rows side by side make one of Inputs, which takes them value by value.
	Parts, _ int32
}

// RowArgs serves the kernels that give each row to a block.
type RowArgs struct {
	Dst, X  View
	Scale   Ptr[float32]
	Cols    int32
	Epsilon float32
	// Sum, if it has rows, makes X before a norm.
	Sum         SumArgs
	Arrangement Arrangement
}

// An Activation is an op.Activation, whose Limit is infinite and whose Alpha is 1 if they are left out.
type Activation struct{ Limit, Alpha, UpOffset, GateCap, UpCap, _ float32 }

// ExpertBiases each have a row for every expert, or are 0.
type ExpertBiases struct{ Gate, Up, Down Ptr[float32] }

// ActivateArgs joins a gate and an up value by the Activation or, with Sigmoid, as an op.SigmoidGate does.
type ActivateArgs struct {
	Dst, Gate, Up View
	Activation    Activation
	// Biases need the Arrangement's assignments, which name the experts.
	Biases ExpertBiases
	// GateCols is Cols, or 1.
	Cols, GateCols int32
	Sigmoid, _     Flag
	Arrangement    Arrangement
}

// ResidualArgs is an op.MixResiduals.
type ResidualArgs struct {
	Dst, Src             View
	Query, KeyNorm, Norm Ptr[float32]
	Cols, Terms          int32
	Epsilon, _           float32
	Arrangement          Arrangement
}

// SoftCapArgs is an op.SoftCap.
type SoftCapArgs struct {
	Dst, Src View
	Cols     int32
	Cap      float32
}

// KeepTopArgs is an op.KeepTop.
type KeepTopArgs struct {
	Dst, Logits View
	Cols, K     int32
}

// RescoreArgs is an op.Rescore.
type RescoreArgs struct {
	Logits, Left, Right View
	Table               Matrix
}

// A PickRule keeps logits no more than Drop under the best. TopK and TopP are 0 if they keep all.
type PickRule struct {
	Key         uint64
	Temperature float64
	TopP, Drop  float32
	TopK, _     int32
}

// PickArgs has a rule for each row.
type PickArgs struct {
	Dst, Logits View
	Tokens      Ptr[float32]
	Rules       Ptr[PickRule]
	Cols, _     int32
}
