package quant

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/safetensors"
)

// A Matrix is a weight in host memory, one row for each output. A vector has one row.
type Matrix struct {
	Format     Format
	Rows, Cols int
	// Data holds the rows one after another. It may be a mapped file, and unaligned.
	Data []byte
}

// FromTensor views a tensor of one or two dimensions as a matrix, without reading its data.
func FromTensor(t safetensors.Tensor) (Matrix, error) {
	m := Matrix{Data: t.Data}
	switch t.DType {
	case safetensors.F32:
		m.Format = F32
	case safetensors.F16:
		m.Format = F16
	case safetensors.BF16:
		m.Format = BF16
	default:
		return Matrix{}, fmt.Errorf("%w: tensor %s has type %s, not F32, F16 or BF16", errors.ErrUnsupported, t.Name, t.DType)
	}
	switch len(t.Shape) {
	case 1:
		m.Rows, m.Cols = 1, t.Shape[0]
	case 2:
		m.Rows, m.Cols = t.Shape[0], t.Shape[1]
	default:
		return Matrix{}, fmt.Errorf("tensor %s has shape %v, which is no vector or matrix", t.Name, t.Shape)
	}
	return m, nil
}

// FromFloats rounds values, given row by row, to a new matrix in a float format.
func FromFloats(values []float32, cols int, format Format) (Matrix, error) {
	if cols <= 0 || len(values)%cols != 0 {
		return Matrix{}, fmt.Errorf("%d values do not form rows of %d", len(values), cols)
	}
	m := Matrix{Format: format, Rows: len(values) / cols, Cols: cols, Data: make([]byte, len(values)*format.FloatBytes())}
	return m, Encode(m.Data, values, format)
}

// Check returns an error if the matrix is empty or its data does not fit its shape.
func (m Matrix) Check() error {
	if m.Rows <= 0 || m.Cols <= 0 || m.Cols > len(m.Data)/m.Rows {
		return fmt.Errorf("%d bytes do not hold a matrix of %d by %d", len(m.Data), m.Rows, m.Cols)
	}
	return checkFloats(m.Rows*m.Cols, len(m.Data), m.Format)
}

// Floats decodes the whole matrix, row by row.
func (m Matrix) Floats() ([]float32, error) {
	if err := m.Check(); err != nil {
		return nil, err
	}
	values := make([]float32, m.Rows*m.Cols)
	return values, Decode(values, m.Data, m.Format)
}
