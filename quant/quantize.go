package quant

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/internal/fault"
)

const mxfp4Group, nvfp4Group, int4Group = 32, 16, 32

// QuantizeOptions configures [Quantize].
type QuantizeOptions struct {
	// Format is MXFP4, NVFP4, FP8 (a scale for each row) or Int4 (symmetric, groups of 32).
	Format Format
	// Largest sets NVFP4's global scale, and defaults to [Matrix.Largest]. Parts of one
	// matrix, and matrices that other engines fuse, should share it.
	Largest float32

	_ [0]func() // no ==, so that fields of any type can be added
}

// Quantize rounds a matrix in F32, F16 or BF16 to the nearest codes, by the rules
// of compressed-tensors. A block that holds NaN or infinity gets a scale that is not finite.
func Quantize(source Matrix, opts QuantizeOptions) (Matrix, error) {
	if err := source.Check(); err != nil {
		return Matrix{}, err
	}
	if source.Format.Packed() {
		return Matrix{}, fault.Unsupported("quantizing a matrix that is already in %s", source.Format)
	}
	m := Matrix{Format: opts.Format, Rows: source.Rows, Cols: source.Cols}
	// F16 would lose the scales of small weights.
	floatScales := source.Format
	if floatScales == F16 {
		floatScales = F32
	}
	var global float32
	switch opts.Format {
	case MXFP4:
		m.Scales = Scales{Format: E8M0, BlockCols: mxfp4Group}
	case NVFP4:
		if opts.Largest < 0 {
			return Matrix{}, fmt.Errorf("the largest magnitude cannot be %v", opts.Largest)
		} else if opts.Largest == 0 {
			opts.Largest = source.Largest()
		}
		global = e2m1Largest * e4m3Largest * (1 / max(opts.Largest, smallestMagnitude))
		m.Scales = Scales{Format: FP8, BlockCols: nvfp4Group, Global: binary.LittleEndian.AppendUint32(nil, math.Float32bits(global)), Divide: true}
	case FP8:
		m.Scales = Scales{Format: floatScales, BlockCols: m.Cols}
	case Int4:
		m.Scales = Scales{Format: floatScales, BlockCols: int4Group}
	default:
		return Matrix{}, fault.Unsupported("quantizing to %q; the choices are mxfp4, nvfp4, fp8 and int4", opts.Format)
	}
	m.Scales.BlockRows = 1
	_, across := m.Blocks()
	m.Data, m.Scales.Data = make([]byte, m.Rows*m.RowBytes()), make([]byte, 0, m.Rows*across*m.Scales.Format.FloatBytes())
	row := make([]float32, m.Cols)
	for n := range m.Rows {
		source.Row(row, n)
		for first := 0; first < m.Cols; first += m.Scales.BlockCols {
			block := row[first:min(first+m.Scales.BlockCols, m.Cols)]
			m.putCodes(n, first, block, m.appendScale(largestMagnitude(block), global))
		}
	}
	return m, nil
}

// Largest returns the largest magnitude in the matrix, or NaN if it holds one or fails [Matrix.Check].
func (m Matrix) Largest() (largest float32) {
	if m.Check() != nil {
		return float32(math.NaN())
	}
	plain, row := m.Slice(0, m.Rows), make([]float32, m.Cols)
	for n := range m.Rows {
		plain.Row(row, n)
		largest = max(largest, largestMagnitude(row))
	}
	return largest
}

// appendScale stores the next block's scale, and returns it as it will be read.
func (m *Matrix) appendScale(largest, global float32) float32 {
	s := &m.Scales
	switch m.Format {
	case MXFP4:
		s.Data = append(s.Data, mxfp4Scale(largest))
		return e8m0Value(s.Data[len(s.Data)-1])
	case NVFP4:
		s.Data = append(s.Data, nvfp4Scale(largest, global, true))
		return e4m3Values[s.Data[len(s.Data)-1]] / global
	}
	scale := []float32{largest / 7.5}
	if m.Format == FP8 {
		scale[0] = largest / e4m3Largest
	}
	if scale[0] == 0 || s.Format == BF16 && scale[0] <= leastBF16/2 {
		scale[0] = zeroBlockScale
	}
	start := len(s.Data)
	s.Data = s.Data[:start+s.Format.FloatBytes()]
	_ = Encode(s.Data[start:], scale, s.Format)
	_ = Decode(scale, s.Data[start:], s.Format)
	return scale[0]
}

func (m *Matrix) putCodes(n, first int, block []float32, scale float32) {
	codes := m.Data[n*m.RowBytes():]
	switch m.Format {
	case FP8:
		for i, value := range block {
			codes[first+i] = e4m3Code(value / scale)
		}
	case Int4:
		for i, value := range block {
			putNibble(codes, first+i, byte(middleCode+min(max(nearestInteger(value/scale), -8), 7)))
		}
	default:
		for i, value := range block {
			putNibble(codes, first+i, e2m1Code(value/scale))
		}
	}
}

// zeroBlockScale stands in for a scale that would be stored as 0, which could not be divided by.
const zeroBlockScale, leastBF16 = 0x1p-23, 0x1p-133

// mxfp4Scale is the rule that Quark calls even: the largest magnitude is rounded to
// one mantissa bit, and then falls on 4 or 6.
func mxfp4Scale(largest float32) byte {
	if magnitudeBits(largest) >= infinityBits {
		return e8m0NaN
	}
	return byte(max(int32((math.Float32bits(largest)+1<<(mantissaBits-2))>>mantissaBits)-2, 0))
}

// nvfp4Scale has the roundings of compressed-tensors if the global scale divides, and
// else of ModelOpt. Under the scale that replaces 0, the whole block rounds to 0.
func nvfp4Scale(largest, global float32, divide bool) byte {
	const oneEighth = 0x20
	scale := largest / (e2m1Largest * global)
	if divide {
		scale = largest / e2m1Largest * global
	}
	return cmp.Or(e4m3Code(scale), oneEighth)
}
