package backend

import (
	"context"
	"errors"
)

// A Buffer is float32 memory on a device. Only its backend looks inside.
type Buffer interface {
	// Len returns the number of values.
	Len() int
}

// A Tensor is a view of a buffer as a matrix: value (r, c) is at Offset +
// r·Stride + c. Asking for a view that does not exist gives a Tensor without a
// buffer, on which operations fail.
type Tensor struct {
	Buffer                     Buffer
	Offset, Rows, Cols, Stride int
}

// Slice returns rows from up to to.
func (t Tensor) Slice(from, to int) Tensor {
	if from < 0 || to < from || to > t.Rows {
		return Tensor{}
	}
	t.Offset, t.Rows = t.Offset+from*t.Stride, to-from
	return t
}

// Columns returns columns from up to to.
func (t Tensor) Columns(from, to int) Tensor {
	if from < 0 || to < from || to > t.Cols {
		return Tensor{}
	}
	t.Offset, t.Cols = t.Offset+from, to-from
	return t
}

// Reshape returns the same values as rows of cols. There must be no gaps between t's rows.
func (t Tensor) Reshape(cols int) Tensor {
	if cols <= 0 || t.Stride != t.Cols || t.Rows*t.Cols%cols != 0 {
		return Tensor{}
	}
	t.Rows, t.Cols, t.Stride = t.Rows*t.Cols/cols, cols, cols
	return t
}

// InBounds reports whether t is a view that lies within its buffer.
func (t Tensor) InBounds() bool {
	if t.Buffer == nil || t.Rows < 0 || t.Cols <= 0 || t.Stride < t.Cols || t.Offset < 0 {
		return false
	}
	room := t.Buffer.Len() - t.Offset - t.Cols
	return t.Rows == 0 || t.Offset < t.Buffer.Len() && room >= 0 && t.Rows-1 <= room/t.Stride
}

// Resident is implemented by results that live on a backend, so that a consumer
// on the same backend can use them without a copy through the host.
type Resident interface {
	Resident() (Backend, Tensor)
}

// A Handle lends a tensor to code that knows nothing of backends, as logits or
// hidden states. It is [Resident].
type Handle struct {
	Backend Backend
	Tensor  Tensor
}

// Resident implements [Resident].
func (h Handle) Resident() (Backend, Tensor) { return h.Backend, h.Tensor }

// Shape returns the number of rows and the values in each.
func (h Handle) Shape() (rows, cols int) { return h.Tensor.Rows, h.Tensor.Cols }

// Read copies one row into dst, which has a value for each column.
func (h Handle) Read(ctx context.Context, row int, dst []float32) error {
	if h.Backend == nil {
		return errors.New("the handle has no backend")
	}
	return h.Backend.Read(ctx, h.Tensor.Slice(row, row+1), dst)
}
