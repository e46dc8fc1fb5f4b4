package cpu

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
)

// A loading is a weight that is being loaded. After its first fault it does nothing.
type loading struct {
	*weight
	backend  *Backend
	source   quant.Matrix
	consumed func([]byte)
	err      error
}

// Load implements [backend.Backend].
func (b *Backend) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if b.pool == nil {
		return nil, errClosed
	}
	var invalid error
	failure := b.pool.run(1, func(*worker, int) { invalid = m.Check() }) // which reads Groups
	if err := cmp.Or(failure, invalid, opts.Activations.Check(), opts.Arithmetic.Check()); err != nil {
		return nil, err
	}
	l := loading{
		weight:  &weight{ownership: ownership{b}, stored: asStored(m), activations: opts.Activations},
		backend: b, source: m, consumed: opts.Consumed,
	}
	switch format := cmp.Or(opts.Quantize, quant.None); {
	case format != quant.None && format != quant.Int8 && !format.Packed():
		return nil, fault.Unsupported("quantizing to %q; the choices are none, int8, int4, fp8, mxfp4 and nvfp4", format)
	case m.Format.Packed():
		l.keepPacked(opts.Copy)
	case format == quant.Int8 || format == quant.Int4:
		l.toIntegers(format)
	case format != quant.None:
		l.quantize(format)
	case m.Cols%columnGroup != 0 || opts.Copy:
		l.pad()
	}
	if l.err != nil {
		l.Release()
		return nil, l.err
	}
	if opts.Arithmetic == backend.ArithmeticAuto && l.dots == nil {
		if l.packed != nil {
			m = l.packed.Matrix
		}
		if l.dots = b.kernels.forStrips(m); l.dots != nil && l.copies == nil && opts.Evict != nil {
			b.planRepacking(l.weight, opts.Evict)
		}
	}
	return l.weight, nil
}

// take returns zeroed memory that goes with the weight.
func (l *loading) take(size int) []byte {
	if l.err != nil || size == 0 {
		return nil
	}
	var copied block
	copied, l.err = l.backend.arena.take(size)
	l.copies = append(l.copies, copied)
	return copied.bytes
}

// inParts runs work on runs of the source's rows, which begin at whole strips. With
// consume, it reports the source's data as it goes.
func (l *loading) inParts(consume bool, work func(w *worker, from, to int)) {
	const chunkBytes, batchBytes = 128 << 10, 8 << 20
	const transposedRows = 128 // these share a cache line
	m, batchRows := l.source, l.source.Rows
	chunkRows := transposedRows
	if m.Layout == quant.RowMajor {
		chunkRows = roundUp(ceilDiv(chunkBytes, m.RowBytes()), l.backend.kernels.stripRows)
		batchRows = max(batchBytes/(chunkRows*m.RowBytes()), len(l.backend.pool.workers)) * chunkRows
	}
	for first := 0; first < m.Rows && l.err == nil; first += batchRows {
		end := min(first+batchRows, m.Rows)
		l.err = l.backend.pool.run(ceilDiv(end-first, chunkRows), func(w *worker, chunk int) {
			from := first + chunk*chunkRows
			work(w, from, min(from+chunkRows, end))
		})
		if consume && l.consumed != nil && l.err == nil {
			l.consumed(asStored(m).bytes(first, end))
		}
	}
}

// pad copies a float source, with rows of whole groups of columns.
func (l *loading) pad() {
	source, stride := l.stored, roundUp(l.cols, columnGroup)*l.format.FloatBytes()
	l.data, l.stride, l.gap = l.take(l.rows*stride), stride, 0
	l.inParts(true, func(_ *worker, from, to int) {
		copyLines(l.data, stride, source.data, source.stride, from, to, source.rowBytes())
	})
}

// copyLines copies the first size bytes of lines from up to to.
func copyLines(dst []byte, dstStride int, src []byte, srcStride, from, to, size int) {
	for line := from; line < to; line++ {
		copy(dst[line*dstStride:], src[line*srcStride:][:size])
	}
}

