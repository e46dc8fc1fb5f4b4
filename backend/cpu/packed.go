package cpu

import (
	"bytes"
	"encoding/binary"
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
	t.codes, t.scales = w.readableCodes(panel, len(p.kernels.columns)), w.panelScales(p, from, to)
	t.totals = w.totals.take(roundUp((t.whole+panel.rows%packedTileRows)*rows*packedTileRows, 8))
	t.sums = w.partial.take(len(t.totals) * w.lanes)
	t.start(p, to)
	t.run()

	var results matrix
	if p.Zeros != nil {
		results = w.multiplyFloats(w.panelOffsets(p, t.scales, from), x.blockSums.slice(firstRow, firstRow+rows), nil)
	} else {
		results = w.results.matrix(rows, panel.rows)
		clear(results.values)
	}
	t.addTotals(results)
	if p.Scales.Global != nil {
		applyGlobal(results, p.Scales)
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

// readableScales is what a kernel may load, though not use, from a block's first scale on.
const readableScales = 16

// panelScales widens the scales of each row from up to to.
func (w *worker) panelScales(p *packed, from, to int) matrix {
	s := p.Scales
	_, across := p.Blocks()
	_, blocks := p.Strides()
	size, stride := across*s.Format.FloatBytes(), blocks*s.Format.FloatBytes()
	widen := func(dst []float32, src []byte) {
		switch s.Format {
		case quant.FP8:
			w.widenFP8(dst, src, 1)
		case quant.E8M0:
			w.widenE8M0(dst, src)
		default:
			w.widen.of(s.Format)(dst, src)
		}
	}
	if s.BlockRows == 1 && (across == 1 || p.Cols%len(p.kernels.columns) == 0) {
		scales := matrix{w.scales.take((to-from)*across + readableScales), to - from, across, across}
		src := s.Data[from*stride:]
		if stride > size { // rows are too short to widen one by one
			copyLines(grown(&w.scaleBytes, scales.rows*size), size, src, stride, 0, scales.rows, size)
			src = w.scaleBytes
		}
		widen(scales.values[:scales.rows*across], src)
		return scales
	}
	// The last block may use scales past the row's, which must be finite.
	scales := w.scales.matrix(to-from, across+readableScales)
	for i := range scales.rows {
		if row := scales.row(i); i == 0 || (from+i)%s.BlockRows == 0 {
			widen(row[:across], s.Data[(from+i)/s.BlockRows*stride:])
			clear(row[across:])
		} else {
			copy(row, scales.row(i-1))
		}
	}
	return scales
}

// panelOffsets makes up for the kernels taking 8 as every zero point. It returns what
// each block's values then lack, to be multiplied by the sum of x over the block.
func (w *worker) panelOffsets(p *packed, scales matrix, from int) stored {
	_, across := p.Blocks()
	_, stride := p.Strides()
	offsets := w.expanded.matrix(scales.rows, across)
	for i := range offsets.rows {
		n := from + i
		w.zeroOffsets(offsets.row(i)[:across], scales.row(i), p.Zeros[n/wordRows*wordBytes*stride:], 4*(n%wordRows))
		clear(offsets.row(i)[across:])
	}
	return offsets.stored(across)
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

func applyGlobal(results matrix, s quant.Scales) {
	factor := math.Float32frombits(binary.LittleEndian.Uint32(s.Global))
	if math.IsInf(float64(factor), 0) { // whose reciprocal would hide the fault
		factor = float32(math.NaN())
	} else if s.Divide {
		factor = 1 / factor
	}
	for i := range results.values {
		results.values[i] *= factor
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
