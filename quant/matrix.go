package quant

import (
	"errors"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/safetensors"
)

// A Matrix is a weight in host memory, one row for each output. A vector has one
// row. Its slices may be parts of mapped files, and unaligned.
//
// [Matrix.Floats] gives its values. The other methods are mostly for backends.
type Matrix struct {
	// Format is F32, F16, BF16 or one that is [Format.Packed].
	Format Format
	// Rows is the number of outputs, and Cols the number of inputs.
	Rows, Cols int
	// Data holds the values or codes. In the [RowMajor] layout, rows of
	// [Matrix.RowBytes] follow each other, and a byte's low nibble comes first.
	Data []byte
	// Scales is set for the packed formats.
	Scales Scales
	// Pitch, if set, makes this a view of some columns of a wider [RowMajor] matrix, and is the number of columns in
	// that one. Data, Scales.Data and Zeros keep the wider matrix's [Matrix.Strides], and reach from the view's
	// first byte to its last. Such a view cannot have Groups.
	Pitch int

	// Layout says how an Int4 matrix is arranged.
	Layout Layout
	// Zeros, if set, has a 4-bit zero point for each scale of an Int4 matrix.
	Zeros []byte
	// Groups, if set, has an int32 for each column of an Int4 matrix: the index of that column's scale.
	Groups []byte
}

// Scales holds a factor for each block of a packed [Matrix].
type Scales struct {
	// Format is the float format of the scales in Data.
	Format Format
	// BlockRows and BlockCols are the size of the block that shares a scale. Blocks at the edges may be smaller.
	// Only FP8 has blocks of several rows.
	BlockRows, BlockCols int
	// Data holds a scale for each block.
	Data []byte
	// Global, if set, is one F32 that multiplies each scale, or divides it if Divide is set.
	Global []byte
	Divide bool
}

var floatTypes = map[safetensors.DType]Format{safetensors.F32: F32, safetensors.F16: F16, safetensors.BF16: BF16}

// FromTensor views a float tensor of one or two dimensions as a matrix, without reading its data.
func FromTensor(t safetensors.Tensor) (Matrix, error) {
	m := Matrix{Format: floatTypes[t.DType], Data: t.Data}
	if t.DType == "" {
		return Matrix{}, errors.New("the tensor is empty; perhaps it was not found")
	} else if m.Format == "" {
		return Matrix{}, fault.Errorf(errors.ErrUnsupported, "tensor %s has type %s, not F32, F16 or BF16", t.Name, t.DType)
	}
	switch len(t.Shape) {
	case 1:
		m.Rows, m.Cols = 1, t.Shape[0]
	case 2:
		m.Rows, m.Cols = t.Shape[0], t.Shape[1]
	default:
		return Matrix{}, fmt.Errorf("tensor %s has shape %v, which is not a vector or a matrix", t.Name, t.Shape)
	}
	return m, nil
}

// FromFloats rounds values, given row by row, to a new matrix in F32, F16 or BF16.
func FromFloats(values []float32, cols int, format Format) (Matrix, error) {
	if cols <= 0 || len(values)%cols != 0 {
		return Matrix{}, fmt.Errorf("%d values do not form rows of %d", len(values), cols)
	}
	if !format.plain() {
		return Matrix{}, fault.Errorf(errors.ErrUnsupported, "%q is not f32, f16 or bf16", format)
	}
	m := Matrix{Format: format, Rows: len(values) / cols, Cols: cols, Data: make([]byte, len(values)*format.FloatBytes())}
	return m, Encode(m.Data, values, format)
}

func (f Format) plain() bool { return f == F32 || f == F16 || f == BF16 }

// RowBytes returns the size of a row in the [RowMajor] layout. Int4 rows are whole 32-bit words.
func (m Matrix) RowBytes() int { return m.bytesOf(m.Cols) }

func (m *Matrix) bytesOf(cols int) int {
	switch m.Format {
	case MXFP4, NVFP4:
		return ceilDiv(cols, 2)
	case Int4:
		return wordBytes * ceilDiv(cols, wordCodes)
	}
	return cols * m.Format.FloatBytes()
}

