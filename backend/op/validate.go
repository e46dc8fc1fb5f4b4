package op

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// rowsOf returns 0 for a missing weight.
func rowsOf(w backend.Weight) (rows int) {
	if w != nil {
		rows, _ = w.Shape()
	}
	return rows
}

func hasShape(w backend.Weight, rows, cols int) bool {
	if w == nil {
		return false
	}
	r, c := w.Shape()
	return r == rows && c == cols
}

func sameShape(dst, src backend.Tensor) error {
	if dst.Rows != src.Rows || dst.Cols != src.Cols {
		return fmt.Errorf("the destination is %d by %d, and the source %d by %d", dst.Rows, dst.Cols, src.Rows, src.Cols)
	}
	return nil
}

// apart refuses a destination that shares a value with a source. On a card, blocks would race for it.
func apart(dst backend.Tensor, sources ...backend.Tensor) error {
	if slices.ContainsFunc(sources, func(src backend.Tensor) bool { return overlap(dst, src) }) {
		return errors.New("the destination overlaps a source")
	}
	return nil
}

// sameOrApart is for tensors of one shape, in an operation that works in place.
func sameOrApart(dst, src backend.Tensor) error {
	if dst.Offset == src.Offset && (dst.Stride == src.Stride || dst.Rows == 1) {
		return nil
	}
	return apart(dst, src)
}

// overlap is false for tensors without buffers, and for buffers that cannot be compared.
func overlap(a, b backend.Tensor) bool {
	if a.Buffer == nil || !reflect.ValueOf(a.Buffer).Comparable() || a.Buffer != b.Buffer {
		return false
	}
	for i, j := 0, 0; i < a.Rows && j < b.Rows; {
		switch startA, startB := a.Offset+i*a.Stride, b.Offset+j*b.Stride; {
		case startA+a.Cols <= startB:
			i++
		case startB+b.Cols <= startA:
			j++
		default:
			return true
		}
	}
	return false
}
