package gpu

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
)

type weight struct {
	resourceBase
	matrix     kernels.Matrix
	rows, cols int
	integers   bool // packed so at load
	// These are made at first use.
	floats kernels.Ptr[float32]
	heads  map[backend.Heads]kernels.Matrix
}

func (w *weight) Shape() (rows, cols int) { return w.rows, w.cols }

// expandable records a fault unless the weight's rows can be had as floats.
func (b *Backend) expandable(resource backend.Weight) *weight {
	w := held[weight](b, resource)
	b.require(!w.integers, "the operation takes no weight that was packed to integers at load")
	return w
}

// expand sets dst to the rows that ids lists, or without it the first ones.
func (b *Backend) expand(dst view, w *weight, ids kernels.Ptr[int32]) {
	launch(b, kernels.Embed, b.byColumn(dst.rows, int(w.matrix.Form.Steps)*kernels.StepCols), kernels.EmbedArgs{Dst: dst.View, Matrix: w.matrix, IDs: ids})
}

// vector returns the values of a weight of one row and so many columns, or records a fault.
func (b *Backend) vector(resource backend.Weight, cols int) kernels.Ptr[float32] {
	return b.vectors(resource, 1, cols)
}

// vectors is vector for a weight of so many rows.
func (b *Backend) vectors(resource backend.Weight, rows, cols int) kernels.Ptr[float32] {
	w := b.expandable(resource)
	if b.require(w.rows == rows && w.cols == cols, "a vector does not fit its operation") && w.floats == 0 {
		if address, err := w.take(floatBytes * rows * cols); b.fail(err) {
			w.floats = kernels.Ptr[float32](address)
			b.expand(denseView(address, rows, cols), w, 0)
		}
	}
	return w.floats
}

// optionalVectors is vectors for a weight that may be nil.
func (b *Backend) optionalVectors(resource backend.Weight, rows, cols int) kernels.Ptr[float32] {
	if resource == nil {
		return 0
	}
	return b.vectors(resource, rows, cols)
}

// floatKinds also names the formats of scales and caches to the kernels.
var floatKinds = map[quant.Format]kernels.Kind{
	quant.F32: kernels.F32, quant.F16: kernels.F16, quant.BF16: kernels.BF16, quant.FP8: kernels.FP8, quant.E8M0: kernels.MXFP4,
}

func kindOf(m quant.Matrix) (kernels.Kind, error) {
	switch scales := m.Scales.Format; {
	case m.Format.FloatBytes() > 0:
		return floatKinds[m.Format], nil
	case m.Format == quant.Int8:
		return kernels.Int8, nil
	case m.Format != quant.Int4 && scales == quant.E8M0:
		return kernels.MXFP4, nil
	case m.Format != quant.Int4 && scales == quant.FP8:
		return kernels.NVFP4, nil
	case m.Format != quant.Int4:
		return 0, fault.Unsupported("%s with scales in %s", m.Format, scales)
	case scales != quant.BF16 && scales != quant.F16:
		return kernels.Int4ByF32, nil
	case m.Zeros == nil && scales == quant.BF16:
		return kernels.Int4ByBF16, nil
	case m.Zeros == nil:
		return kernels.Int4ByF16, nil
	case m.Scales.BlockCols%kernels.StepCols == 0:
		return kernels.Int4WideZeros, nil
	}
	return kernels.Int4Zeros, nil
}

// A tiling fits a matrix's blocks of columns to those of its kind, by padding each to a whole number of them.
type tiling struct {
	kind                              kernels.Kind
	rows, cols, blockCols, paddedCols int
}

// newTiling takes 0 for the blocks of a matrix without scales.
func newTiling(kind kernels.Kind, rows, cols, blockCols int) tiling {
	blockCols = min(cmp.Or(blockCols, cols), cols)
	return tiling{kind, rows, cols, blockCols, roundUp(blockCols, kernels.Layouts[kind].BlockCols)}
}

func (t tiling) blocks() int { return ceilDiv(t.cols, t.blockCols) }

func (t tiling) deviceColumn(col int) int { return col/t.blockCols*t.paddedCols + col%t.blockCols }

func (t tiling) steps() int { return t.deviceColumn(t.cols-1)/kernels.StepCols + 1 }

func (t tiling) rowTiles() int { return ceilDiv(t.rows, kernels.TileRows) }

func (t tiling) scaleShift() int {
	switch {
	case t.kind == kernels.MXFP4 || t.kind == kernels.NVFP4: // whose kernels count on it
		return 0
	case t.blocks() == 1:
		return bits.Len32(math.MaxInt32) - 1
	case t.paddedCols%kernels.StepCols == 0:
		return bits.TrailingZeros(uint(t.paddedCols / kernels.StepCols))
	}
	return 0
}

func (t tiling) codeBytes() int { return t.rowTiles() * t.steps() * t.kind.TileBytes() }

func (t tiling) scaleBytes() int {
	layout, records := kernels.Layouts[t.kind], (t.steps()-1)>>t.scaleShift()+1
	return t.rowTiles() * kernels.TileRows * records * (kernels.StepCols / layout.BlockCols * layout.ScaleBytes)
}

// columns returns the source of each column on the device, or nil if that is the column itself. order may be nil.
func (t tiling) columns(order []int) []int32 {
	if order == nil && t.deviceColumn(t.cols-1) == t.cols-1 {
		return nil
	}
	columns := slices.Repeat([]int32{-1}, t.steps()*kernels.StepCols)
	for col := range t.cols {
		if columns[t.deviceColumn(col)] = int32(col); order != nil {
			columns[t.deviceColumn(col)] = int32(order[col])
		}
	}
	return columns
}

// segmentShift cuts rows into segments. The order of sums follows from them, so they must not depend on the card or the tokens.
func (t tiling) segmentShift(together int) (shift int) {
	// A large card is filled by enoughWarps, and nearly idle with fewWarps.
	const fewWarps, enoughWarps = 256, 1536
	for ; 1<<shift < kernels.MultiplyWarps; shift++ {
		warps, steps := t.rowTiles()*together<<shift, t.steps()>>(shift+1)
		var worthCutting bool
		switch bytes := steps * t.kind.TileBytes(); {
		case warps < fewWarps:
			worthCutting = steps >= 4 || bytes >= 4<<10
		case warps < enoughWarps:
			worthCutting = steps >= 4 || bytes >= 6<<10
		case warps < 8*enoughWarps: // the last blocks run on a card that is mostly idle, so they should be short
			worthCutting = steps >= 12
		}
		if !worthCutting {
			break
		}
	}
	return shift
}

// matrix describes one of so many that are multiplied together, whose memory starts at address.
func (t tiling) matrix(address uint64, together int) kernels.Matrix {
	return kernels.Matrix{
		Codes: kernels.Ptr[uint32](address), Scales: kernels.Ptr[uint8](address) + kernels.Ptr[uint8](t.codeBytes()),
		Form: kernels.Form{Cols: int32(t.cols), Steps: int32(t.steps())},
		Kind: t.kind, Rows: int32(t.rows), SegmentShift: int32(t.segmentShift(together)), ScaleShift: int32(t.scaleShift()), Global: 1,
	}
}

// pack launches args, given its matrix and its source.
func (b *Backend) pack(t tiling, args kernels.PackArgs) {
	args.Blocks, args.BlockCols, args.PaddedCols = int32(t.blocks()), int32(t.blockCols), int32(t.paddedCols)
	launch(b, kernels.Pack, shape{x: t.steps(), y: ceilDiv(int(args.Rows), kernels.TileRows), threads: 128}, args)
}
