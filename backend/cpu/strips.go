package cpu

import (
	"unsafe"

	"github.com/eaglet/eaglet/quant"
)

// A strip is a few vectors' worth of weight rows, transposed as 32-bit words: the
// first word of every row, then the second, and so on. A word is what one lane of
// a dot product instruction takes, so each lane serves one row and no lanes need summing.
//
// A weight that lies row by row is transposed piece by piece as it is multiplied.
// The same kernels read it either way, and so give the same bits.
type strips struct {
	// Each strip has its scales, transposed likewise, and then its codes.
	data                   []byte
	stripBytes, scaleBytes int
	scaleFormat            quant.Format
	// BF16 is compressed. A strip without a list of patches was left out.
	highBytes *highBytes
	patches   [][]patch
}

func (s *strips) strip(i int) []byte { return s.data[i*s.stripBytes:][:s.stripBytes] }

// stripKernels multiply strips of one format. Element i of byRows takes i+1 rows of x.
type stripKernels struct {
	byRows []func(*stripCall)
	// These transpose in registers, and take one vector of stored rows. They read whole vectors of each.
	inPlace []func(*stripCall)
	// inPlaceStreams is how many their lookahead has.
	inPlaceStreams int
	bf16           bool  // x is BF16, and not 8-bit
	bias           int32 // that the kernels add to each integer weight
	doubles        bool  // the sums are twice too large, since that makes FP4 values whole
}

// forStrips returns the kernels that multiply a matrix by rounded activations, or nil.
func (k *kernelSet) forStrips(m quant.Matrix) *stripKernels {
	const fp8RunCols = 4 * columnGroup // that take one scale in the kernel
	scaledBy := func(cols int) bool { return m.Scales.BlockCols%cols == 0 || m.Scales.BlockCols >= m.Cols }
	switch {
	case k.transpose == nil:
	case m.Format == quant.BF16 && k.dotPairs.byRows != nil:
		return &k.dotPairs
	case m.Format == quant.FP8 && k.dotFP8.byRows != nil && scaledBy(fp8RunCols) && m.Cols%columnGroup == 0: // junk past a row's end might be NaN
		return &k.dotFP8
	case m.Format == quant.Int4 && scaledBy(columnGroup):
		return &k.dotInt4
	case m.Format == quant.MXFP4 && scaledBy(columnGroup):
		return &k.dotMXFP4
	case m.Format == quant.NVFP4 && m.Scales.BlockCols == columnGroup/2:
		return &k.dotNVFP4
	}
	return nil
}

// groupWords returns the words that a group of columns fills in one row.
func groupWords(format quant.Format) int {
	switch format {
	case quant.BF16:
		return columnGroup / 2
	case quant.Int8, quant.FP8:
		return columnGroup / 4
	}
	return columnGroup / 8
}

// tiles are rounded activations as the strip kernels take them: in even runs of rows,
// each of which has the first group of columns of its every row, then the second, and so on.
type tiles struct {
	data                     []byte
	rows, groups, groupBytes int
	mostRows                 int
}

func (k *stripKernels) tiles(rows, cols int) tiles {
	t := tiles{rows: rows, groups: ceilDiv(cols, columnGroup), groupBytes: int(unsafe.Sizeof(int8Group{})), mostRows: len(k.byRows)}
	if k.bf16 {
		t.groupBytes = 2 * columnGroup
	}
	return t
}

func (t *tiles) values() int { return t.rows * t.groups * t.groupBytes / 4 }

func (t *tiles) count() int { return ceilDiv(t.rows, t.mostRows) }

// row returns the data from a row's first group on, and the rows in its tile.
func (t *tiles) row(row int) (data []byte, step int) {
	short, long := t.rows/t.count(), t.rows%t.count()
	place, step := row%(short+1), short+1
	if row >= long*step {
		place, step = (row-long*step)%short, short
	}
	return t.data[((row-place)*t.groups+place)*t.groupBytes:], step
}

// roundToTile rounds rows of whole groups to BF16, into a tile of so many rows.
func (w *worker) roundToTile(dst []byte, tileRows int, x matrix) {
	const groupBytes = 2 * columnGroup
	w.roundCall = roundCall{
		dst: &dst[0], src: &asBytes(x.values)[0], rows: x.rows, groups: x.cols / columnGroup,
		srcStep: 4 * x.stride, dstStep: groupBytes, groupStep: tileRows * groupBytes, ahead: lookahead{address: address(dst)},
	}
	w.roundRows.f32(&w.roundCall)
}

