package cpu

import (
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// stored is a matrix in a float format, with rows padded by zeros to whole groups of
// columns, or the codes of a packed matrix. Integers that were rounded at load have no data.
type stored struct {
	format     quant.Format
	data       []byte
	rows, cols int
	stride     int // bytes to a row
	// gap is the bytes of a stride that belong to other columns. The last row has none.
	gap int
}

func asStored(m quant.Matrix) stored {
	stride, _ := m.Strides()
	return stored{m.Format, m.Data, m.Rows, m.Cols, stride, stride - m.RowBytes()}
}

func (s stored) rowBytes() int { return s.stride - s.gap }

// bytes returns the data of rows from up to to, with the gaps that follow them.
func (s stored) bytes(from, to int) []byte {
	return s.data[from*s.stride : min(to*s.stride, len(s.data))]
}

// unbroken returns as much of rows from up to to as comes before any gap.
func (s stored) unbroken(from, to int) []byte {
	if s.gap > 0 {
		return s.data[from*s.stride:][:s.rowBytes()]
	}
	return s.bytes(from, to)
}

func (s stored) slice(from, to int) stored {
	s.data, s.rows = s.data[from*s.stride:], to-from
	return s
}

// stored views the first cols columns of m as an F32 weight.
func (m matrix) stored(cols int) stored {
	return stored{quant.F32, asBytes(m.values), m.rows, cols, 4 * m.stride, 0}
}

type weight struct {
	ownership
	stored
	packed      *packed       // nil for floats, and integers that were rounded at load
	dots        *stripKernels // nil if activations stay float32
	strips      *strips       // nil while dots read the stored rows
	move        repacking
	activations quant.Activations
	copies      []block   // of whatever is not used in place
	values      []float32 // of a vector, decoded at first use
	byTap       matrix    // the same of a convolution
	lastChosen  time.Time // as part of an expert
}

func (w *weight) Shape() (rows, cols int) { return w.rows, w.cols }

func (w *weight) Release() {
	if w.owner != nil {
		w.owner.repacker.forget(w)
	}
	w.releaseWith(w.copies)
}

func (w *weight) readRowBytes(stripRows int) int {
	if w.strips != nil {
		return w.strips.stripBytes / stripRows
	}
	return w.rowBytes()
}

// read returns what a product reads for rows from up to to, or as much of it as comes before any gap.
func (w *weight) read(from, to, stripRows int) []byte {
	if s := w.strips; s != nil {
		return s.data[from/stripRows*s.stripBytes : ceilDiv(to, stripRows)*s.stripBytes]
	}
	return w.unbroken(from, to)
}

// expandable records a fault unless the weight's rows can be had as floats.
func (b *Backend) expandable(resource backend.Weight) *weight {
	w := held[weight](b, resource)
	b.require(w.data != nil, "the operation takes no weight that was packed to integers at load")
	return w
}

// vector returns the values of a weight of one row, or records a fault.
func (b *Backend) vector(resource backend.Weight) []float32 {
	v := b.expandable(resource)
	if b.require(v.rows == 1, "a vector was expected") && v.values == nil {
		values := make([]float32, v.cols)
		if b.parallel(1, func(w *worker, _ int) { w.expandRow(values, v, 0) }); b.err == nil {
			v.values = values
		}
	}
	return v.values
}

// expandRow sets dst, which is as long as a row, to row n.
func (w *worker) expandRow(dst []float32, from *weight, n int) {
	switch p, codes := from.packed, from.data[n*from.stride:]; {
	case p == nil:
		w.widen.of(from.format)(dst, codes)
	case p.Format == quant.FP8:
		for first := 0; first < len(dst); first += p.Scales.BlockCols {
			scale := p.Scale(n, first/p.Scales.BlockCols)
			w.widenFP8(dst[first:min(first+p.Scales.BlockCols, len(dst))], codes[first:], scale)
		}
	case p.order == nil:
		p.Row(dst, n)
	default:
		sorted := w.scales.take(len(dst))
		p.Row(sorted, n)
		for i, col := range p.order {
			dst[col] = sorted[i]
		}
	}
}

// floatRows returns rows of an expandable weight, expanding them into scratch memory if need be.
func (w *worker) floatRows(whole *weight, from, to int) stored {
	if whole.packed == nil {
		return whole.slice(from, to)
	}
	wide := w.expanded.matrix(to-from, whole.cols)
	for i := range wide.rows {
		w.expandRow(wide.row(i)[:whole.cols], whole, from+i)
		clear(wide.row(i)[whole.cols:])
	}
	return wide.stored(whole.cols)
}
