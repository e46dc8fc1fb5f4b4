package cpu

import (
	"bytes"
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/eaglet/eaglet/quant"
)

// A packed kernel takes a block of eight vectors of columns from each of four weight rows.
const blockVectors, packedTileRows = 8, 4

// wordRows is the rows whose zero points share a word.
const wordRows, wordBytes = 8, 4

// packed is a matrix with scales, laid out row by row as checkpoints have it.
type packed struct {
	quant.Matrix
	order   []int          // the column of x that each of its columns takes, unless nil
	kernels *packedKernels // if nil, rows are expanded to F32
	// FP8 kernels take NaN for a number, so codes are searched until a whole product has found none.
	freeOfNaN bool
	sawNaN    atomic.Bool
}

// packedKernels decode codes in whatever order, and at whatever power of two, takes
// the fewest operations. x is arranged to match, once for all the weight's rows.
type packedKernels struct {
	byRows []func(*packedCall)
	// columns gives the source of each value in a block of x, and factors what each vector is multiplied by.
	columns []int
	factors [blockVectors]float32
	// unsigned adds a vector to each block: −8 times the sum of each lane's eight values.
	unsigned bool
}

func (k *packedKernels) blockValues() int {
	if k.unsigned {
		return len(k.columns) + len(k.columns)/blockVectors
	}
	return len(k.columns)
}

// arrange takes whole blocks.
func (k *packedKernels) arrange(dst, x []float32) {
	cols, lanes := len(k.columns), len(k.columns)/blockVectors
	for ; len(x) > 0; dst, x = dst[k.blockValues():], x[cols:] {
		for v, factor := range &k.factors {
			vector := dst[v*lanes:][:lanes]
			for lane, col := range k.columns[v*lanes:][:lanes] {
				vector[lane] = x[col] * factor
			}
		}
		for lane := range k.blockValues() - cols {
			own := (*[blockVectors]float32)(x[lane*blockVectors:])
			dst[cols+lane] = -8 * (((own[0] + own[1]) + (own[2] + own[3])) + ((own[4] + own[5]) + (own[6] + own[7])))
		}
	}
}

// forPacked returns nil unless each scale covers whole pairs of lanes or, in FP8, whole blocks.
func (k *kernelSet) forPacked(m quant.Matrix) *packedKernels {
	kernels, least := k.packedFP4, 2*blockVectors
	switch m.Format {
	case quant.Int4:
		kernels = k.packedInt4
	case quant.FP8:
		kernels, least = k.packedFP8, blockVectors*k.lanes
	}
	if cols := m.Scales.BlockCols; cols < m.Cols && (cols < least || bits.OnesCount(uint(cols)) != 1) {
		return nil
	}
	return kernels
}

// multiplyPacked returns x times the transpose of rows from up to to, in scratch memory.
func (w *worker) multiplyPacked(whole *weight, from, to int, x *input, firstRow, rows int) matrix {
	p, panel := whole.packed, whole.slice(from, to)
	t := packedPanel{worker: w, kernels: p.kernels, x: x.values.slice(firstRow, firstRow+rows), whole: panel.rows / packedTileRows}
	t.codes, t.scales = w.readableCodes(panel, len(p.kernels.columns)), w.panelScales(p, from, to, len(p.kernels.columns))
	t.totals = w.totals.take(roundUp((t.whole+panel.rows%packedTileRows)*rows*packedTileRows, 8))
	t.sums = w.partial.take(len(t.totals) * w.lanes)
	t.start(p, to)
	t.run()

	results := w.results.matrix(rows, panel.rows)
	clear(results.values)
	if t.addTotals(results); p.Zeros != nil {
		w.addOffsets(results, p, t.scales, from, x.blockSums.slice(firstRow, firstRow+rows))
	}
	if p.Format == quant.FP8 && !p.freeOfNaN && spreadNaN(results, panel) {
		p.sawNaN.Store(true)
	}
	return results
}

