package main

import (
	"fmt"
	"math"
	"slices"
)

// A decoder turns a block of a band's codes into eight vectors of floats.
type decoder struct {
	name string
	bits int
	// Vector v has its lane's column of the block, times 2 to the power.
	column func(v, lane int) int
	power  func(v int) int
	// unsigned leaves the zero point of 8 in the values.
	unsigned bool
	start    func(b band)
	// decode sets each row's value register to vector v. It may use the temporary.
	decode func(b band, v int)
}

// laneScales is the constant that holds the field of that name, for 4-bit codes.
const laneScales = 0

var int4Values = []float32{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}

var e2m1Values = []float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}

func decoders(set isa) []decoder {
	if set == avx2 {
		return []decoder{maskedInt4(), shuffledFP4(), halvedFP8(set)}
	}
	return []decoder{permuted("Int4", int4Values), permuted("FP4", e2m1Values), halvedFP8(set)}
}

// nibbles has each lane decode its own eight codes.
func nibbles(name string, start func(b band)) decoder {
	return decoder{
		name: name, bits: 4,
		column: func(v, lane int) int { return lane*blockVectors + v },
		power:  func(int) int { return 0 },
		start: func(b band) {
			b.op("VMOVUPS", field("packedCall_laneScales"), b.constant(laneScales))
			b.op("MOVQ", field("packedCall_scalesAhead"), spareRegister)
			start(b)
		},
	}
}

// maskedInt4 converts each nibble where it lies, in two operations.
func maskedInt4() decoder {
	const top = blockVectors - 1 // would be taken for a sign
	mask := func(b band, v int) string { return b.splat(fmt.Sprint("nibble", v), 0xf<<(4*v)) }
	d := nibbles("Int4", func(b band) {
		b.op("VMOVUPS", mask(b, 0), b.constant(1))
		b.op("VMOVUPS", mask(b, 1), b.constant(2))
	})
	d.unsigned, d.power = true, func(v int) int { return 4 * (v % top) }
	d.decode = func(b band, v int) {
		register := b.constant(1 + v)
		if v >= 2 && v != top {
			register = b.temporary()
			b.op("VMOVUPS", mask(b, v), register)
		}
		b.each(func(w int) {
			if v == 0 {
				b.op("VMOVUPS", b.source(w, 0), b.codes(w))
			}
			if v == top {
				b.op("VPSRLD", imm(4*top), b.codes(w), b.value(w))
			} else {
				b.op("VPAND", register, b.codes(w), b.value(w))
			}
			b.op("VCVTDQ2PS", b.value(w), b.value(w))
		})
	}
	return d
}

// shuffledFP4 looks up twice each value as a signed byte, the low nibbles first,
// and converts that byte at the top of its lane.
func shuffledFP4() decoder {
	d := nibbles("FP4", func(b band) {
		var words [4]uint32
		for code, value := range e2m1Values {
			words[code/4] |= uint32(uint8(int8(2*value))) << (code % 4 * 8)
		}
		b.op("VBROADCASTI128", b.table("e2m1Doubled", words[:]...), b.constant(1))
		b.op("VMOVUPS", b.splat("lowNibbles", 0x0f0f0f0f), b.constant(2))
	})
	d.column = func(v, lane int) int { return lane*blockVectors + v%4*2 + v/4 }
	d.power = func(int) int { return 25 }
	d.decode = func(b band, v int) {
		mnemonic, operand := "VPSHUFB", b.temporary()
		switch place := uint32(v % 4); place {
		case 0:
			mnemonic, operand = "VPSLLD", "$24"
		case 3:
			mnemonic = "VPAND"
			b.op("VMOVUPS", b.splat("topByte", 0xff000000), operand)
		default:
			order := []uint32{place<<24 | 0x808080, (4+place)<<24 | 0x808080, (8+place)<<24 | 0x808080, (12+place)<<24 | 0x808080}
			b.op("VMOVUPS", b.table(fmt.Sprint("raiseByte", place), slices.Repeat(order, 2)...), operand)
		}
		b.each(func(w int) {
			switch v {
			case 0:
				b.op("VPAND", b.source(w, 0), b.constant(2), b.codes(w))
			case 4:
				b.op("VMOVUPS", b.source(w, 0), b.codes(w))
				b.op("VPSRLW", "$4", b.codes(w), b.codes(w))
				b.op("VPAND", b.constant(2), b.codes(w), b.codes(w))
			}
			if v%4 == 0 {
				b.op("VPSHUFB", b.codes(w), b.constant(1), b.codes(w))
			}
			b.op(mnemonic, operand, b.codes(w), b.value(w))
			b.op("VCVTDQ2PS", b.value(w), b.value(w))
		})
	}
	return d
}

// permuted looks codes up in a register of 16 floats, which ignores a lane's other bits.
func permuted(name string, values []float32) decoder {
	d := nibbles(name, func(b band) {
		var words []uint32
		for _, value := range values {
			words = append(words, math.Float32bits(value))
		}
		b.op("VMOVUPS", b.table("values"+name, words...), b.constant(1))
	})
	d.decode = func(b band, v int) {
		b.each(func(w int) {
			if v == 0 {
				b.op("VMOVUPS", b.source(w, 0), b.codes(w))
			} else {
				b.op("VPSRLD", "$4", b.codes(w), b.codes(w))
			}
			b.op("VPERMPS", b.constant(1), b.codes(w), b.value(w))
		})
	}
	return d
}

// halvedFP8 goes through F16 as widenFP8 does, even bytes first, but takes NaN for a
// number. Converting from memory takes half the time of converting from a register.
func halvedFP8(set isa) decoder {
	const keptBits, lowByteUp = 0, 1 // constants
	return decoder{
		name: "FP8", bits: 8,
		column: func(v, lane int) int { return (v/4*4+v%2*2)*set.lanes + 2*lane + v/2%2 },
		power:  func(int) int { return -8 },
		start: func(b band) {
			b.op("MOVQ", field("packedCall_halves"), spareRegister)
			b.op("VPBROADCASTD", b.splat("fp8Bits", 0xbf80bf80), b.constant(keptBits))
			b.op("VPBROADCASTD", b.splat("lastCodeBit", 0x00800080), b.constant(lowByteUp))
		},
		decode: func(b band, v int) {
			halves := func(w, v int) string { return at(((b.first+w)*blockVectors+v)*b.vectorBytes()/2, spareRegister) }
			for first := 0; v == 0 && first < blockVectors; first += 4 {
				b.each(func(w int) {
					odd, even := b.codes(w), b.value(w)
					b.op("VMOVUPS", b.source(w, first/4*b.vectorBytes()), odd)
					b.op("VPMADDUBSW", odd, b.constant(lowByteUp), even)
					b.op("VPSRAW", "$1", odd, odd)
					for i, words := range []string{even, odd} {
						b.op(b.logical("VPAND"), b.constant(keptBits), words, words)
						b.op("VMOVUPS", words, halves(w, first+2*i))
					}
				})
			}
			b.each(func(w int) { b.op("VCVTPH2PS", halves(w, v), b.value(w)) })
		},
	}
}
