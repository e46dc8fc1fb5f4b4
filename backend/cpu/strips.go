package cpu

import (
	"encoding/binary"
	"unsafe"

	"github.com/eaglet/eaglet/quant"
)

// Weights that are packed to integers at load lie in strips of 16 rows. A strip
// has a block for each group of columns: codes, four columns of every row at a
// time, then the rows' F16 scales. Each lane of a vector thus serves one row, and
// no lanes need summing. Int4 adds 8 to its codes, and keeps every second four
// columns in the high nibbles of those before them.
const (
	stripRows = 16
	quadBytes = 4 * stripRows
	quads     = columnGroup / 4
)

// stripStreams is the number of places at which a strip kernel prefetches.
const stripStreams = 4

func blockSize(format quant.Format) (codeBytes, blockBytes int) {
	if codeBytes = quads * quadBytes; format == quant.Int4 {
		codeBytes /= 2
	}
	return codeBytes, codeBytes + 2*stripRows
}

func stripLayout(source stored, format quant.Format) stored {
	_, blockBytes := blockSize(format)
	return stored{format: format, rows: source.rows, cols: source.cols, stride: ceilDiv(source.cols, columnGroup) * blockBytes / stripRows}
}

func (w *worker) packStrips(dst, src stored) {
	codeBytes, blockBytes := blockSize(dst.format)
	values := w.inputs.matrix(1, src.cols).values
	clear(values[src.cols:])
	groups := grown(&w.groups, len(values)/columnGroup)
	scales := w.results.take(len(groups) * stripRows)
	round, scatter := w.roundInt8, scatterBytes
	if dst.format == quant.Int4 {
		round, scatter = w.roundInt4, scatterNibbles
	}
	for first := 0; first < src.rows; first += stripRows {
		strip := dst.data[first*dst.stride:]
		clear(scales)
		for row := range min(stripRows, src.rows-first) {
			w.widen.of(src.format)(values[:src.cols], src.data[(first+row)*src.stride:])
			round(groups, values)
			for g := range groups {
				scales[g*stripRows+row] = groups[g].scale
				scatter(strip[g*blockBytes+4*row:], (*[quads][4]byte)(unsafe.Pointer(&groups[g].codes)))
			}
		}
		for g := range groups {
			w.narrow.f16(strip[g*blockBytes+codeBytes:], scales[g*stripRows:][:stripRows])
		}
	}
}

// scatterBytes puts a row's codes into a block, which dst enters at that row.
func scatterBytes(dst []byte, codes *[quads][4]byte) {
	block := (*[(quads-1)*quadBytes + 4]byte)(dst)
	for i := range quads {
		*(*[4]byte)(block[i*quadBytes:]) = codes[i]
	}
}

func scatterNibbles(dst []byte, codes *[quads][4]byte) {
	const lowNibbles, eights = 0x0f0f0f0f, 0x88888888
	for i := range quads / 2 {
		low, high := binary.LittleEndian.Uint32(codes[2*i][:]), binary.LittleEndian.Uint32(codes[2*i+1][:])
		binary.LittleEndian.PutUint32(dst[i*quadBytes:], (low&lowNibbles|high&lowNibbles<<4)^eights)
	}
}

// multiplyStrips returns rows of x times the transpose of panel, in scratch memory.
func (w *worker) multiplyStrips(panel stored, x matrix, ahead []byte) matrix {
	groups, strips, kernels := ceilDiv(panel.cols, columnGroup), ceilDiv(panel.rows, stripRows), w.dotInt8
	if panel.format == quant.Int4 {
		kernels = w.dotInt4
	}
	results := w.results.matrix(x.rows, panel.rows)
	c := &w.stripCall
	*c = stripCall{
		weights: panel.data, sumsStride: results.stride, strips: strips, groups: groups,
		ahead: newLookahead(ahead, stripStreams, ceilDiv(x.rows, len(kernels))*strips*groups),
	}
	for first, count := range evenRuns(x.rows, len(kernels)) {
		c.x, c.sums = asGroups(x.values[first*x.stride:]), results.values[first*results.stride:]
		kernels[count-1](c)
	}
	return results
}

// groupValues is the size of an int8Group, which is kept in the same buffers as floats.
const groupValues = int(unsafe.Sizeof(int8Group{}) / 4)

func asGroups(values []float32) []int8Group {
	return unsafe.Slice((*int8Group)(unsafe.Pointer(unsafe.SliceData(values))), len(values)/groupValues)
}
