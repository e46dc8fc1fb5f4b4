package cpu

import (
	"encoding/binary"
	"math"

	"github.com/eaglet/eaglet/quant"
)

// readableScales is what a kernel may load, though not use, from a block's first scale on.
const readableScales = 16

func (w *worker) widenScales(dst []float32, src []byte, format quant.Format) {
	switch format {
	case quant.FP8:
		w.widenFP8(dst, src, 1)
	case quant.E8M0:
		w.widenE8M0(dst, src)
	default:
		w.widen.of(format)(dst, src)
	}
}

// prefetchScales asks for the scales of so many rows from one on, if they lie together.
func (w *worker) prefetchScales(p *packed, from, rows int) {
	if _, across := p.Blocks(); p.Pitch == 0 && p.Scales.BlockRows == 1 {
		size := across * p.Scales.Format.FloatBytes()
		w.prefetch(p.Scales.Data[from*size : min(from+rows, p.Rows)*size])
	}
}

// panelScales widens the scales of each row from up to to, for kernels that take so many columns at once.
func (w *worker) panelScales(p *packed, from, to, blockCols int) matrix {
	s := p.Scales
	_, across := p.Blocks()
	_, blocks := p.Strides()
	size, stride := across*s.Format.FloatBytes(), blocks*s.Format.FloatBytes()
	if s.BlockRows == 1 && (across == 1 && p.Format != quant.NVFP4 || p.Cols%blockCols == 0) {
		scales := matrix{w.scales.take((to-from)*across + readableScales), to - from, across, across}
		src := s.Data[from*stride:]
		if stride > size { // rows are too short to widen one by one
			copyLines(grown(&w.scaleBytes, scales.rows*size), size, src, stride, 0, scales.rows, size)
			src = w.scaleBytes
		}
		w.widenScales(scales.values[:scales.rows*across], src, s.Format)
		return scales
	}
	// The last block may use scales past the row's, which must be finite.
	scales := w.scales.matrix(to-from, across+readableScales)
	for i := range scales.rows {
		if row := scales.row(i); i == 0 || (from+i)%s.BlockRows == 0 {
			w.widenScales(row[:across], s.Data[(from+i)/s.BlockRows*stride:], s.Format)
			clear(row[across:])
		} else {
			copy(row, scales.row(i-1))
		}
	}
	return scales
}

// addOffsets corrects for the kernels, which take 8 as every zero point. For each block, it adds the resulting error
// in the weights times the sum of x over the block.
func (w *worker) addOffsets(results matrix, p *packed, scales matrix, from int, blockSums matrix) {
	_, across := p.Blocks()
	_, stride := p.Strides()
	offsets := w.expanded.matrix(scales.rows, across)
	for i := range offsets.rows {
		n := from + i
		w.zeroOffsets(offsets.row(i)[:across], scales.row(i), p.Zeros[n/wordRows*wordBytes*stride:], 4*(n%wordRows))
		clear(offsets.row(i)[across:])
	}
	w.results, w.outputs = w.outputs, w.results // so that the product leaves results alone
	w.addRows(results.columns(0, scales.rows), w.multiplyFloats(offsets.stored(across), blockSums, nil), 1)
}

// globalFactor returns what a whole matrix is multiplied by.
func globalFactor(s quant.Scales) float32 {
	factor := math.Float32frombits(binary.LittleEndian.Uint32(s.Global))
	if math.IsInf(float64(factor), 0) { // whose reciprocal would hide the fault
		return float32(math.NaN())
	} else if s.Divide {
		return 1 / factor
	}
	return factor
}
