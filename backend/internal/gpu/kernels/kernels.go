// Package kernels holds the source of the GPU kernels, and describes them to both
// sides: the C++ structs, constants and entry points are generated from this package.
package kernels

import (
	"slices"
	"strings"
)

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

// An Entry is a kernel's entry point.
type Entry struct {
	// function, in C++, takes the struct that args is one of.
	function string
	args     any
	// threads and blocks, also in C++, are its launch bounds.
	threads, blocks string
}

// Name returns the kernel's symbol, which has the first two arguments of a template.
func (e Entry) Name() string {
	words := strings.FieldsFunc(e.function, func(r rune) bool { return strings.ContainsRune("<, >", r) })
	return "eaglet_" + strings.Join(words[:min(len(words), 3)], "_")
}

// All is indexed by [Kernel].
var All = slices.Concat(rowKernels, visionKernels, attentionKernels, tiledAttentionKernels(), deltaKernels, expertKernels, multiplyKernels())

// These work on rows, or pack weights. Each further family's numbers follow those of the last.
const (
	Pack Kernel = iota
	Embed
	Copy
	Sum
	Scale
	Convolve
	Normalize
	Activate
	MixResiduals
	Arrange
	SoftCap
	KeepTop
	Rescore
	Pick
	firstVision
)

// most is the launch bound of a kernel that takes blocks of any size.
const most = "MostThreads"

var rowKernels = []Entry{
	Pack:         {"pack", PackArgs{}, most, "1"},
	Embed:        {"embed", EmbedArgs{}, most, "1"},
	Copy:         {"copy", CopyArgs{}, most, "1"},
	Sum:          {"sum", SumArgs{}, most, "1"},
	Scale:        {"scale", ScaleArgs{}, most, "1"},
	Convolve:     {"convolve", ConvolveArgs{}, most, "1"},
	Normalize:    {"normalize", RowArgs{}, most, "1"},
	Activate:     {"activate", ActivateArgs{}, most, "1"},
	MixResiduals: {"mixResiduals", ResidualArgs{}, most, "1"},
	Arrange:      {"arrange", RowArgs{}, most, "1"},
	SoftCap:      {"softCap", SoftCapArgs{}, most, "1"},
	KeepTop:      {"keepTop", KeepTopArgs{}, most, "1"},
	Rescore:      {"rescore", RescoreArgs{}, most, "1"},
	Pick:         {"pick", PickArgs{}, most, "1"},
}

var rowConstants = map[string]int{"MostThreads": MostThreads, "ReduceBytes": ReduceBytes}
