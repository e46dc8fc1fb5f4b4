// Package kernels holds the source of the GPU kernels, and describes them to both
// sides: the C++ structs, constants and entry points are generated from this package.
package kernels

import "strings"

// A Kind is a way in which a matrix lies on the device.
type Kind int32

const (
	BF16 Kind = iota
	F16
	F32
	FP8
	Int8
	MXFP4
	NVFP4
	// Int4 without zero points has its scale as stored.
	Int4ByBF16
	Int4ByF16
	// A 16-bit scale, widened to F32, has room for a zero point in its low bits.
	Int4Zeros
	Int4WideZeros
	// An F32 scale has its zero point beside it.
	Int4ByF32
)

// A Layout gives the sizes of a [Kind].
type Layout struct {
	Name string
	// Bits is the size of a code. Each BlockCols of them have ScaleBytes.
	Bits, BlockCols, ScaleBytes int
}

// Layouts is indexed by [Kind].
var Layouts = [...]Layout{
	BF16: {"BF16", 16, StepCols, 0}, F16: {"F16", 16, StepCols, 0}, F32: {"F32", 32, StepCols, 0},
	FP8: {"FP8", 8, StepCols, 4}, Int8: {"Int8", 8, 32, 2}, MXFP4: {"MXFP4", 4, 32, 1}, NVFP4: {"NVFP4", 4, 16, 1},
	Int4ByBF16: {"Int4ByBF16", 4, 32, 2}, Int4ByF16: {"Int4ByF16", 4, 32, 2},
	Int4Zeros: {"Int4Zeros", 4, 32, 4}, Int4WideZeros: {"Int4WideZeros", 4, StepCols, 4}, Int4ByF32: {"Int4ByF32", 4, 32, 8},
}

// TileBytes returns the size of the codes of [TileRows] by [StepCols] values.
func (k Kind) TileBytes() int { return TileRows * StepCols * Layouts[k].Bits / 8 }

// A matrix is cut into tiles, and multiplied a step of columns at a time.
const (
	TileRows, StepCols = 16, 64
	// MultiplyWarps is the size of a block, and so the most segments that a row's sum is cut into.
	MultiplyWarps = 8
	// A block of [Tiled] computes so many rows for so many tokens.
	TiledRows, TiledTokens = 128, 128
	MostProducts           = 3
)

// Attention takes keys a tile at a time. A team of warps serves [TileRows] queries.
const (
	TileKeys = 32

	NarrowTeams, NarrowTeamWarps, NarrowKeyDim, NarrowValueDim = 4, 1, 192, 128
	WideTeams, WideTeamWarps, WideKeyDim, WideValueDim         = 2, 4, 576, 512
)

// Kimi Delta Attention takes states up to these sizes.
const (
	MostStateDim, MostTaps = 128, 8
	// A block of [ScanDelta] has StripCols columns of a head's matrix, and two stages of StagedMoves in shared memory.
	ScanThreads, StripCols, StagedMoves = 128, 32, 8
	ScanBytes                           = 2 * StagedMoves * (4*(3*MostStateDim+StripCols) + 32)
)

// MostThreads is the size of the largest block. A sum across it takes ReduceBytes of shared memory.
const MostThreads, ReduceBytes = 1024, 256

// SharedBytes returns the shared memory that a block may have on every chip with so many lanes.
func SharedBytes(lanes int) int {
	if lanes == 32 {
		return 96 << 10
	}
	return 64 << 10
}

// A Kernel is an index into [All].
type Kernel int

const (
	Pack Kernel = iota
	Embed
	Copy
	Sum
	Scale
	Normalize
	Activate
	Arrange
	Rotate
	Store
	Recall
	Move
	Route
	Group
	Combine
	Pick
	Fold
	PrepareDelta
	ScanDelta
	FinishDelta
	RecallState
	AttendPlain
	AttendNarrowF16
	AttendNarrowBF16
	AttendWideF16
	AttendWideBF16
	MultiplyPlain
	firstMultiply
)

