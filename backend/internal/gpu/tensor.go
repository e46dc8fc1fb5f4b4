package gpu

import (
	"context"
	"iter"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/internal/limits"
)

const floatBytes = 4

type buffer struct {
	owner *Backend // nil once freed
	span
	values int
}

func (b *buffer) Len() int { return b.values }

func (b *buffer) heldBy(owner *Backend) bool { return b.owner == owner }

// A view is a tensor whose bounds have been checked.
type view struct {
	kernels.View
	rows, cols int
}

func denseView(address uint64, rows, cols int) view {
	return view{kernels.View{Values: kernels.Ptr[float32](address), Stride: int64(cols)}, rows, cols}
}

func (v view) sameShape(other view) bool { return v.rows == other.rows && v.cols == other.cols }

// view records a fault and returns an empty view if t is not a valid one.
func (b *Backend) view(t backend.Tensor) view {
	own := held[buffer](b, t.Buffer)
	if !b.require(t.InBounds(), "a tensor reaches outside its buffer") {
		return view{}
	}
	v := denseView(own.address+floatBytes*uint64(t.Offset), t.Rows, t.Cols)
	v.Stride = int64(t.Stride)
	return v
}

// Alloc implements [backend.Backend].
func (b *Backend) Alloc(rows, cols int) backend.Tensor {
	const mostCols = 1 << 25
	if fault := limits.AllocFault(rows, cols); !b.require(fault == "", fault) || !b.require(cols <= mostCols, "in Alloc, a row is too long for a grid") {
		return backend.Tensor{}
	}
	memory := b.borrow(floatBytes * rows * cols)
	if !b.ok() {
		return backend.Tensor{}
	}
	return backend.Tensor{Buffer: &buffer{b, memory, rows * cols}, Rows: rows, Cols: cols, Stride: cols}
}

// borrow returns memory for a short while, or records a fault.
func (b *Backend) borrow(size int) span {
	s, err := b.pool.takeHigh(size)
	if err != nil {
		b.endFusible()
		s, err = b.pool.takeHigh(size)
	}
	b.fail(err)
	return s
}

func (b *Backend) give(spans ...span) {
	for _, s := range spans {
		b.pool.give(s)
	}
	b.endFusible() // which may read this memory
}

// Free implements [backend.Backend].
func (b *Backend) Free(tensors ...backend.Tensor) {
	for _, t := range tensors {
		if own, ok := t.Buffer.(*buffer); ok && own.heldBy(b) {
			own.owner = nil
			b.giveLater(own.span)
		} else {
			b.require(t.Buffer == nil, "in Free, the tensor is already free, or from another backend")
		}
	}
}

// pieces cuts a view into ones of at most so many values, each with its first value's place in row order.
func (v view) pieces(most int) iter.Seq2[int, view] {
	return func(yield func(int, view) bool) {
		rows, cols := max(most/v.cols, 1), min(v.cols, most)
		for row := 0; row < v.rows; row += rows {
			for col := 0; col < v.cols; col += cols {
				piece := view{v.View, min(rows, v.rows-row), min(cols, v.cols-col)}
				piece.Values += kernels.Ptr[float32](floatBytes * (int64(row)*v.Stride + int64(col)))
				if !yield(row*v.cols+col, piece) {
					return
				}
			}
		}
	}
}

// Write implements [backend.Backend].
func (b *Backend) Write(dst backend.Tensor, values []float32) {
	d := b.view(dst)
	if !b.require(len(values) == d.rows*d.cols, "in Write, the values do not fill the tensor") {
		return
	}
	for first, piece := range d.pieces(b.params.incoming.size / floatBytes) {
		if sent, ok := sendAlone(b, values[first:][:piece.rows*piece.cols]); ok {
			b.copy(piece, denseView(uint64(sent), piece.rows, piece.cols), 0)
		}
	}
}

// Read implements [backend.Backend].
func (b *Backend) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	s, reply := b.view(src), b.params.reply
	if !b.require(len(values) == s.rows*s.cols, "in Read, the tensor does not fill the values") || s.rows == 0 {
		return b.Sync(ctx)
	}
	for first, piece := range s.pieces(len(reply.bytes) / floatBytes) {
		b.copy(denseView(uint64(reply.address), piece.rows, piece.cols), piece, 0)
		if err := b.Sync(ctx); err != nil {
			return err
		}
		copy(bytesOf(values[first:][:piece.rows*piece.cols]...), reply.bytes)
	}
	return nil
}