// readableCodes copies a panel if a kernel, which takes whole blocks, would read past
// the matrix. What it reads past a row meets zeros in x. It also gathers rows so short
// that a kernel would prefetch only the gaps between them, which halves their time.
func (w *worker) readableCodes(panel stored, blockCols int) stored {
	const prefetchDistance = 512 // as in asmgen
	size := panel.rowBytes()
	overruns := panel.cols%blockCols != 0 && len(panel.data) < panel.rows*panel.stride-panel.gap+blockCols
	if overruns || panel.gap > 0 && size < prefetchDistance {
		copyLines(grown(&w.bytes, panel.rows*size+blockCols), size, panel.data, panel.stride, 0, panel.rows, size)
		panel.data, panel.stride, panel.gap = w.bytes[:panel.rows*size], size, 0
	}
	return panel
}

// A packedPanel is one product of a panel. Its whole tiles have rows far apart, so
// that successive tiles read unbroken streams. Each row left over fills a tile by itself.
type packedPanel struct {
	*worker
	kernels      *packedKernels
	codes        stored
	scales, x    matrix
	whole        int
	sums, totals []float32
}

// start sets up the call, to prefetch the scales of the panel that begins at row next.
func (t *packedPanel) start(p *packed, next int) {
	c, s := &t.packedCall, p.Scales
	*c = packedCall{
		weightStride: t.codes.stride, scaleStride: t.scales.stride, xStride: t.x.stride,
		sumsStride: t.x.rows * packedTileRows * t.lanes, cols: p.Cols, shift: bits.UintSize - 1,
		halves: &t.halves.take(packedTileRows * len(t.kernels.columns) / 2)[0],
	}
	if s.BlockCols < p.Cols {
		c.shift = bits.TrailingZeros(uint(s.BlockCols))
	}
	for lane := range c.laneScales {
		c.laneScales[lane] = int32(lane * blockVectors >> c.shift)
	}
	_, blocks := p.Strides()
	rowBytes := blocks * s.Format.FloatBytes()
	c.scalesAhead = address(s.Data) + uintptr(next/s.BlockRows*rowBytes)
	turns := ceilDiv(p.Cols, len(t.kernels.columns)) * ceilDiv(t.x.rows, len(t.kernels.byRows))
	c.scalesStep = ceilDiv(packedTileRows*rowBytes/s.BlockRows, turns)
}

// run takes whole rows even for a prompt: cutting them to fit the first-level cache was slower.
func (t *packedPanel) run() {
	clear(t.sums)
	if t.whole > 0 {
		t.tiles(0, t.whole, 0, t.whole)
	}
	for i := range t.codes.rows % packedTileRows {
		t.tiles(t.whole+i, 1, t.whole*packedTileRows+i, 0)
	}
	t.sumLanes(t.totals, t.sums)
}

func (t *packedPanel) tiles(first, count, row, spread int) {
	c, kernels := &t.packedCall, t.kernels.byRows
	for xRow, xRows := range evenRuns(t.x.rows, len(kernels)) {
		c.weights, c.scales = &t.codes.data[row*t.codes.stride], &t.scales.values[row*t.scales.stride]
		c.x, c.sums = &t.x.row(xRow)[0], &t.sums[first*c.sumsStride+xRow*packedTileRows*t.lanes]
		c.tiles, c.spread = count, spread
		kernels[xRows-1](c)
	}
}

func (t *packedPanel) addTotals(results matrix) {
	for i := range results.rows {
		row, totals, stride := results.row(i), t.totals[i*packedTileRows:], results.rows*packedTileRows
		for tile := range t.whole {
			for n, total := range (*[packedTileRows]float32)(totals[tile*stride:]) {
				row[n*t.whole+tile] += total
			}
		}
		for n := range t.codes.rows % packedTileRows {
			row[t.whole*packedTileRows+n] += totals[(t.whole+n)*stride]
		}
	}
}

// spreadNaN spoils the results of the FP8 rows that hold NaN, and reports whether there were any.
func spreadNaN(results matrix, panel stored) (found bool) {
	for n := range panel.rows {
		if row := panel.data[n*panel.stride:][:panel.cols]; bytes.IndexByte(row, 0x7f) >= 0 || bytes.IndexByte(row, 0xff) >= 0 {
			found = true
			for i := range results.rows {
				results.row(i)[n] = float32(math.NaN())
			}
		}
	}
	return found
}
