package madeup

import (
	"bytes"
	"cmp"
	"math/rand/v2"

	"github.com/eaglet/eaglet/quant"
)

// A Stock has random bytes that matrices are cut from, one after another. When they run out, it starts over.
type Stock struct {
	// Blocks has codes, BF16 values, and scales in each format. A caller may move them, as to a mapped file.
	Blocks map[string][]byte
	next   map[string]int
}

// scaleBytes gives each format of scales a small value.
var scaleBytes = map[quant.Format][]byte{quant.BF16: {0, 0x3b}, quant.F32: {0, 0, 0, 0x39}, quant.FP8: {0x08}, quant.E8M0: {120}}

// NewStock takes the sizes of the blocks for packed and for BF16 matrices. A block that is too small for a matrix is repeated.
func NewStock(codeBytes, valueBytes int) *Stock {
	codes, values, random := make([]byte, codeBytes), make([]byte, valueBytes), rand.NewChaCha8([32]byte{})
	_, _ = random.Read(codes)
	var mended [256]byte
	for code := range mended {
		// In INT4 a code of 0 means −8, and there is no +8. With that bias in the experts, all tokens would be routed
		// alike.
		mended[code] = byte(cmp.Or(code&0xf0, 0x80) | cmp.Or(code&0xf, 8))
		if code&0x7f == 0x7f { // NaN in FP8
			mended[code]--
		}
	}
	for i, code := range codes {
		codes[i] = mended[code]
	}
	_, _ = random.Read(values)
	for i := 1; i < len(values); i += 2 {
		values[i] = values[i]&0x80 | 0x3b // from 2⁻⁹ to 2⁻⁷, with either sign
	}
	s := &Stock{map[string][]byte{"codes": codes, "values": values}, map[string]int{}}
	for format, value := range scaleBytes {
		s.Blocks[string(format)] = bytes.Repeat(value, codeBytes/8/len(value))
	}
	return s
}

func (s *Stock) cut(name string, size int) []byte {
	if block := s.Blocks[name]; size > len(block) {
		s.Blocks[name] = bytes.Repeat(block, size/len(block)+1)
	}
	if s.next[name]+size > len(s.Blocks[name]) {
		s.next[name] = 0
	}
	s.next[name] += size
	return s.Blocks[name][s.next[name]-size : s.next[name]]
}

// Matrix has the scales that Kimi's checkpoints have in that format.
func (s *Stock) Matrix(format quant.Format, rows, cols int) quant.Matrix {
	return cutMatrix(format, rows, cols, s.cut)
}

func cutMatrix(format quant.Format, rows, cols int, cut func(block string, size int) []byte) quant.Matrix {
	m := quant.Matrix{Format: format, Rows: rows, Cols: cols, Scales: map[quant.Format]quant.Scales{
		quant.Int4:  {Format: quant.BF16, BlockRows: 1, BlockCols: 32},
		quant.MXFP4: {Format: quant.E8M0, BlockRows: 1, BlockCols: 32},
		quant.NVFP4: {Format: quant.FP8, BlockRows: 1, BlockCols: 16, Global: []byte{0, 0, 0, 0x3f}},
		quant.FP8:   {Format: quant.F32, BlockRows: 1, BlockCols: cols},
	}[format]}
	if format == quant.BF16 {
		m.Data = cut("values", rows*m.RowBytes())
		return m
	}
	down, across := m.Blocks()
	m.Data, m.Scales.Data = cut("codes", rows*m.RowBytes()), cut(string(m.Scales.Format), down*across*m.Scales.Format.FloatBytes())
	return m
}
