package quant_test

import (
	"encoding/binary"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/quant"
)

var nan, infinity = float32(math.NaN()), float32(math.Inf(1))

// A half is a 16-bit format, described as IEEE 754 would.
type half struct {
	format             quant.Format
	fractionBits, bias int
	infinity           uint16
}

var halves = []half{{quant.F16, 10, 15, 0x7c00}, {quant.BF16, 7, 127, 0x7f80}}

const signBit = 0x8000

// magnitude applies the standard's formula. For infinity it gives the power of two that comes next.
func (h half) magnitude(bits uint16) float64 {
	exponent, fraction := int(bits>>h.fractionBits), float64(bits&(1<<h.fractionBits-1))
	if exponent == 0 {
		return math.Ldexp(fraction, 1-h.bias-h.fractionBits)
	}
	return math.Ldexp(1+math.Ldexp(fraction, -h.fractionBits), exponent-h.bias)
}

func decodeHalf(t *testing.T, bits uint16, format quant.Format) float32 {
	var value [1]float32
	require.NoError(t, quant.Decode(value[:], binary.LittleEndian.AppendUint16(nil, bits), format))
	return value[0]
}

func encodeHalf(t *testing.T, value float32, format quant.Format) uint16 {
	var data [2]byte
	require.NoError(t, quant.Encode(data[:], []float32{value}, format))
	return binary.LittleEndian.Uint16(data[:])
}

func TestFloatBytes(t *testing.T) {
	for format, size := range map[quant.Format]int{quant.F32: 4, quant.F16: 2, quant.BF16: 2, quant.Int8: 0, quant.None: 0, "": 0} {
		require.Equal(t, size, format.FloatBytes(), format)
	}
}

func TestKnownPatterns(t *testing.T) {
	for _, test := range []struct {
		value     float32
		f16, bf16 uint16
	}{
		{1, 0x3c00, 0x3f80}, {-2, 0xc000, 0xc000}, {1.0 / 3, 0x3555, 0x3eab}, {math.Pi, 0x4248, 0x4049},
		{65504, 0x7bff, 0x4780}, {65520, 0x7c00, 0x4780}, {0x1p-14, 0x0400, 0x3880}, {0x1p-24, 0x0001, 0x3380},
		{0x1p-133, 0, 0x0001}, {-math.SmallestNonzeroFloat32, 0x8000, 0x8000},
		{math.MaxFloat32, 0x7c00, 0x7f80}, {infinity, 0x7c00, 0x7f80}, {-infinity, 0xfc00, 0xff80},
	} {
		require.Equal(t, test.f16, encodeHalf(t, test.value, quant.F16), "%v", test.value)
		require.Equal(t, test.bf16, encodeHalf(t, test.value, quant.BF16), "%v", test.value)
	}
}

func TestF32IsLittleEndianAndExact(t *testing.T) {
	values := []float32{1, -math.Pi, math.SmallestNonzeroFloat32}
	data := []byte{0, 0, 0x80, 0x3f, 0xdb, 0x0f, 0x49, 0xc0, 1, 0, 0, 0}
	encoded, decoded := make([]byte, len(data)), make([]float32, len(values))
	require.NoError(t, quant.Encode(encoded, values, quant.F32))
	require.Equal(t, data, encoded)
	require.NoError(t, quant.Decode(decoded, data, quant.F32))
	require.Equal(t, values, decoded)
}

func TestDecodeEveryPattern(t *testing.T) {
	for _, h := range halves {
		for bits := range uint16(signBit) {
			want := float32(h.magnitude(bits))
			if bits == h.infinity {
				want = infinity
			}
			plus, minus := decodeHalf(t, bits, h.format), decodeHalf(t, bits|signBit, h.format)
			right := math.Float32bits(plus) == math.Float32bits(want) && math.Float32bits(minus) == math.Float32bits(-want)
			if bits > h.infinity {
				right = math.IsNaN(float64(plus)) && math.IsNaN(float64(minus))
			}
			if !right {
				t.Fatalf("%s %#04x and its negative are %v and %v", h.format, bits, plus, minus)
			}
		}
	}
}

// This covers subnormals, and overflow at the last midpoint.
func TestEncodeAroundEveryMidpoint(t *testing.T) {
	for _, h := range halves {
		for below := range h.infinity {
			above, even := below+1, below+below%2
			middle := float32((h.magnitude(below) + h.magnitude(above)) / 2)
			values := [...]float32{float32(h.magnitude(below)), math.Nextafter32(middle, 0), middle, math.Nextafter32(middle, infinity)}
			for i, want := range [...]uint16{below, below, even, above} {
				plus, minus := encodeHalf(t, values[i], h.format), encodeHalf(t, -values[i], h.format)
				if plus != want || minus != want|signBit {
					t.Fatalf("%s of ±%x is %#04x and %#04x, not %#04x", h.format, values[i], plus, minus, want)
				}
			}
		}
	}
}

// Cutting these would give infinity, and rounding them would carry into the sign.
func TestEncodeKeepsNaN(t *testing.T) {
	for _, h := range halves {
		for _, bits := range []uint32{0x7fc00000, 0x7f800001, 0xff800001, 0x7fffffff, 0xffffffff} {
			require.Greater(t, encodeHalf(t, math.Float32frombits(bits), h.format)&^signBit, h.infinity, "%s of %#x", h.format, bits)
		}
	}
}

func TestConversionErrors(t *testing.T) {
	values := make([]float32, 2)
	for _, format := range []quant.Format{"", quant.None, quant.Int8} {
		require.ErrorIs(t, quant.Decode(values, make([]byte, 2), format), errors.ErrUnsupported)
		require.ErrorIs(t, quant.Encode(make([]byte, 2), values, format), errors.ErrUnsupported)
	}
	for _, size := range []int{0, 2, 3, 5, 6} {
		require.ErrorContains(t, quant.Decode(values, make([]byte, size), quant.F16), "do not hold")
		require.ErrorContains(t, quant.Encode(make([]byte, size), values, quant.BF16), "do not hold")
	}
}