// Strides returns how far apart rows begin in the [RowMajor] layout: in bytes of Data,
// and in scales or words of Zeros. Only [Matrix.Pitch] makes that more than a row holds.
func (m Matrix) Strides() (bytes, blocks int) {
	cols := max(m.Pitch, m.Cols)
	if m.Scales.BlockCols > 0 {
		blocks = ceilDiv(cols, m.Scales.BlockCols)
	}
	return m.bytesOf(cols), blocks
}

// Size returns the bytes of codes, scales and zero points that m would take as a [RowMajor] matrix without Pitch. It
// checks only whether the slices are set, so they need not fit Rows and Cols. Format may also be Int8.
func (m Matrix) Size() int64 {
	rows := int64(m.Rows)
	size := rows * int64(m.RowBytes())
	if m.Format.plain() {
		return size
	}
	if m.Format == Int8 {
		size = rows * int64(m.Cols)
	}
	down, across := m.Blocks()
	size += int64(down) * int64(across) * int64(m.Scales.Format.FloatBytes())
	if m.Scales.Global != nil {
		size += int64(F32.FloatBytes())
	}
	if m.hasZeros() {
		size += int64(ceilDiv(m.Rows, wordCodes)) * int64(across) * wordBytes
	}
	return size
}

// Blocks returns how many scales the matrix has, down and across.
func (m Matrix) Blocks() (down, across int) {
	if m.Scales.BlockRows <= 0 || m.Scales.BlockCols <= 0 {
		return 0, 0
	}
	return ceilDiv(m.Rows, m.Scales.BlockRows), ceilDiv(m.Cols, m.Scales.BlockCols)
}

// Check returns an error if the matrix is empty or its parts do not fit its shape.
// It reads none of them but Groups.
func (m Matrix) Check() error {
	if !m.Format.plain() && !m.Format.Packed() {
		return fault.Unsupported("a matrix in format %q", m.Format)
	}
	if m.Pitch != 0 && (m.Pitch < max(m.Cols, 0) || m.Pitch > math.MaxInt/wordCodes) {
		return fmt.Errorf("a matrix of %d columns cannot have a pitch of %d", m.Cols, m.Pitch)
	}
	if m.Pitch != 0 && (m.Layout != RowMajor || m.Groups != nil) {
		return errors.New("a matrix with a pitch cannot have a layout or groups")
	}
	stride, _ := m.Strides()
	if m.Rows <= 0 || m.Cols <= 0 || m.Cols > 2*len(m.Data)/m.Rows || !holdsLines(len(m.Data), m.Rows, stride, m.RowBytes()) {
		return fmt.Errorf("%d bytes do not hold a matrix of %d by %d in %s", len(m.Data), m.Rows, m.Cols, m.Format)
	}
	if m.Format != Int4 && (m.Layout != RowMajor || m.Zeros != nil || m.Groups != nil) {
		return fmt.Errorf("a matrix in %s cannot have a layout, zero points or groups", m.Format)
	}
	if m.Format.plain() {
		return nil
	}
	if err := m.checkScales(); err != nil || m.Format != Int4 {
		return err
	}
	return m.checkInt4()
}

func (m Matrix) checkScales() error {
	s := m.Scales
	if min(s.BlockRows, s.BlockCols) <= 0 || max(s.BlockRows, s.BlockCols) > math.MaxInt32 || s.BlockRows > 1 && m.Format != FP8 {
		return fmt.Errorf("a matrix in %s cannot have blocks of %d by %d", m.Format, s.BlockRows, s.BlockCols)
	}
	if s.Global != nil && (len(s.Global) != F32.FloatBytes() || m.Format == Int4) {
		return errors.New("a global scale must be one F32, and not on Int4")
	}
	down, across := m.Blocks()
	_, stride := m.Strides()
	if err := checkFloats((down-1)*stride+across, len(s.Data), s.Format); err != nil {
		return fault.In(err, "the scales")
	}
	return nil
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
