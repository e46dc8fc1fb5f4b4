package cpu

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/limits"
)

type buffer struct {
	ownership
	values []float32
}

func (b *buffer) Len() int { return len(b.values) }

// A matrix is a tensor whose bounds have been checked.
type matrix struct {
	values             []float32
	rows, cols, stride int
}

// asRow views values as a matrix of one row. Its stride is 0, so as a source it repeats for any number of rows.
func asRow(values []float32) matrix { return matrix{values, 1, len(values), 0} }

func (m matrix) row(i int) []float32 { return m.values[i*m.stride:][:m.cols] }

func (m matrix) slice(from, to int) matrix {
	return matrix{m.values[from*m.stride:], to - from, m.cols, m.stride}
}

func (m matrix) columns(from, to int) matrix {
	return matrix{m.values[from:], m.rows, to - from, m.stride}
}

// every returns rows first, first+step, and so on.
func (m matrix) every(first, step int) matrix {
	return matrix{m.values[first*m.stride:], ceilDiv(m.rows-first, step), m.cols, m.stride * step}
}

func (m matrix) sameShape(other matrix) bool { return m.rows == other.rows && m.cols == other.cols }

// startsAt catches the common overlap, of a tensor with itself.
func (m matrix) startsAt(other matrix) bool {
	return m.rows > 0 && other.rows > 0 && &m.values[0] == &other.values[0]
}

// matrix records a fault and returns an empty matrix if t is not a valid view.
func (b *Backend) matrix(t backend.Tensor) matrix {
	values := held[buffer](b, t.Buffer).values
	if !b.require(t.InBounds(), "a tensor reaches outside its buffer") {
		return matrix{}
	}
	return matrix{values[min(t.Offset, len(values)):], t.Rows, t.Cols, t.Stride}
}

// Alloc implements [backend.Backend].
func (b *Backend) Alloc(rows, cols int) backend.Tensor {
	if fault := limits.AllocFault(rows, cols); !b.require(fault == "", fault) {
		return backend.Tensor{}
	}
	return backend.Tensor{Buffer: &buffer{ownership{b}, b.spareValues(rows * cols)}, Rows: rows, Cols: cols, Stride: cols}
}

// spareValues returns the smallest spare buffer that is large enough. If there is
// none, a new one replaces the largest, so spares never outgrow the busiest pass.
func (b *Backend) spareValues(n int) []float32 {
	i, _ := slices.BinarySearchFunc(b.spare, n, compareLength)
	if i == len(b.spare) {
		b.spare = slices.Delete(b.spare, max(i-1, 0), i)
		return alignedFloats(n)
	}
	values := b.spare[i]
	b.spare = slices.Delete(b.spare, i, i+1)
	return values
}

func compareLength(values []float32, n int) int { return len(values) - n }

// borrow returns undefined values that last until giveBack.
func (b *Backend) borrow(rows, cols int) matrix {
	values := b.spareValues(rows * cols)
	b.lent = append(b.lent, values)
	return matrix{values[:rows*cols], rows, cols, cols}
}

// giveBack returns borrowed memory, except for the first kept pieces.
func (b *Backend) giveBack(kept int) {
	for _, values := range b.lent[kept:] {
		b.keepSpare(values)
	}
	b.lent = slices.Delete(b.lent, kept, len(b.lent))
}

func (b *Backend) keepSpare(values []float32) {
	i, _ := slices.BinarySearchFunc(b.spare, len(values), compareLength)
	b.spare = slices.Insert(b.spare, i, values)
}

// Free implements [backend.Backend].
func (b *Backend) Free(tensors ...backend.Tensor) {
	for _, t := range tensors {
		own, ok := t.Buffer.(*buffer)
		if !ok || !own.heldBy(b) {
			b.require(t.Buffer == nil, "in Free, the tensor is already free, or from another backend")
			continue
		}
		own.Release()
		b.keepSpare(own.values)
	}
}

// Write implements [backend.Backend].
func (b *Backend) Write(dst backend.Tensor, values []float32) {
	if d := b.matrix(dst); b.require(len(values) == d.rows*d.cols, "in Write, the values do not fill the tensor") {
		for i := range d.rows {
			copy(d.row(i), values[i*d.cols:])
		}
	}
}

// Read implements [backend.Backend].
func (b *Backend) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	if s := b.matrix(src); b.require(len(values) == s.rows*s.cols, "in Read, the tensor does not fill the values") {
		for i := range s.rows {
			copy(values[i*s.cols:], s.row(i))
		}
	}
	b.repacker.settle()
	return b.Sync(ctx)
}
