package kernels

import "github.com/eaglet/eaglet/backend"

// The delta rule takes states up to these sizes.
const (
	MostStateDim, MostTaps = 128, 8
	// A block of [ScanDelta] has StripCols columns of a head's matrix, and two stages of StagedMoves in shared memory.
	ScanThreads, StripCols, StagedMoves = 128, 32, 8
	ScanBytes                           = 2 * StagedMoves * (4*(3*MostStateDim+StripCols) + 32)
)

var deltaConstants = map[string]int{
	"MostStateDim": MostStateDim, "ScanThreads": ScanThreads, "StripCols": StripCols, "StagedMoves": StagedMoves, "ScanBytes": ScanBytes,
	"RestoreAction": int(backend.Restore), "SaveAction": int(backend.Save), "AdvanceAction": int(backend.Advance), "ReplayAction": int(backend.Replay),
}

const (
	PrepareDelta = firstDelta + iota
	ScanDelta
	FinishDelta
	RecallState
	firstExpert
)

var deltaKernels = []Entry{
	PrepareDelta - firstDelta: {"prepareDelta", DeltaArgs{}, "MostStateDim", "4"},
	ScanDelta - firstDelta:    {"scanDelta", DeltaArgs{}, "ScanThreads", "3"},
	FinishDelta - firstDelta:  {"finishDelta", DeltaArgs{}, "MostStateDim", "4"},
	RecallState - firstDelta:  {"recallState", RecallStateArgs{}, most, "1"},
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

// DeltaArgs serves the three launches of a layer of the delta rule.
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
	// These are a backend.DeltaVariant, whose HeadsPerKey is at least 1.
	HeadsPerKey         int32
	LogDecayFloor       float32
	HeadDecay, SiLUGate Flag
	// Arrangement, if set, takes Dst value by value.
	Arrangement Arrangement
}

// RecallStateArgs reads one layer of a state.
type RecallStateArgs struct {
	Shape StateShape
	Dst   View
	State Ptr[float32]
}
