package gpu

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/guard"
	"github.com/eaglet/eaglet/quant"
)

// A source is a valid matrix as it is to be uploaded: in runs of partRows, row by row, and packed if that was asked for.
type source struct {
	quant.Matrix
	part     func(from, to int) quant.Matrix
	partRows int
	integers bool
}

// newSource makes parts of about partBytes, or smaller ones if there is work to share among threads.
func newSource(m quant.Matrix, format quant.Format, partBytes int) (source, error) {
	const workBytes = 256 << 10
	if format = cmp.Or(format, quant.None); format != quant.None && format != quant.Int8 && !format.Packed() {
		return source{}, fault.Unsupported("quantizing to %q; the choices are none, int8, int4, fp8, mxfp4 and nvfp4", format)
	}
	quantizes := format != quant.None && !m.Format.Packed()
	if quantizes || m.Layout != quant.RowMajor || m.Groups != nil || m.Pitch != 0 {
		partBytes = workBytes
	}
	unit := kernels.TileRows
	if m.Format.Packed() && m.Scales.BlockRows < m.Rows {
		unit *= m.Scales.BlockRows
	}
	s := source{Matrix: m, part: m.Slice, partRows: roundUp(ceilDiv(partBytes, m.RowBytes()), unit)}
	if !quantizes {
		return s, nil
	}
	if s.integers = format == quant.Int8 || format == quant.Int4; s.integers {
		s.part = func(from, to int) quant.Matrix { return roundedToIntegers(m.Slice(from, to), format) }
		return s, nil
	}
	var err error
	opts := quant.QuantizeOptions{Format: format}
	if format == quant.NVFP4 {
		largest := make([]float32, ceilDiv(m.Rows, s.partRows))
		err = guard.Each(len(largest), func(i int) { largest[i] = m.Slice(i*s.partRows, min((i+1)*s.partRows, m.Rows)).Largest() })
		opts.Largest = slices.Max(largest)
	}
	s.part = func(from, to int) quant.Matrix {
		part, _ := quant.Quantize(m.Slice(from, to), opts) // both were checked
		return part
	}
	return s, err
}

// roundedToIntegers returns rows of whole groups, with F16 scales.
func roundedToIntegers(m quant.Matrix, format quant.Format) quant.Matrix {
	const middleCode = 8
	row := make([]float32, roundUp(m.Cols, quant.Int8Group))
	data, scales := make([]byte, 0, m.Rows*len(row)), make([]float32, 0, m.Rows*len(row)/quant.Int8Group)
	for n := range m.Rows {
		m.Row(row, n)
		for group := range slices.Chunk(row, quant.Int8Group) {
			if format == quant.Int8 {
				codes, scale := quant.RoundInt8((*[quant.Int8Group]float32)(group))
				data, scales = append(data, bytesOf(codes)...), append(scales, scale)
				continue
			}
			codes, scale := quant.RoundInt4((*[quant.Int8Group]float32)(group))
			for i := 0; i < len(codes); i += 2 {
				data = append(data, byte(codes[i]+middleCode)&0xf|byte(codes[i+1]+middleCode)<<4)
			}
			scales = append(scales, scale)
		}
	}
	halves, _ := quant.FromFloats(scales, len(scales), quant.F16) // there is at least one
	return quant.Matrix{
		Format: format, Rows: m.Rows, Cols: m.Cols, Data: data,
		Scales: quant.Scales{Format: quant.F16, BlockRows: 1, BlockCols: quant.Int8Group, Data: halves.Data},
	}
}
