// Package quant describes the number formats of weights and caches, and converts
// between them and float32. Backends keep weights packed; the functions here
// define what those packed values mean.
package quant

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/x448/float16"
)

// A Format is a way to store numbers. In an option, the empty format means the default.
type Format string

const (
	// None asks for weights as the checkpoint stores them.
	None Format = "none"
	F32  Format = "f32"
	F16  Format = "f16"
	BF16 Format = "bf16"
	// Int8 holds signed bytes with a scale for each group of [Int8Group]; see [RoundInt8].
	Int8 Format = "int8"
)

// FloatBytes returns the size of one value of F32, F16 or BF16, and 0 for other formats.
func (f Format) FloatBytes() int {
	switch f {
	case F32:
		return 4
	case F16, BF16:
		return 2
	}
	return 0
}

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
	default:
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
		}
	}
	return nil
}

// Encode is the inverse of [Decode]. It rounds to the nearest value, ties to even.
func Encode(dst []byte, src []float32, format Format) error {
	if err := checkFloats(len(src), len(dst), format); err != nil {
		return err
	}
	for i, value := range src {
		switch format {
		case F32:
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(value))
		case F16:
			binary.LittleEndian.PutUint16(dst[2*i:], float16.Fromfloat32(value).Bits())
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
		return fmt.Errorf("%w: %q is not f32, f16 or bf16", errors.ErrUnsupported, format)
	}
	if bytes%size != 0 || bytes/size != values {
		return fmt.Errorf("%d bytes do not hold %d values of %s", bytes, values, format)
	}
	return nil
}
