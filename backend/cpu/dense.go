package cpu

import (
	"iter"
	"unsafe"
)

// newLookahead spreads the prefetching of next over turns of a kernel's inner loop.
func newLookahead(next []byte, streams, turns int) lookahead {
	stream := len(next) / streams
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

// multiplyFloats returns x times the transpose of panel, in scratch memory.
func (w *worker) multiplyFloats(panel stored, x matrix, ahead []byte) matrix {
	slots := roundUp(panel.rows, 8)
	d := dense{w, panel, x, w.dot.of(panel.format), w.partial.take(x.rows * slots * w.lanes), w.tileRows, 0}
	if flat, more := w.flatDot.of(panel.format), x.rows-len(d.kernels); more > 0 && more <= len(flat) {
		// Fewer weight rows leave registers for all of x, so each weight is decoded once.
		d.kernels, d.tileRows, d.skipped = flat, flatTileRows, len(d.kernels)
	}
	w.dotCall = dotCall{weightStride: panel.stride, xStride: x.stride, sumsStride: slots * w.lanes, cols: x.cols}
	if x.rows <= fewRows {
		d.stream()
	} else {
		d.block(ahead)
	}
	results := w.results.matrix(x.rows, slots)
	for i := range x.rows {
		w.sumLanes(results.row(i)[:slots], d.sums[i*slots*w.lanes:])
	}
	return results
}

// dense is one product of a panel in a float format.
type dense struct {
	*worker
	panel   stored
	x       matrix
	kernels []func(*dotCall)
	sums    []float32
	// The kernels have tiles of so many weight rows, and the first takes one more row of x than is skipped.
	tileRows, skipped int
}

func (d *dense) mostRows() int { return d.skipped + len(d.kernels) }

// tiles runs tiles from a weight row on, against every row of x.
func (d *dense) tiles(row, tiles, spread, col int) {
	c := &d.dotCall
	c.weights, c.tiles, c.spread = d.panel.data[row*d.panel.stride+col*d.panel.format.FloatBytes():], tiles, spread
	for first, count := range evenRuns(d.x.rows, d.mostRows()) {
		c.x, c.sums = d.x.values[first*d.x.stride+col:], d.sums[first*c.sumsStride+row*d.lanes:]
		d.kernels[count-1-d.skipped](c)
	}
}

// lastRows runs the rows past the last whole tile. Each fills a tile by itself.
func (d *dense) lastRows(col int) {
	for row := d.panel.rows / d.tileRows * d.tileRows; row < d.panel.rows; row++ {
		d.tiles(row, 1, 0, col)
	}
}

// stream reads each weight just behind its prefetch. A tile's rows lie far apart,
// so that successive tiles read unbroken streams. If x takes several kernels, they
// go tile by tile, and share the prefetching of the next tile.
func (d *dense) stream() {
	const distance = 640 // bytes that cover the memory's latency
	whole, passes := d.panel.rows/d.tileRows, ceilDiv(d.x.rows, d.mostRows())
	d.dotCall.step = 1
	d.dotCall.ahead = lookahead{address(d.panel.data) + distance, whole * d.panel.stride, columnGroup * d.panel.format.FloatBytes() / passes}
	switch {
	case d.panel.gap > 0: // the prefetch must jump the gaps too
		rowsAhead := ceilDiv(distance, d.panel.rowBytes())
		for tile := range whole {
			d.dotCall.ahead.address = address(d.panel.data) + uintptr((tile+rowsAhead)*d.panel.stride)
			d.tiles(tile, 1, whole, 0)
		}
	case passes == 1 && whole > 0:
		d.tiles(0, whole, whole, 0)
	default:
		d.dotCall.ahead.address += uintptr(d.panel.stride)
		for tile := range whole {
			d.tiles(tile, 1, whole, 0)
		}
	}
	d.lastRows(0)
}

// block goes by blocks of columns, so that a kernel's rows of x stay in the
// first-level cache while the panel passes by from the second.
func (d *dense) block(ahead []byte) {
	const firstLevelValues = 4 << 10
	c, whole := &d.dotCall, d.panel.rows/d.tileRows
	blockCols := firstLevelValues / len(d.kernels) / columnGroup * columnGroup
	c.step = d.tileRows
	c.ahead = newLookahead(ahead, d.tileRows, ceilDiv(d.x.rows, len(d.kernels))*max(whole, 1)*d.x.cols/columnGroup)
	for col := 0; col < d.x.cols; col += blockCols {
		if c.cols, c.resume = min(blockCols, d.x.cols-col), col > 0; whole > 0 {
			d.tiles(0, whole, 1, col)
		}
		d.lastRows(col)
	}
}

// accumulate adds factors times the first factors.cols rows of m to sums. The step of ahead is for one pass over m.
func (w *worker) accumulate(sums, factors matrix, m stored, ahead prefetchRing) {
	kernels, c := w.combine.of(m.format), &w.combineCall
	c.matrix, c.matrixStride, c.factorStride, c.sumsStride = m.data, m.stride, factors.stride, sums.stride
	c.terms, c.cols, c.ahead = factors.cols, sums.cols, ahead
	if sums.rows <= len(kernels) {
		c.factors, c.sums = factors.values, sums.values
		kernels[sums.rows-1](c)
		return
	}
	c.ahead.step = ceilDiv(ahead.step, ceilDiv(sums.rows, len(kernels)))
	for first, count := range evenRuns(sums.rows, len(kernels)) {
		c.factors, c.sums = factors.values[first*factors.stride:], sums.values[first*sums.stride:]
		kernels[count-1](c)
	}
}

// oneStream prefetches from the start of data on, so many bytes at each turn.
func oneStream(data []byte, turnBytes int) (r prefetchRing) {
	for i := range r.streams {
		r.streams[i] = address(data) + uintptr(i*turnBytes)
	}
	r.step = ringStreams * turnBytes
	return r
}