// Streamed returns the kernel that multiplies a few tokens as fast as the matrix can be read.
func Streamed(k Kind) Kernel { return firstMultiply + Kernel(k) }

// Tiled returns the kernel that gives the same bits for many tokens. F32 has none, as its tiles are too large.
func Tiled(k Kind) (kernel Kernel, exists bool) {
	kernel = firstMultiply + Kernel(len(Layouts)) + Kernel(k)
	if k > F32 {
		kernel--
	}
	return kernel, k != F32
}

// An Entry is a kernel's entry point.
type Entry struct {
	// function, in C++, takes the struct that args is one of.
	function string
	args     any
	// threads and blocks, also in C++, are its launch bounds.
	threads, blocks string
}

// Name returns the kernel's symbol.
func (e Entry) Name() string {
	return "eaglet_" + strings.NewReplacer("<", "_", ">", "").Replace(e.function)
}

// All is indexed by [Kernel].
var All = listKernels()

func listKernels() []Entry {
	const most, multiplying = "MostThreads", "MultiplyWarps * Lanes"
	const narrow, wide = "NarrowTeams * NarrowTeamWarps * Lanes", "WideTeams * WideTeamWarps * Lanes"
	all := []Entry{
		Pack:      {"pack", PackArgs{}, most, "1"},
		Embed:     {"embed", EmbedArgs{}, most, "1"},
		Copy:      {"copy", CopyArgs{}, most, "1"},
		Sum:       {"sum", SumArgs{}, most, "1"},
		Scale:     {"scale", ScaleArgs{}, most, "1"},
		Normalize: {"normalize", RowArgs{}, most, "1"},
		Activate:  {"activate", RowArgs{}, most, "1"},
		Arrange:   {"arrange", RowArgs{}, most, "1"},
		Rotate:    {"rotate", RotateArgs{}, most, "1"},
		Store:     {"store", StoreArgs{}, most, "1"},
		Recall:    {"recall", RecallArgs{}, most, "1"},
		Move:      {"move", MoveArgs{}, most, "1"},
		Route:     {"route", RouteArgs{}, most, "1"},
		Group:     {"group", GroupArgs{}, most, "1"},
		Combine:   {"combine", CombineArgs{}, most, "1"},
		Pick:      {"pick", PickArgs{}, most, "1"},
		Fold:      {"fold", AttendArgs{}, most, "1"},

		PrepareDelta: {"prepareDelta", DeltaArgs{}, "MostStateDim", "4"},
		ScanDelta:    {"scanDelta", DeltaArgs{}, "ScanThreads", "3"},
		FinishDelta:  {"finishDelta", DeltaArgs{}, "MostStateDim", "4"},
		RecallState:  {"recallState", RecallStateArgs{}, most, "1"},

		AttendPlain:      {"attendPlain", AttendArgs{}, most, "1"},
		AttendNarrowF16:  {"attendNarrow<F16>", AttendArgs{}, narrow, "2"},
		AttendNarrowBF16: {"attendNarrow<BF16>", AttendArgs{}, narrow, "2"},
		AttendWideF16:    {"attendWide<F16>", AttendArgs{}, wide, "1"},
		AttendWideBF16:   {"attendWide<BF16>", AttendArgs{}, wide, "1"},
		MultiplyPlain:    {"multiplyPlain", MultiplyArgs{}, multiplying, "1"},
	}
	for _, layout := range Layouts {
		all = append(all, Entry{"multiplyStreamed<" + layout.Name + ">", MultiplyArgs{}, multiplying, "2"})
	}
	for kind, layout := range Layouts {
		if _, exists := Tiled(Kind(kind)); exists {
			all = append(all, Entry{"multiplyTiled<" + layout.Name + ">", MultiplyArgs{}, multiplying, "1"})
		}
	}
	return all
}
