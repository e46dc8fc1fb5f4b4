package backendtest

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/eaglet/eaglet/quant"
)

// A packing is a way in which checkpoints store a matrix.
type packing struct {
	name           string
	format, scales quant.Format
	// A block has one row and all columns, unless these say otherwise.
	blockRows, blockCols int
	global               float32
	divide               bool
	layout               quant.Layout
	zeros                zeroPoints
	shuffled             bool // by Groups
}

type zeroPoints int

const (
	noZeros zeroPoints = iota
	middleZeros
	anyZeros
)

var (
	fp8ByRow      = packing{name: "fp8 by row", format: quant.FP8, scales: quant.BF16}
	fp8ByBlock    = packing{name: "fp8 by block", format: quant.FP8, scales: quant.F32, blockRows: 128, blockCols: 128}
	fp8ByE8M0     = packing{name: "fp8 by 32", format: quant.FP8, scales: quant.E8M0, blockCols: 32}
	mxfp4         = packing{name: "mxfp4", format: quant.MXFP4, scales: quant.E8M0, blockCols: 32}
	nvfp4         = packing{name: "nvfp4 multiplied", format: quant.NVFP4, scales: quant.FP8, blockCols: 16, global: 0.0007}
	int4WithZeros = packing{name: "int4 by 32 with zeros", format: quant.Int4, scales: quant.F16, blockCols: 32, zeros: anyZeros}
	int4Shuffled  = packing{name: "int4 shuffled", format: quant.Int4, scales: quant.BF16, blockCols: 32, shuffled: true}
)

var packings = []packing{
	fp8ByRow, fp8ByBlock, fp8ByE8M0, mxfp4, nvfp4, int4WithZeros, int4Shuffled,
	{name: "fp8 by tensor", format: quant.FP8, scales: quant.F32, blockRows: math.MaxInt32},
	{name: "fp8 by short block", format: quant.FP8, scales: quant.E8M0, blockRows: 5, blockCols: 64},
	{name: "nvfp4 divided", format: quant.NVFP4, scales: quant.FP8, blockCols: 16, global: 1300, divide: true},
	{name: "int4 by 8", format: quant.Int4, scales: quant.BF16, blockCols: 8},
	{name: "int4 by 16", format: quant.Int4, scales: quant.F32, blockCols: 16},
	{name: "int4 by 24 with zeros", format: quant.Int4, scales: quant.BF16, blockCols: 24, zeros: anyZeros},
	{name: "int4 by 64 with middle zeros", format: quant.Int4, scales: quant.F16, blockCols: 64, zeros: middleZeros},
	{name: "int4 by 128", format: quant.Int4, scales: quant.BF16, blockCols: 128},
	{name: "int4 by row with zeros", format: quant.Int4, scales: quant.F32, zeros: anyZeros},
	{name: "int4 in AWQ", format: quant.Int4, scales: quant.F16, blockCols: 128, layout: quant.AWQ, zeros: anyZeros},
	{name: "int4 in GPTQ", format: quant.Int4, scales: quant.F16, blockCols: 64, layout: quant.GPTQ, zeros: anyZeros, shuffled: true},
	{name: "int4 in GPTQv2", format: quant.Int4, scales: quant.F16, blockCols: 24, layout: quant.GPTQv2, zeros: anyZeros, shuffled: true},
}

const wordCodes = 8

func wholeWords(codes int) int { return (codes + wordCodes - 1) / wordCodes * wordCodes }

func zerosBytes(m quant.Matrix) int {
	_, across := m.Blocks()
	return wholeWords(m.Rows) / 2 * across
}

// packed returns a random matrix without NaN. Its shape is rounded up if the layout needs whole words.
func (p *probe) packed(kind packing, rows, cols int) quant.Matrix {
	if kind.layout != quant.RowMajor {
		rows, cols = wholeWords(rows), wholeWords(cols)
	}
	m := quant.Matrix{Format: kind.format, Rows: rows, Cols: cols, Layout: kind.layout, Scales: quant.Scales{
		Format: kind.scales, BlockRows: cmp.Or(kind.blockRows, 1), BlockCols: cmp.Or(kind.blockCols, cols), Divide: kind.divide,
	}}
	m.Data = p.bytes(rows*m.RowBytes(), 0, 0xff)
	dropNaNCodes(m)
	down, across := m.Blocks()
	m.Scales.Data = p.scales(down*across, kind)
	if kind.global != 0 {
		m.Scales.Global = binary.LittleEndian.AppendUint32(nil, math.Float32bits(kind.global))
	}
	switch kind.zeros {
	case middleZeros:
		m.Zeros = p.bytes(zerosBytes(m), 0x88, 0x88)
	case anyZeros:
		m.Zeros = p.bytes(zerosBytes(m), 0, 0xff)
	}
	if kind.shuffled {
		for _, place := range p.random.Perm(cols) {
			m.Groups = binary.LittleEndian.AppendUint32(m.Groups, uint32(place/m.Scales.BlockCols))
		}
	}
	return m
}

func (p *probe) bytes(count, least, most int) []byte {
	data := make([]byte, count)
	for i := range data {
		data[i] = byte(least + p.random.IntN(most-least+1))
	}
	return data
}

// scales keep the values of a matrix under about 1.
func (p *probe) scales(count int, kind packing) []byte {
	exponent := -5
	if kind.format == quant.FP8 {
		exponent = -10
	}
	switch kind.scales {
	case quant.E8M0:
		return p.bytes(count, 127+exponent-2, 127+exponent+2)
	case quant.FP8:
		return p.bytes(count, 0, fp8NaN-1)
	}
	g := p.normal(1, count)
	scaleRow(g.values, float32(math.Ldexp(1, exponent)))
	return g.matrix(kind.scales).Data
}

// fp8NaN is NaN with either sign.
const fp8NaN = 0x7f

func dropNaNCodes(m quant.Matrix) {
	for i, code := range m.Data {
		if m.Format == quant.FP8 && code&fp8NaN == fp8NaN {
			m.Data[i]--
		}
	}
}

// spoilScale makes scale i NaN, counting in the order of memory.
func spoilScale(m quant.Matrix, i int) {
	size := m.Scales.Format.FloatBytes()
	fill(m.Scales.Data[i*size:][:size], 0xff)
}
