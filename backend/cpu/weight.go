package cpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// stored is a matrix in a float format, or strips of Int8 blocks. Its rows are
// padded with zeros to whole groups of columns.
type stored struct {
	format     quant.Format
	data       []byte
	rows, cols int
	stride     int // bytes to a row; for Int8, a strip's bytes over its rows
}

func (s stored) slice(from, to int) stored {
	s.data, s.rows = s.data[from*s.stride:], to-from
	return s
}

type weight struct {
	holding
	stored
	copied block     // unless the weight is used in place
	values []float32 // of a vector, decoded at first use
}

func (w *weight) Shape() (rows, cols int) { return w.rows, w.cols }

func (w *weight) Release() {
	if w.owner != nil {
		w.owner.arena.give(w.copied)
		w.holding.Release()
	}
}

// Load implements [backend.Backend].
func (b *Backend) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if b.pool == nil {
		return nil, errClosed
	}
	if err := m.Check(); err != nil {
		return nil, err
	}
	source := stored{m.Format, m.Data, m.Rows, m.Cols, m.Cols * m.Format.FloatBytes()}
	switch format := cmp.Or(opts.Quantize, quant.None); {
	case format == quant.Int8:
		return b.copyWeight(source, int8Layout(source), opts.Consumed, (*worker).packInt8)
	case format != quant.None:
		return nil, fmt.Errorf("%w: quantizing to %q; the choices are none and int8", errors.ErrUnsupported, format)
	case m.Cols%columnGroup != 0:
		padded := source
		padded.stride = roundUp(m.Cols, columnGroup) * m.Format.FloatBytes()
		return b.copyWeight(source, padded, opts.Consumed, (*worker).padRows)
	}
	return &weight{holding: holding{b}, stored: source}, nil
}

// copyWeight makes a weight with the given layout, converting a few whole strips at a time.
func (b *Backend) copyWeight(source, layout stored, consumed func([]byte), convert func(w *worker, dst, src stored)) (backend.Weight, error) {
	const chunkBytes, batchChunks = 128 << 10, 64
	copied, err := b.arena.take(roundUp(layout.rows, stripRows) * layout.stride)
	if err != nil {
		return nil, err
	}
	layout.data = copied.bytes
	chunkRows := roundUp(ceilDiv(chunkBytes, source.stride), stripRows)
	for first := 0; first < source.rows; first += batchChunks * chunkRows {
		end := min(first+batchChunks*chunkRows, source.rows)
		err := b.pool.run(ceilDiv(end-first, chunkRows), func(w *worker, chunk int) {
			from := first + chunk*chunkRows
			to := min(from+chunkRows, end)
			convert(w, layout.slice(from, to), source.slice(from, to))
		})
		if err != nil {
			b.arena.give(copied)
			return nil, err
		}
		if consumed != nil {
			consumed(source.data[first*source.stride : end*source.stride])
		}
	}
	return &weight{holding: holding{b}, stored: layout, copied: copied}, nil
}

func (*worker) padRows(dst, src stored) {
	for row := range src.rows {
		copy(dst.data[row*dst.stride:], src.data[row*src.stride:][:src.stride])
	}
}

// floatWeight records a fault unless the weight is in a float format.
func (b *Backend) floatWeight(resource backend.Weight) *weight {
	w := held[weight](b, resource)
	b.require(w.format != quant.Int8, "the operation takes no quantized weight")
	return w
}

// vector returns the values of a weight of one row, or records a fault.
func (b *Backend) vector(resource backend.Weight) []float32 {
	w := b.floatWeight(resource)
	if b.require(w.rows == 1, "a vector was expected") && w.values == nil {
		values := make([]float32, w.cols)
		if b.parallel(1, func(*worker, int) { decode(values, w.data, w.format) }); b.err == nil {
			w.values = values
		}
	}
	return w.values
}
