package cpu

import (
	"iter"
	"unsafe"
)

// lookaheadStreams is the number of places at which a kernel prefetches.
const lookaheadStreams = 3

// newLookahead spreads the prefetching of next over turns of a kernel's inner loop.
func newLookahead(next []byte, turns int) lookahead {
	stream := len(next) / lookaheadStreams
	return lookahead{address(next), stream, ceilDiv(stream, turns)}
}

// address is only for prefetching, which cannot fault.
func address(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

// evenRuns splits total into the fewest runs of at most limit, about equally long.
func evenRuns(total, limit int) iter.Seq2[int, int] {
	return func(yield func(first, count int) bool) {
		for first, runs := 0, ceilDiv(total, limit); runs > 0; runs-- {
			count := ceilDiv(total-first, runs)
			if !yield(first, count) {
				return
			}
			first += count
		}
	}
}

// blockColumns returns how many columns to multiply before moving to the next rows.
// With many rows of x, a tile of them stays in the first-level cache while the
// panel passes by. With few, long runs of weights matter more.
func blockColumns(rows, tileInputRows int) int {
	const firstLevelValues, secondLevelValues = 4 << 10, 64 << 10
	if rows <= fewRows {
		return secondLevelValues / fewRows
	}
	return firstLevelValues / tileInputRows / columnGroup * columnGroup
}

// multiplyFloats returns x times the transpose of panel, in scratch memory.
func (w *worker) multiplyFloats(panel stored, x matrix, ahead []byte) matrix {
	kernels, size := w.dot.of(panel.format), panel.format.FloatBytes()
	// A row past the last whole tile fills a tile by itself, with a stride of 0.
	whole, single := panel.rows/w.tileRows, panel.rows%w.tileRows
	tiled, slots := whole*w.tileRows, roundUp((whole+single)*w.tileRows, 8)
	partial := w.partial.take(x.rows * slots * w.lanes)
	blockCols := blockColumns(x.rows, len(kernels))

	c := &w.dotCall
	*c = dotCall{
		xStride: x.stride, sumsStride: slots * w.lanes,
		ahead: newLookahead(ahead, ceilDiv(x.rows, len(kernels))*(whole+single)*x.cols/columnGroup),
	}
	for col := 0; col < x.cols; col += blockCols {
		c.cols, c.resume = min(blockCols, x.cols-col), col > 0
		for first, count := range evenRuns(x.rows, len(kernels)) {
			c.x = x.values[first*x.stride+col:]
			run := func(row, stride, tiles, slot int) {
				c.weights, c.weightStride, c.tiles = panel.data[row*panel.stride+col*size:], stride, tiles
				c.sums = partial[first*c.sumsStride+slot*w.lanes:]
				kernels[count-1](c)
			}
			if whole > 0 {
				run(0, panel.stride, whole, 0)
			}
			for i := range single {
				run(tiled+i, 0, 1, tiled+i*w.tileRows)
			}
		}
	}

	results := w.results.matrix(x.rows, slots)
	for i := range x.rows {
		row := results.row(i)[:slots]
		w.sumLanes(row, partial[i*c.sumsStride:])
		for j := range single {
			row[tiled+j] = row[tiled+j*w.tileRows]
		}
	}
	return results
}

// accumulate adds factors times the first factors.cols rows of m to sums, and
// prefetches as much of next.
func (w *worker) accumulate(sums, factors matrix, m, next stored) {
	kernels, c := w.combine.of(m.format), &w.combineCall
	*c = combineCall{
		matrix: m.data, matrixStride: m.stride, factorStride: factors.stride, sumsStride: sums.stride,
		terms: factors.cols, cols: sums.cols, ahead: address(next.data) - address(m.data),
	}
	for first, count := range evenRuns(sums.rows, len(kernels)) {
		c.factors, c.sums = factors.values[first*factors.stride:], sums.values[first*sums.stride:]
		kernels[count-1](c)
	}
}
