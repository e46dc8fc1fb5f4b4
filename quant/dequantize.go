package quant

import (
	"encoding/binary"
	"math"
)

// Floats decodes the whole matrix, row by row.
func (m Matrix) Floats() ([]float32, error) {
	if err := m.Check(); err != nil {
		return nil, err
	}
	order, sorted := m.ColumnOrder(), m.Slice(0, m.Rows)
	values, row := make([]float32, m.Rows*m.Cols), make([]float32, m.Cols)
	for n := range m.Rows {
		dst := values[n*m.Cols:][:m.Cols]
		sorted.Row(row, n)
		copy(dst, row)
		for i, col := range order {
			dst[col] = row[i]
		}
	}
	return values, nil
}

// Row decodes row n into the first Cols values of dst. The matrix must be valid, in the [RowMajor] layout and
// without Groups, as the results of [Matrix.Slice] are. It may have a Pitch. Row checks nothing and may panic;
// [Matrix.Floats] checks.
func (m Matrix) Row(dst []float32, n int) {
	dst, codes := dst[:m.Cols], m.Data[n*m.bytesOf(max(m.Pitch, m.Cols)):][:m.RowBytes()]
	if m.Format.plain() {
		_ = Decode(dst, codes, m.Format)
		return
	}
	for first := 0; first < m.Cols; first += m.Scales.BlockCols {
		block := dst[first:min(first+m.Scales.BlockCols, m.Cols)]
		scale, zero := m.block(n, first/m.Scales.BlockCols)
		switch m.Format {
		case FP8:
			for i, code := range codes[first:][:len(block)] {
				block[i] = e4m3Values[code] * scale
			}
		case Int4:
			for i := range block {
				block[i] = float32(int(nibble(codes, first+i))-zero) * scale
			}
		default:
			for i := range block {
				block[i] = e2m1Values[nibble(codes, first+i)] * scale
			}
		}
	}
}

// Scale returns the scale of one block of row n, with the global scale applied. The matrix must be packed, and must
// meet the conditions of [Matrix.Row]. Scale checks nothing and may panic.
func (m Matrix) Scale(n, block int) float32 {
	scale, _ := m.block(n, block)
	return scale
}

func (m *Matrix) block(n, block int) (scale float32, zero int) {
	s, stride := &m.Scales, ceilDiv(max(m.Pitch, m.Cols), m.Scales.BlockCols)
	var value [1]float32
	size := s.Format.FloatBytes()
	_ = Decode(value[:], s.Data[(n/s.BlockRows*stride+block)*size:][:size], s.Format)
	switch {
	case m.Zeros != nil:
		zero = int(nibble(m.Zeros, (n/wordCodes*stride+block)*wordCodes+n%wordCodes))
	case m.Format == Int4:
		zero = middleCode
	}
	if s.Global == nil {
		return value[0], zero
	}
	return withGlobal(value[0], math.Float32frombits(binary.LittleEndian.Uint32(s.Global)), s.Divide), zero
}

func withGlobal(scale, global float32, divide bool) float32 {
	if divide {
		return scale / global
	}
	return scale * global
}

func nibble(codes []byte, i int) byte { return codes[uint(i)/2] >> (uint(i) % 2 * 4) & 0xf }

// putNibble needs that nibble to be 0.
func putNibble(codes []byte, i int, code byte) { codes[uint(i)/2] |= code << (uint(i) % 2 * 4) }
