package kernels

// These structs go to the device as they are. Their padding is spelled out, so that equal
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

// EmbedArgs expands the rows that IDs lists, or without it the first ones.
type EmbedArgs struct {
	Dst    View
	Matrix Matrix
	IDs    Ptr[int32]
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

// An Assignment is one token's use of an expert, with its rows among the inputs and the outputs
// of all experts. Those are -1 if the expert is absent.
type Assignment struct{ Expert, Input, Output int32 }

// A Run is Count consecutive assignments to one expert.
type Run struct {
	First Assignment
	Count int32
}

// An Arrangement asks for rows to be rounded and laid out for the matrix units, if Inputs is set.
type Arrangement struct {
	Inputs Ptr[uint32]
	Form   Form
	// With Assignments, each block serves one, in the form of that expert's entry in Table.
	Table       Ptr[Matrix]
	Assignments Ptr[Assignment]
	// Steps is the length of a row of Inputs. Each of Heads has HeadRows of them. A token has Chosen assignments.
	Steps, Heads, HeadRows, Chosen int32
}

// RowArgs serves the kernels that give each row to a block.
type RowArgs struct {
	Dst, X, Up  View
	Scale       Ptr[float32]
	Cols        int32
	Epsilon     float32
	Arrangement Arrangement
}

// A Product is one result of a multiplication. With Runs, its matrices come from Table.
type Product struct {
	Matrix     Matrix
	Table      Ptr[Matrix]
	Inputs     Ptr[uint32]
	Dst        View
	Bias       Ptr[float32]
	InputSteps int32
	Accumulate Flag
}

// MultiplyArgs has a product for each z of the grid. With several Heads there is one, and z is the head.
type MultiplyArgs struct {
	Products [MostProducts]Product
	Runs     Ptr[Run]
	// Matrices of another kind are left to another launch.
	Kind             Kind
	Tokens, Heads, _ int32
}

// RotateArgs turns rows by Turns, which has a cosine and a sine for each token and pair.
type RotateArgs struct {
	X            View
	Turns        Ptr[float32]
	Pairs, Heads int32
	Adjacent, _  Flag
}

// A Token sees Seen tokens of its sequence: the first Span, and then those listed from Branch on.
// It is token Index of that sequence, whose pages are listed from Pages on.
type Token struct{ Pages, Index, Span, Branch, Seen int32 }

// A CacheLayer is one layer of a cache, with a plan. In each page, from Offset on, it has
// for each head and token a row of RowCols: the key, and from ValueCol on the value.
type CacheLayer struct {
	Pages    Ptr[uint64]
	Tokens   Ptr[Token]
	Branches Ptr[int32]
	Offset   int64

	Format                                     Kind
	Heads, KeyDim, ValueDim, RowCols, ValueCol int32
	KeyScale, ValueScale                       float32
}

// StoreArgs has no Values for a latent cache.
type StoreArgs struct {
	Cache        CacheLayer
	Keys, Values View
}

// RecallArgs reads the keys of the plan's tokens.
type RecallArgs struct {
	Cache CacheLayer
	Dst   View
}

// MoveArgs has Count pairs of addresses, from and to, of rows in the first head of the first layer.
type MoveArgs struct {
	Moves           Ptr[uint64]
	HeadBytes       int64
	Count, RowBytes int32
}

// A QueryBlock is queries to one head of the cache, counted token by token. If they
// belong to several tokens, those form a chain, so the context of the last holds those of the others.
type QueryBlock struct{ First, Count int32 }

// A SplitRange is the splits that a token's window reaches into.
type SplitRange struct{ First, Count int32 }

// AttendArgs cuts the context at SplitEnds, and has a range of those for each token.
// With Partials, a QueryBlock reaches into at most so many Splits, and each has its own blocks.
type AttendArgs struct {
	Cache         CacheLayer
	Dst, Queries  View
	Blocks        Ptr[QueryBlock]
	SplitEnds     Ptr[int32]
	SplitRanges   Ptr[SplitRange]
	Partials      Ptr[float32]
	Group, Splits int32
	// Exponent turns a product with a stored key into a power of two.
	Exponent float32
	// In shared memory, a token's row has StagedCols, with the value from StagedValueCol on.
	StagedCols, StagedValueCol int32
	// Window is the most positions that a token attends to, counted back from its own.
	Window int32
}

// A StateShape is one layer of a backend.StateLayout. A state or a record has a part for each layer and head.
type StateShape struct {
	// FirstPart is that of the layer's first head.
	FirstPart                     int64
	Heads, KeyDim, ValueDim, Taps int32
	// These are in whole chunks.
	PaddedKeys, PaddedValues int32
	// These are the sizes of a part, and of what a head works out for a token.
	StateValues, RecordValues, ScratchValues, _ int32
}

// A StateRow is a place in a state or a record: Values in its first part, and Stride more in each
// further one. Without Values, it is the inputs of the pass's Token, or zeros if that is negative.
type StateRow struct {
	Values        Ptr[float32]
	Stride, Token int32
}

// A ScriptMove is a backend.StateMove. Token is the pass's that it runs or replays, and otherwise negative.
type ScriptMove struct {
	Slot          Ptr[float32]
	Action, Token int32
}

// DeltaArgs serves the three launches of a layer of Kimi Delta Attention.
type DeltaArgs struct {
	Shape                                           StateShape
	Dst, Query, Key, Value, Decay, Strength, Gate   View
	QueryTaps, KeyTaps, ValueTaps, Rate, Bias, Norm Ptr[float32]
	// Scratch has a part for each token and head, and Staged one for each row of a window to be saved.
	Scratch, Staged Ptr[float32]
	// Sources has each token's Taps rows, and then each staged row's origin.
	// Targets has each token's record, and then each staged row's place, if they are kept.
	Sources, Targets Ptr[StateRow]
	// Starts has each script's first move, and then the number of all.
	Starts  Ptr[int32]
	Moves   Ptr[ScriptMove]
	Tokens  int32
	Epsilon float32
}

// RecallStateArgs reads one layer of a state.
type RecallStateArgs struct {
	Shape StateShape
	Dst   View
	State Ptr[float32]
}

// RouteArgs is a backend.Routing with its tensors.
type RouteArgs struct {
	IDs, Weights, Logits                  View
	Bias                                  Ptr[float32]
	Experts, Chosen, Groups, ChosenGroups int32
	Softmax, Normalize                    Flag
	Scale, _                              float32
}

// GroupArgs sorts assignments into RunCount runs of up to RunTokens, the rest being empty. It sets Fault if ids are bad.
// An absent expert's entry in Table has no rows.
type GroupArgs struct {
	IDs                                             View
	Table                                           Ptr[Matrix]
	Assignments                                     Ptr[Assignment]
	Runs                                            Ptr[Run]
	Fault                                           Ptr[int32]
	Tokens, Chosen, Experts, RunCount, RunTokens, _ int32
}

// CombineArgs adds each token's weighted outputs to Dst.
type CombineArgs struct {
	Dst, Outputs, Weights View
	Assignments           Ptr[Assignment]
	Cols, Chosen          int32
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
