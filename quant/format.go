// Package quant describes the number formats of weights and caches, and converts
// between them and float32. Backends keep weights packed; the functions here
// define what those packed values mean.
//
// A [Scheme] finds each [Matrix] in a quantized checkpoint. [Quantize] makes one,
// and [Tensors] and [Config] store it.
package quant

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/x448/float16"

	"github.com/eaglet/eaglet/internal/fault"
)

// A Format is a way to store numbers. In an option, the empty format means the default.
type Format string

const (
	// None asks for weights as the checkpoint stores them.
	None Format = "none"
	// F32 is the 32-bit IEEE float.
	F32 Format = "f32"
	// F16 is the 16-bit IEEE float.
	F16 Format = "f16"
	// BF16 is bfloat16, the upper half of an F32.
	BF16 Format = "bf16"
	// Int8 holds signed bytes with a scale for each group of [Int8Group]; see [RoundInt8].
	Int8 Format = "int8"
	// Int4 holds codes from 0 to 15. A value is its code less a zero point, times a scale. The default zero point is
	// 8.
	Int4 Format = "int4"
	// FP8 is the E4M3 float: it reaches ±448, and has NaN but no infinity.
	FP8 Format = "fp8"
	// MXFP4 holds 4-bit E2M1 floats, with an E8M0 scale for each group of 32.
	MXFP4 Format = "mxfp4"
	// NVFP4 holds 4-bit E2M1 floats, with an FP8 scale for each group of 16 and one more scale for the whole matrix.
	NVFP4 Format = "nvfp4"
	// E8M0 is a power of two in one byte, and is used for scales. [Encode] does not support it.
	E8M0 Format = "e8m0"
)

// FloatBytes returns the size of one value of F32, F16, BF16, FP8 or E8M0, and 0 for other formats.
func (f Format) FloatBytes() int {
	switch f {
	case F32:
		return 4
	case F16, BF16:
		return 2
	case FP8, E8M0:
		return 1
	}
	return 0
}

// Packed reports whether a [Matrix] in this format has scales.
func (f Format) Packed() bool { return f == FP8 || f == MXFP4 || f == NVFP4 || f == Int4 }

// Decode fills dst from little-endian values in a float format. It is exact.
func Decode(dst []float32, src []byte, format Format) error {
	if err := checkFloats(len(dst), len(src), format); err != nil {
		return err
	}
	switch format {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	case F16:
		for i := range dst {
			dst[i] = float16.Frombits(binary.LittleEndian.Uint16(src[2*i:])).Float32()
		}
	case FP8:
		for i := range dst {
			dst[i] = e4m3Values[src[i]]
		}
	case E8M0:
		for i := range dst {
			dst[i] = e8m0Value(src[i])
		}
	default:
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
		}
	}
	return nil
}

// Encode is the inverse of [Decode]. It rounds to the nearest value, ties to even.
// In FP8, finite values saturate and infinities become NaN.
func Encode(dst []byte, src []float32, format Format) error {
	if format == E8M0 {
		return fault.Unsupported("encoding to %s", format)
	}
	if err := checkFloats(len(src), len(dst), format); err != nil {
		return err
	}
	for i, value := range src {
		switch format {
		case F32:
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(value))
		case F16:
			binary.LittleEndian.PutUint16(dst[2*i:], float16.Fromfloat32(value).Bits())
		case FP8:
			dst[i] = e4m3Code(value)
		default:
			binary.LittleEndian.PutUint16(dst[2*i:], roundBF16(value))
		}
	}
	return nil
}

func roundBF16(value float32) uint16 {
	const quietNaN = 0x7fc0
	if math.IsNaN(float64(value)) {
		return quietNaN
	}
	bits := math.Float32bits(value)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

func checkFloats(values, bytes int, format Format) error {
	size := format.FloatBytes()
	if size == 0 {
		return fault.Errorf(errors.ErrUnsupported, "%q is not a float format", format)
	}
	if bytes%size != 0 || bytes/size != values {
		return fmt.Errorf("%d bytes do not hold %d values of %s", bytes, values, format)
	}
	return nil
}
