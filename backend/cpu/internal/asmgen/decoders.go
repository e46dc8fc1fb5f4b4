package main

import "math"

// A decoder turns a block of a band's codes into eight vectors of floats. Each is written for one instruction set's strengths.
type decoder struct {
	format string
	bits   int
	// Vector v has its lane's column of the block, times 2 to the power.
	column func(v, lane int) int
	power  func(v int) int
	// unsigned leaves the zero point of 8 in the values.
	unsigned bool
	// decode sets each row's value register to vector v. It may use the temporary.
	decode func(b band, v int)
}

var int4Values = []float32{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}

var e2m1Values = []float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}

// These are x86's. Unlike bitwiseAnd, maskIntegers runs among the integer units.
var permute, maskIntegers = instruction{x86: "VPERMPS"}, instruction{x86: "VPAND"}

func decoders(set isa) []decoder {
	switch set {
	case avx2:
		return []decoder{maskedInt4(), shuffledFP4(), halvedFP8(set)}
	case avx512:
		return []decoder{permuted("Int4", int4Values), permuted("FP4", e2m1Values), halvedFP8(set)}
	}
	return []decoder{bytewise("Int4", int4Values), bytewise("FP4", e2m1Values), extendedFP8(set)}
}

// With these, each lane decodes its own eight codes.
func inOrder(v, lane int) int         { return lane*blockVectors + v }
func lowNibblesFirst(v, lane int) int { return lane*blockVectors + v%4*2 + v/4 }

func always(power int) func(int) int { return func(int) int { return power } }

// byteTable returns a register with a byte for each of 16 values.
func (b band) byteTable(values []float32, byteOf func(float32) uint8) vreg {
	var words [4]uint32
	for code, value := range values {
		words[code/4] |= uint32(byteOf(value)) << (code % 4 * 8)
	}
	return b.constant(words)
}

// maskedInt4 converts each nibble where it lies, in two operations.
func maskedInt4() decoder {
	const top = blockVectors - 1 // would be taken for a sign
	return decoder{format: "Int4", bits: 4, column: inOrder, power: func(v int) int { return 4 * (v % top) }, unsigned: true, decode: func(b band, v int) {
		mask := b.temporary
		if v < 2 {
			mask = b.constant(same(0xf << (4 * v)))
		} else if v != top {
			b.move(mask, b.word(0xf<<(4*v)))
		}
		b.eachRow(func(w int, codes, value vreg) {
			if v == 0 {
				b.load(codes, b.source(w, 0))
			}
			if v == top {
				b.do(shiftRight(4*top), value, codes)
			} else {
				b.do(maskIntegers, value, codes, mask)
			}
			b.do(toFloats, value, value)
		})
	}}
}

// shuffledFP4 looks up twice each value as a signed byte, and converts that byte at the top of its lane.
func shuffledFP4() decoder {
	return decoder{format: "FP4", bits: 4, column: lowNibblesFirst, power: always(25), decode: func(b band, v int) {
		doubled, lowNibbles := b.byteTable(e2m1Values, func(value float32) uint8 { return uint8(int8(2 * value)) }), b.constant(same(0x0f0f0f0f))
		raise, by := lookUp, []operand{b.temporary}
		switch place := uint32(v % 4); place {
		case 0:
			raise, by = shiftLeft(24), nil
		case 3:
			raise = maskIntegers
			b.move(b.temporary, b.word(0xff000000))
		default:
			b.move(b.temporary, b.pattern([4]uint32{place<<24 | 0x808080, (4+place)<<24 | 0x808080, (8+place)<<24 | 0x808080, (12+place)<<24 | 0x808080}))
		}
		b.eachRow(func(w int, codes, value vreg) {
			switch v {
			case 0:
				b.do(maskIntegers, codes, lowNibbles, b.source(w, 0))
			case 4:
				b.load(codes, b.source(w, 0))
				b.do(instruction{x86: "VPSRLW", immediate: "$4"}, codes, codes)
				b.do(maskIntegers, codes, codes, lowNibbles)
			}
			if v%4 == 0 {
				b.do(lookUp, codes, doubled, codes)
			}
			b.do(raise, value, append([]operand{codes}, by...)...)
			b.do(toFloats, value, value)
		})
	}}
}

