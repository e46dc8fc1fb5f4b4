package speculative

import "context"

// Rows is a handle to a matrix, which may live on a device.
type Rows interface {
	// Shape returns the number of rows and the values in each.
	Shape() (rows, width int)
	// Read copies one row into dst, whose length is the width.
	Read(ctx context.Context, row int, dst []float32) error
}

// HostRows is [Rows] in ordinary memory, one row after another.
type HostRows struct {
	Values []float32
	Width  int
}

// Shape implements [Rows].
func (h HostRows) Shape() (rows, width int) {
	if h.Width <= 0 {
		return 0, 0
	}
	return len(h.Values) / h.Width, h.Width
}

// Read implements [Rows].
func (h HostRows) Read(_ context.Context, row int, dst []float32) error {
	if rows, width := h.Shape(); row < 0 || row >= rows || len(dst) != width {
		return invalidf("cannot read %d values of row %d from %d rows of %d", len(dst), row, rows, width)
	}
	copy(dst, h.Values[row*h.Width:])
	return nil
}
