package dryrun

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/eaglet/eaglet/safetensors"
)

// A linear is a module's matrix, which is zero but for its wires.
type linear struct {
	module     string
	rows, cols int
	wires      wires
	// idle is set for an expert that no token chooses, whose block scales stay holes.
	idle bool
}

// A format stores a linear as a maker does. None uses package quant, which is under
// test. Packed ones take at most one wire in a row.
type format func(linear) []tensor

func (l linear) tensor(name string, dtype safetensors.DType, shape ...int) tensor {
	return tensor{name: l.module + "." + name, dtype: dtype, shape: append([]int{}, shape...)}
}

func asBF16(l linear) []tensor {
	weight := l.tensor("weight", safetensors.BF16, l.rows, l.cols)
	for _, w := range l.wires {
		weight.set(w.row, w.col, bf16(w.weight())...)
	}
	return []tensor{weight}
}

func asCompressedInt4(l linear) []tensor {
	shape := l.tensor("weight_shape", safetensors.I32, 2)
	shape.fill = slices.Concat(word(uint32(l.rows)), word(uint32(l.cols)))
	return append(l.int4(), shape)
}

// asLibraryInt4 has the I64 shape that compressed-tensors itself writes. Moonshot's is I32.
func asLibraryInt4(l linear) []tensor {
	shape := l.tensor("weight_shape", safetensors.I64, 2)
	shape.fill = slices.Concat(word(uint32(l.rows)), word(0), word(uint32(l.cols)), word(0))
	return append(l.int4(), shape)
}

func (l linear) int4() []tensor {
	const group, zeroPoint = 32, 8
	codes := l.tensor("weight_packed", safetensors.I32, l.rows, l.cols/8)
	scales := l.tensor("weight_scale", safetensors.BF16, l.rows, l.cols/group)
	if len(l.wires) > 0 { // a hole's codes mean −8, so elsewhere the scales must stay 0
		codes.fill, scales.fill = []byte{nibbles(0, zeroPoint, zeroPoint)}, bf16(1)
	}
	for _, w := range l.wires {
		codes.set(w.row, w.col/2, nibbles(w.col, byte(w.code+zeroPoint), zeroPoint))
		scales.set(w.row, w.col/group, bf16(w.scale)...)
	}
	return []tensor{codes, scales}
}

func asQuarkFP8(l linear) []tensor {
	codes := l.tensor("weight", safetensors.F8E4M3, l.rows, l.cols)
	scales := l.tensor("weight_scale", safetensors.F32, l.rows)
	scales.fill = f32(1)
	for _, w := range l.wires {
		codes.set(w.row, w.col, e4m3(w.code))
		scales.set(w.row, 0, f32(w.scale)...)
	}
	return []tensor{codes, scales}
}

func asQuarkMXFP4(l linear) []tensor { return l.fp4(32, safetensors.U8, e8m0) }

func asCompressedMXFP4(l linear) []tensor {
	tensors := asQuarkMXFP4(l)
	tensors[0].name += "_packed"
	return tensors
}

func asModelOptNVFP4(l linear) []tensor {
	globalScale := 1.0 / 64
	if len(l.wires) > 0 { // so gate and up differ in it, as they may in published files
		globalScale = l.wires[0].scale / 8
	}
	global, input := l.tensor("weight_scale_2", safetensors.F32), l.tensor("input_scale", safetensors.F32)
	global.fill, input.fill = f32(globalScale), f32(0.01)
	return append(l.fp4(16, safetensors.F8E4M3, func(scale float64) byte { return e4m3(scale / globalScale) }), global, input)
}

func (l linear) fp4(group int, scaleType safetensors.DType, encodeScale func(float64) byte) []tensor {
	codes := l.tensor("weight", safetensors.U8, l.rows, l.cols/2)
	scales := l.tensor("weight_scale", scaleType, l.rows, l.cols/group)
	if !l.idle {
		scales.fill = []byte{encodeScale(1)}
	}
	for _, w := range l.wires {
		codes.set(w.row, w.col/2, nibbles(w.col, e2m1(w.code), 0))
		scales.set(w.row, w.col/group, encodeScale(w.scale))
	}
	return []tensor{codes, scales}
}

// nibbles returns the byte that holds a column's code. Even columns are low.
func nibbles(col int, code, neighbour byte) byte {
	if col%2 == 0 {
		return neighbour<<4 | code
	}
	return code<<4 | neighbour
}

// These encoders take only values that their types hold exactly, as normal numbers.

func word(bits uint32) []byte { return binary.LittleEndian.AppendUint32(nil, bits) }
func f32(v float64) []byte    { return word(math.Float32bits(float32(v))) }
func bf16(v float64) []byte   { return f32(v)[2:] }
func e8m0(v float64) byte     { return byte(127 + math.Ilogb(v)) }

func encode(dtype safetensors.DType, v float64) []byte {
	if dtype == safetensors.BF16 {
		return bf16(v)
	}
	return f32(v)
}

func e4m3(v float64) byte {
	mantissa := byte(math.Float64bits(v) >> 49 & 7)
	return signBit(v)<<7 | byte(7+math.Ilogb(v))<<3 | mantissa
}

func e2m1(v float64) byte {
	return signBit(v)<<3 | byte(slices.Index([]float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}, math.Abs(v)))
}

func signBit(v float64) byte { return byte(math.Float64bits(v) >> 63) }
