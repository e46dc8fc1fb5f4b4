package speculative

import "context"

// Rows is a handle to a matrix, which may live on a device.
type Rows interface {
	// Shape returns the number of rows and the values in each.
	Shape() (rows, cols int)
	// Read copies one row into dst, which has a value for each column.
	Read(ctx context.Context, row int, dst []float32) error
}

// HostRows is [Rows] in ordinary memory, one row after another.
type HostRows struct {
	// Values holds the rows.
	Values []float32
	// Cols is the number of values in each row.
	Cols int
}

// Shape implements [Rows].
func (h HostRows) Shape() (rows, cols int) {
	if h.Cols <= 0 {
		return 0, 0
	}
	return len(h.Values) / h.Cols, h.Cols
}

// Read implements [Rows].
func (h HostRows) Read(_ context.Context, row int, dst []float32) error {
	if rows, cols := h.Shape(); row < 0 || row >= rows || len(dst) != cols {
		return invalidf("cannot read %d values of row %d from %d rows of %d", len(dst), row, rows, cols)
	}
	copy(dst, h.Values[row*h.Cols:])
	return nil
}
