package cpu

import "github.com/eaglet/eaglet/quant"

//go:generate go run ./internal/asmgen

// Kernels take columns in whole groups. Weights are padded to one at load.
const columnGroup = quant.Int8Group

const flatTileRows = 2

// A kernelSet is the arithmetic of one instruction set.
//
// In every multiplying kernel, a result is one chain of operations in column
// order that involves no other result. Tiles and blocks can therefore follow
// the batch without changing a bit.
type kernelSet struct {
	instructions Instructions
	// A dot tile has tileRows weight rows, and keeps lanes partial sums for each result.
	tileRows, lanes int
	// Element i of these takes i+1 rows of activations at once.
	dot     byFormat[[]func(*dotCall)]
	combine byFormat[[]func(*combineCall)]
	// These take one row more than the last of dot, and so on, with tiles of flatTileRows. A set may have none.
	flatDot byFormat[[]func(*dotCall)]
	// A set without these expands packed weights to F32 first.
	packedInt4, packedFP4, packedFP8 *packedKernels
	// sumLanes sets dst, whose length is a multiple of 8, to the totals of partial sums.
	sumLanes func(dst, partial []float32)

	// A strip has stripRows rows. A set without transpose has only Int8 and Int4 that were rounded at load.
	stripRows                            int
	transpose                            func(*transposeCall)
	dotInt8, dotInt4, dotMXFP4, dotNVFP4 stripKernels
	// widenStripE8M0 takes a strip of scales, four to a word, and gives each a word.
	widenStripE8M0 func(dst []float32, src []byte)
	// Only a set with BF16 dot products has these, and dotFP8 only on x86.
	dotPairs, dotCompressed, dotFP8 stripKernels
	compress                        func(*compressCall)
	roundRows, pairRows             byFormat[func(*roundCall)]
	wide                            *wideKernels

	// The kernels below take any length.
	prefetch func(data []byte)
	widen    byFormat[func(dst []float32, src []byte)]
	// widenFP8 also multiplies by factor.
	widenFP8  func(dst []float32, src []byte, factor float32)
	widenE8M0 func(dst []float32, src []byte)
	narrow    byFormat[func(dst []byte, src []float32)]
	// zeroOffsets sets dst to each scale times 8 less the nibble at shift in that word of zeros.
	zeroOffsets func(dst, scales []float32, zeros []byte, shift int)
	// These set dst to src times factor, and add that rounded product to it. They take dst's shape, which has a row.
	scaleRows, addRows func(dst, src matrix, factor float32)
	addProducts        func(dst, x, y []float32)
	// scaleEach multiplies by factor, and then by each value's own scale.
	scaleEach     func(dst, src, scales []float32, factor float32)
	sumOfProducts func(x, y []float32) float32
	// clamp limits each value, and then adds offset. NaN stays NaN.
	clamp func(dst, src []float32, least, most, offset float32)
	// These turn pairs of values. Adjacent pairs have their cosines and sines side by side too.
	rotate         func(first, second, cos, sin []float32)
	rotateAdjacent func(x, turns []float32)
	// These multiply up by gate's SiLU, and by its sigmoid.
	swiGLU, sigmoidGate func(dst, gate, up []float32)
	// decays sets dst to exp(−rate·softplus(x + bias)).
	decays func(dst, x, bias []float32, rate float32)
	// boundedDecays sets dst to exp(floor·sigmoid(rate·(x + bias))).
	boundedDecays func(dst, x, bias []float32, rate, floor float32)
	// correct sets each row of dst, which is one group of columns, to that of src times its decay, plus its key times the correction.
	correct func(dst, src, decay, key, correction []float32)
	// correctAndSum, which may be nil, also sets two groups of sums to the products of first and second with dst. They have the bits of combine.
	correctAndSum func(dst, src, decay, key, correction, first, second, sums []float32)
	// exponentiate replaces each x by exp(scale·(x − the largest)), and returns
	// their sum. It may overwrite the 7 values after the slice.
	exponentiate func(x []float32, scale float32) float32
	// These take whole groups, and set every step-th element of dst. roundInt4 leaves the offsets alone.
	roundInt8, roundInt4 func(dst []int8Group, src []float32, step int, bias int32)
}

func (k *kernelSet) add(dst, src []float32) { k.addRows(asRow(dst), asRow(src), 1) }

