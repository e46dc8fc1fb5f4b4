package cpu

import (
	"unsafe"

	"github.com/eaglet/eaglet/quant"
)

// Int8 weights lie in strips of 16 rows. A strip has a block for each group of
// columns: codes, four columns of every row at a time, then the rows' F16
// scales. Each lane of a vector thus serves one row, and no lanes need summing.
const (
	stripRows      = 16
	blockCodeBytes = stripRows * quant.Int8Group
	blockBytes     = blockCodeBytes + 2*stripRows
)

// int8Streams is the number of places at which an int8 kernel prefetches.
const int8Streams = 3

func codeOffset(row, col int) int { return col/4*4*stripRows + 4*row + col%4 }

func int8Layout(source stored) stored {
	groups := ceilDiv(source.cols, columnGroup)
	return stored{format: quant.Int8, rows: source.rows, cols: source.cols, stride: groups * blockBytes / stripRows}
}

func (w *worker) packInt8(dst, src stored) {
	values := w.inputs.matrix(1, src.cols).values
	clear(values[src.cols:])
	groups := grown(&w.groups, len(values)/columnGroup)
	scales := w.results.take(len(groups) * stripRows)
	for first := 0; first < src.rows; first += stripRows {
		strip := dst.data[first*dst.stride:]
		clear(scales)
		for row := range min(stripRows, src.rows-first) {
			w.widen.of(src.format)(values[:src.cols], src.data[(first+row)*src.stride:])
			w.roundInt8(groups, values)
			for g := range groups {
				scales[g*stripRows+row] = groups[g].scale
				scatterCodes(strip[g*blockBytes+codeOffset(row, 0):], &groups[g].codes)
			}
		}
		for g := range groups {
			w.narrow.f16(strip[g*blockBytes+blockCodeBytes:], scales[g*stripRows:][:stripRows])
		}
	}
}

// scatterCodes puts a row's codes into a block, which dst enters at that row.
func scatterCodes(dst []byte, codes *[quant.Int8Group]int8) {
	const quads, quadStride = quant.Int8Group / 4, 4 * stripRows
	src, block := (*[quads][4]byte)(unsafe.Pointer(codes)), (*[(quads-1)*quadStride + 4]byte)(dst)
	for i := range quads {
		*(*[4]byte)(block[i*quadStride:]) = src[i]
	}
}

// roundActivations returns x's groups, row by row, valid until the next call.
func (b *Backend) roundActivations(x matrix) []int8Group {
	groups := x.cols / columnGroup
	rounded := grown(&b.rounded, x.rows*groups)
	b.eachRow(x.rows, groups, func(w *worker, i int) { w.roundInt8(rounded[i*groups:][:groups], x.row(i)) })
	return rounded
}

// multiplyInt8 returns rows of x times the transpose of panel, in scratch memory.
func (w *worker) multiplyInt8(panel stored, x []int8Group, ahead []byte) matrix {
	groups, strips := ceilDiv(panel.cols, columnGroup), ceilDiv(panel.rows, stripRows)
	rows := len(x) / groups
	results := w.results.matrix(rows, panel.rows)
	c := &w.int8Call
	*c = int8Call{
		weights: panel.data, sumsStride: results.stride, strips: strips, groups: groups,
		ahead: newLookahead(ahead, int8Streams, ceilDiv(rows, len(w.dotInt8))*strips*groups),
	}
	for first, count := range evenRuns(rows, len(w.dotInt8)) {
		c.x, c.sums = x[first*groups:], results.values[first*results.stride:]
		w.dotInt8[count-1](c)
	}
	return results
}