// permuted looks codes up in a register of 16 floats, which ignores a lane's other bits.
func permuted(format string, values []float32) decoder {
	var words []uint32
	for _, value := range values {
		words = append(words, math.Float32bits(value))
	}
	return decoder{format: format, bits: 4, column: inOrder, power: always(0), decode: func(b band, v int) {
		table := b.preloaded("VMOVUPS", b.file.table("values"+format, words...))
		b.eachRow(func(w int, codes, value vreg) {
			if v == 0 {
				b.load(codes, b.source(w, 0))
			} else {
				b.do(shiftRight(4), codes, codes)
			}
			b.do(permute, value, codes, table)
		})
	}}
}

// bytewise looks up both bytes of 16 values as BF16, which is exact, and then picks
// one value for each lane. That avoids NEON's conversions, which have few pipes.
func bytewise(format string, values []float32) decoder {
	return decoder{format: format, bits: 4, column: lowNibblesFirst, power: always(0), decode: func(b band, v int) {
		var order [4]uint32
		for lane := range order {
			place := uint32(4*lane + v%4)
			order[lane] = (16+place)<<24 | place<<16 | 0xffff // which picks zeros
		}
		b.eachRow(func(w int, codes, value vreg) {
			if v%4 == 0 {
				if b.load(value, b.source(w, 0)); v == 0 {
					b.do(bitwiseAnd, value, value, b.word(0x0f0f0f0f))
				} else {
					b.routine.do(ushrBytes4, value, value)
				}
				for i, bytes := range b.codes[w] {
					b.do(lookUp, bytes, b.byteTable(values, func(f float32) uint8 { return uint8(math.Float32bits(f) >> (16 + 8*i)) }), value)
				}
			}
			b.routine.do(tblPair, value, codes, b.constant(order))
		})
	}}
}

// fp8Bits clears the exponent's top bit after [machine.loadFP8], and so takes NaN for a number.
const fp8Bits = 0xbf80bf80

func extendedFP8(set isa) decoder {
	return decoder{format: "FP8", bits: 8, column: func(v, lane int) int { return v*set.lanes + lane }, power: always(-8), decode: func(b band, v int) {
		b.eachRow(func(w int, halves, value vreg) {
			if v%2 == 0 {
				b.loadFP8(halves, b.source(w, v*b.lanes))
				b.do(bitwiseAnd, halves, halves, b.word(fp8Bits))
			}
			b.widenHalf(v%2, value, f16, halves)
		})
	}}
}

// halvedFP8 is extendedFP8 for x86, even bytes first. Converting from memory takes half the time of converting from a register.
func halvedFP8(set isa) decoder {
	column, mask := func(v, lane int) int { return (v/4*4+v%2*2)*set.lanes + 2*lane + v/2%2 }, maskIntegers
	if set == avx512 {
		mask.x86 += "D"
	}
	return decoder{format: "FP8", bits: 8, column: column, power: always(-8), decode: func(b band, v int) {
		halves := func(w, v int) string { return at(((b.first+w)*blockVectors+v)*b.vectorBytes()/2, b.spare) }
		for first := 0; v == 0 && first < blockVectors; first += 4 {
			b.eachRow(func(w int, odd, even vreg) {
				b.load(odd, b.source(w, first/4*b.vectorBytes()))
				b.do(instruction{x86: "VPMADDUBSW"}, even, b.constant(same(0x00800080)), odd)
				b.do(instruction{x86: "VPSRAW", immediate: "$1"}, odd, odd)
				for i, words := range []vreg{even, odd} {
					b.do(mask, words, words, b.constant(same(fp8Bits)))
					b.store(halves(w, first+2*i), words)
				}
			})
		}
		b.eachRow(func(w int, _, value vreg) { b.widen(value, f16, halves(w, v)) })
	}}
}