// multiply runs the call on every tile, from a group on, and adds to sums.
func (t *tiles) multiply(c *stripCall, kernels *stripKernels, group int, sums matrix) {
	c.sumsBytes = 4 * sums.stride
	if t.rows <= t.mostRows { // the usual case, without divisions
		c.x, c.sums = &t.data[group*t.rows*t.groupBytes], &sums.values[0]
		kernels.byRows[t.rows-1](c)
		return
	}
	for first, count := range evenRuns(t.rows, t.mostRows) {
		c.x, c.sums = &t.data[(first*t.groups+group*count)*t.groupBytes], &sums.values[first*sums.stride]
		kernels.byRows[count-1](c)
	}
}

// multiplyStrips returns x times the transpose of rows from up to to, in scratch memory.
// It prefetches ahead, which holds the rows that come next.
func (w *worker) multiplyStrips(whole *weight, from, to int, x *input, ahead []byte) matrix {
	results, s := w.results.matrix(x.rows, to-from), whole.strips
	clear(results.values)
	var scales matrix
	if s == nil && whole.packed != nil && !whole.packed.hasByteScales() {
		scales = w.panelScales(whole.packed, from, to, columnGroup)
		w.prefetchScales(whole.packed, to, to-from)
	}
	share := len(ahead) / ceilDiv(to-from, w.stripRows)
	// A kernel that keeps up with memory is fastest if it prefetches just past the rows that it reads.
	nearRows := 2
	if whole.format == quant.BF16 { // which takes the least arithmetic for its bytes
		nearRows = x.rows
	}
	near, next := s == nil && whole.gap == 0 && x.rows <= min(nearRows, len(whole.dots.inPlace)), ahead[:share]
	for first := from; first < to; first, ahead = first+w.stripRows, ahead[share:] {
		sums, end := results.columns(first-from, results.cols), min(first+w.stripRows, to)
		if i := first / w.stripRows; s != nil && (s.patches == nil || s.patches[i] != nil) {
			w.multiplyStrip(sums, whole, i, &x.tiles, ahead[:share])
			continue
		}
		if scales.rows > 0 {
			w.stripCall.scales = &w.transposeScales(scales.slice(first-from, end-from))[0]
		} else if whole.packed != nil {
			w.stripCall.scales = &w.transposeByteScales(whole.packed, first, end)[0]
		}
		wanted := ahead[:share]
		if near && end < whole.rows {
			wanted = whole.bytes(first+w.lanes, end+w.lanes)
		} else if near {
			wanted = next
		}
		w.multiplyRows(sums, whole.slice(first, end), whole.dots, whole.scaleStep(), &x.tiles, wanted)
	}
	if p := whole.packed; p != nil && p.Zeros != nil {
		w.addOffsets(results, p, scales, from, x.blockSums)
	}
	return results
}

// scaleStep is that of a stripCall. Rounding it up keeps every sum of steps in the right block.
func (w *weight) scaleStep() int64 {
	cols := int64(columnGroup)
	if w.packed != nil && w.format != quant.NVFP4 {
		cols = int64(roundUp(w.packed.Scales.BlockCols, columnGroup))
	} else if w.packed != nil {
		cols /= 2
	}
	return (columnGroup<<32 + cols - 1) / cols
}

// multiplyStrip takes a strip that the weight keeps.
func (w *worker) multiplyStrip(sums matrix, whole *weight, i int, x *tiles, ahead []byte) {
	s, kernels, turns, c := whole.strips, whole.dots, x.groups, &w.stripCall
	strip := s.strip(i)
	// The distance grows with the rows, since a busier kernel takes longer to catch up after a slow read. For
	// few rows it is short, since what is fetched past the end of a small matrix is wasted.
	distance := s.scaleBytes + (3+min(x.rows, x.mostRows))<<10
	if address(strip) != w.stripEnd {
		w.prefetch(strip[:min(len(strip), distance)])
	}
	c.weights, c.groups, w.stripEnd = &strip[s.scaleBytes], x.groups, address(strip)+uintptr(len(strip))
	if s.patches != nil {
		kernels, turns = &w.dotCompressed, x.groups*w.blocksInGroup()
		c.highBytes, c.patches = s.highBytes, &s.patches[i][0]
	} else {
		scales := w.stripScales.take(s.scaleBytes / s.scaleFormat.FloatBytes())
		w.widenScales(scales, strip, s.scaleFormat)
		c.scales, c.scalePosition, c.scaleStep = &scales[0], 0, whole.scaleStep()
	}
	if x.rows <= x.mostRows {
		c.ahead = lookahead{address: address(strip) + uintptr(distance), step: ceilDiv(len(strip), turns)}
	} else {
		c.ahead = newLookahead(ahead, 1, turns*x.count())
	}
	x.multiply(c, kernels, 0, sums)
}