func (l *loading) quantize(format quant.Format) {
	opts := quant.QuantizeOptions{Format: format}
	if format == quant.NVFP4 {
		largest := make([]float32, len(l.backend.pool.workers))
		l.inParts(false, func(w *worker, from, to int) {
			largest[w.index] = max(largest[w.index], l.source.Slice(from, to).Largest())
		})
		opts.Largest = slices.Max(largest)
	}
	l.setPacked(l.assemble(func(from, to int) quant.Matrix {
		part, _ := quant.Quantize(l.source.Slice(from, to), opts) // both were checked
		return part
	}), nil)
}

// keepPacked copies only what the kernels cannot read in place, unless it must copy all.
func (l *loading) keepPacked(copyAll bool) {
	m, order := l.source, []int(nil)
	l.err = l.backend.pool.run(1, func(*worker, int) { order = m.ColumnOrder() })
	if m.Layout != quant.RowMajor || order != nil {
		// GPTQ stores zero points even where all are 8, which costs less without them.
		if m = l.assemble(l.source.Slice); bytes.Count(m.Zeros, []byte{0x88}) == len(m.Zeros) {
			m.Zeros = nil
		}
	} else if copyAll {
		m = l.compactCopy()
	}
	if copyAll && l.consumed != nil && l.err == nil {
		if l.consumed(l.source.Scales.Data); l.source.Zeros != nil {
			l.consumed(l.source.Zeros)
		}
	}
	l.setPacked(m, order)
}

// compactCopy takes a packed source whose layout the kernels can read.
func (l *loading) compactCopy() quant.Matrix {
	src, m := l.source, l.source
	down, across := m.Blocks()
	stride, blocks := src.Strides()
	rowBytes, size, blockRows := m.RowBytes(), m.Scales.Format.FloatBytes(), m.Scales.BlockRows
	m.Pitch, m.Groups = 0, nil
	m.Data, m.Scales.Data = l.take(m.Rows*rowBytes), l.take(down*across*size)
	if src.Zeros != nil {
		m.Zeros = l.take(ceilDiv(m.Rows, wordRows) * across * wordBytes)
	}
	l.inParts(true, func(_ *worker, from, to int) {
		copyLines(m.Data, rowBytes, src.Data, stride, from, to, rowBytes)
		// A block goes with its first row.
		copyLines(m.Scales.Data, across*size, src.Scales.Data, blocks*size, ceilDiv(from, blockRows), ceilDiv(to, blockRows), across*size)
		if src.Zeros != nil {
			copyLines(m.Zeros, across*wordBytes, src.Zeros, blocks*wordBytes, from/wordRows, ceilDiv(to, wordRows), across*wordBytes)
		}
		if from == 0 {
			m.Scales.Global = bytes.Clone(src.Scales.Global)
		}
	})
	return m
}

// assemble joins the runs of rows that part makes.
func (l *loading) assemble(part func(from, to int) quant.Matrix) (m quant.Matrix) {
	if l.err = cmp.Or(l.err, l.backend.pool.run(1, func(*worker, int) { m = part(0, 1) })); l.err != nil {
		return m
	}
	codeBytes, scaleBytes, zeroBytes := len(m.Data), len(m.Scales.Data), len(m.Zeros)
	m.Rows = l.source.Rows
	m.Data, m.Scales.Data, m.Zeros = l.take(m.Rows*codeBytes), l.take(m.Rows*scaleBytes), l.take(ceilDiv(m.Rows, wordRows)*zeroBytes)
	l.inParts(true, func(_ *worker, from, to int) {
		rows := part(from, to)
		copy(m.Data[from*codeBytes:], rows.Data)
		copy(m.Scales.Data[from*scaleBytes:], rows.Scales.Data)
		copy(m.Zeros[from/wordRows*zeroBytes:], rows.Zeros)
	})
	return m
}

func (l *loading) setPacked(m quant.Matrix, order []int) {
	if l.err != nil {
		return
	}
	l.stored, l.packed = asStored(m), &packed{Matrix: m, order: order, kernels: l.backend.kernels.forPacked(m)}
}