func (k *kernelSet) sumOfSquares(x []float32) float32 { return k.sumOfProducts(x, x) }

type byFormat[T any] struct{ f32, f16, bf16 T }

func (b *byFormat[T]) of(format quant.Format) T {
	switch format {
	case quant.F32:
		return b.f32
	case quant.F16:
		return b.f16
	}
	return b.bf16
}

// A dotCall adds the products of weight rows with rows of x to their partial
// sums, which lie by row of x, then by weight row, then by lane. Tile t begins at
// weight row t·step, and its rows are spread apart. Strides count elements of their slices.
type dotCall struct {
	weights                           []byte
	x, sums                           []float32
	weightStride, xStride, sumsStride int
	tiles, step, spread, cols         int
	resume                            bool      // otherwise the sums start at 0
	ahead                             lookahead // of tileRows streams
}

// A combineCall adds, to each row of sums, the first terms rows of matrix, each
// times its factor in that row of factors.
type combineCall struct {
	matrix                                 []byte
	factors, sums                          []float32
	matrixStride, factorStride, sumsStride int
	terms, cols                            int
	ahead                                  prefetchRing
}

// A prefetchRing has a kernel prefetch from streams that lie anywhere. For each term and group
// of columns it takes the next stream in turn, which then advances by step.
type prefetchRing struct {
	streams [ringStreams]uintptr
	step    int
}

const ringStreams = 4

// A packedCall adds the products of tiles of packed weight rows with arranged rows
// of x to their partial sums, which lie by tile, row of x, weight row and lane. In
// each block, a lane totals its eight products, and adds that times its scale.
// Tile t begins at weight row t, and its rows are spread apart. The call uses up
// its pointers and its count of tiles.
type packedCall struct {
	weights                                        *byte
	scales, x, sums                                *float32
	weightStride, scaleStride, xStride, sumsStride int
	tiles, spread, cols                            int
	// Column k has scale k>>shift. A lane's lies its laneScales after that of the block's first column.
	shift       int
	laneScales  [16]int32
	scalesAhead uintptr // prefetched, scalesStep further at each block
	scalesStep  int
	halves      *float32 // room for a tile's block as F16
}

// A stripCall adds the products of one strip with a tile of x to rows of sums.
type stripCall struct {
	weights, x *byte
	sums       *float32
	sumsBytes  int // to a row
	groups     int
	stride     int // of the weights' rows, if they are read in place
	// Weights other than BF16 have rows of scales. The top half of the position counts them, and it
	// takes a step with each group of columns.
	scales                   *float32
	scalePosition, scaleStep int64
	// Compressed weights have these.
	highBytes *highBytes
	patches   *patch
	ahead     lookahead // of one stream or inPlaceStreams, with a turn for each group, or each block of BF16
}

// A transposeCall makes a strip of rows that lie stride bytes apart. It rounds words up to whole vectors.
type transposeCall struct {
	dst, src      *byte
	stride, words int
	ahead         lookahead // of one stream, with a turn for each vector of a row
}

// A compressCall compresses blocks of BF16. For each high byte, it sets a byte of flips to what that must be patched with.
type compressCall struct {
	dst, flips, src *byte
	highBytes       *highBytes
	blocks          int
}

// A roundCall rounds rows of whole groups to BF16, and puts the groups groupStep bytes apart. When it
// pairs rows, it interleaves each with the one second bytes further on. A group is then stripRows columns, which become a word of a strip.
type roundCall struct {
	dst, src                    *byte
	rows, groups                int
	srcStep, dstStep, groupStep int
	second                      int
	ahead                       lookahead // of one stream, with a turn for each group
}

// An int8Group is a group of activations, rounded by [quant.RoundInt8].
type int8Group struct {
	// In each eight codes the even columns come first, as the low nibbles of a word of weights do.
	codes [quant.Int8Group]int8
	scale float32
	// These are the sums of the codes, of all and of each half, times minus the weights' bias.
	offset      int32
	halfOffsets [2]int32
}

// A lookahead has a kernel prefetch the weights that come next, evenly over its
// work, so that reading and arithmetic overlap. Its streams lie stride
// apart, and each advances by step at every turn of the kernel's loop.
type lookahead struct {
	address      uintptr
	stride, step int
}