// multiplyRows takes one strip's rows as they are stored, in pieces that stay in the first-level cache.
// The call's scales must be set.
func (w *worker) multiplyRows(sums matrix, rows stored, kernels *stripKernels, scaleStep int64, x *tiles, ahead []byte) {
	const pieceBytes = 16 << 10
	const transposingRows = 3 // of x, which take about as long as transposing
	words, turns, c := groupWords(rows.format), x.groups*x.count(), &w.stripCall
	if x.rows <= len(kernels.inPlace) && rows.hasStrip(w.stripRows, 4*roundUp(x.groups*words, w.lanes)) {
		scales := c.scales
		c.x, c.groups, c.stride, c.sumsBytes, c.scalePosition, c.scaleStep = &x.data[0], x.groups, rows.stride, 4*sums.stride, 0, scaleStep
		for first := 0; first < w.stripRows; first += w.lanes {
			if c.weights, c.sums = &rows.data[first*rows.stride], &sums.values[first]; rows.format != quant.BF16 {
				c.scales = (*float32)(unsafe.Add(unsafe.Pointer(scales), 4*first))
			}
			c.ahead = newLookahead(ahead[len(ahead)*first/w.stripRows:][:len(ahead)*w.lanes/w.stripRows], kernels.inPlaceStreams, turns)
			kernels.inPlace[x.rows-1](c)
		}
		return
	}
	if rows.format == quant.BF16 {
		turns *= w.blocksInGroup()
	}
	pieceGroups, squares := pieceBytes/(4*words*w.stripRows), ceilDiv(x.groups*words, w.lanes)
	turnBytes := len(ahead) * transposingRows / (transposingRows + x.rows) / squares
	c.ahead = lookahead{address: address(ahead), step: ceilDiv(len(ahead)-turnBytes*squares, turns)}
	for group := 0; group < x.groups; group += pieceGroups {
		c.groups, c.scalePosition, c.scaleStep = min(pieceGroups, x.groups-group), int64(group)*scaleStep, scaleStep
		w.transposeCall.ahead = lookahead{address: c.ahead.address, step: turnBytes}
		c.weights = &w.transposed(&w.piece, rows, group*words, c.groups*words)[0]
		c.ahead.address = w.transposeCall.ahead.address
		x.multiply(c, kernels, group, sums)
	}
}

// hasStrip reports that so many bytes can be read from each of so many rows.
func (s stored) hasStrip(rows, bytes int) bool {
	return s.rows >= rows && len(s.data) >= (rows-1)*s.stride+bytes
}

// transposed returns some words of at most a strip's rows, as a strip in memory.
// Words past the end of a row are junk, and missing rows repeat the first.
func (w *worker) transposed(memory *floats, rows stored, first, words int) []byte {
	c, size, src, stride := &w.transposeCall, 4*roundUp(words, w.lanes), rows.data[4*first:], rows.stride
	if !rows.hasStrip(w.stripRows, 4*first+size) {
		padded := grown(&w.bytes, w.stripRows*size)
		for i := range w.stripRows {
			copy(padded[i*size:][:size], src[i%rows.rows*stride:])
		}
		src, stride = padded, size
	}
	dst := asBytes(memory.take(w.stripRows * size / 4))
	c.dst, c.src, c.stride, c.words = &dst[0], &src[0], stride, words
	w.transpose(c)
	return dst[:4*words*w.stripRows]
}

func (w *worker) transposeScales(scales matrix) []float32 {
	rows := scales.stored(scales.cols)
	w.transposeCall.ahead = lookahead{address: address(rows.data)}
	w.transposed(&w.stripScales, rows, 0, scales.cols)
	return w.stripScales
}

// hasByteScales reports that transposeByteScales takes the scales.
func (p *packed) hasByteScales() bool {
	return p.Format == quant.MXFP4 && p.Scales.Format == quant.E8M0
}

// transposeByteScales widens last, which leaves a quarter as much to transpose.
func (w *worker) transposeByteScales(p *packed, from, to int) []float32 {
	w.prefetchScales(p, to, w.stripRows)
	_, across := p.Blocks()
	_, stride := p.Strides()
	rows := stored{data: p.Scales.Data[from*stride:], rows: to - from, stride: stride}
	w.transposeCall.ahead = lookahead{address: address(rows.data)}
	codes := w.transposed(&w.scales, rows, 0, ceilDiv(across, 4))
	scales := w.stripScales.take(len(codes))
	w.widenStripE8M0(scales, codes)
	return scales
}

func asBytes(values []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}

func asGroups(data []byte) []int8Group {
	return unsafe.Slice((*int8Group)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(int8Group{})))
}
