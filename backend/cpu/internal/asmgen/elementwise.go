package main

import (
	"fmt"
	"math"
)

// elementwise emits the kernels that go along rows, and returns the statement that puts them in a kernelSet.
func elementwise(f *file, t target) string {
	const widening, narrowing, gating = "(dst []float32, src []byte)", "(dst []byte, src []float32)", "(dst, gate, up []float32)"
	const rounding = "(dst []int8Group, src []float32, step int, bias int32)"
	const scaling = "(dst, src []float32, rows, dstBytes, srcBytes int, factor float32)"
	table := "k.setElementwise(vectorKernels{\n"
	for _, k := range []struct {
		name, signature string
		body            func(m machine)
	}{
		{"widenF16", widening, func(m machine) { widen(m, f16) }},
		{"widenBF16", widening, func(m machine) { widen(m, bf16) }},
		{"widenFP8", "(dst []float32, src []byte, factor float32)", widenFP8},
		{"widenE8M0", widening, widenE8M0},
		{"narrowF16", narrowing, narrowF16},
		{"narrowBF16", narrowing, narrowBF16},
		{"zeroOffsets", "(dst, scales []float32, zeros []byte, shift int32)", zeroOffsets},
		{"scaleRows", scaling, func(m machine) { scaleRows(m, false) }},
		{"addRows", scaling, func(m machine) { scaleRows(m, true) }},
		{"addProducts", "(dst, x, y []float32)", addProducts},
		{"scaleEach", "(dst, src, scales []float32, factor float32)", scaleEach},
		{"sumOfProducts", "(x, y []float32) float32", sumOfProducts},
		{"clamp", "(dst, src []float32, least, most, offset float32)", clamp},
		{"rotate", "(first, second, cos, sin []float32)", rotate},
		{"rotateAdjacent", "(x, turns []float32)", rotateAdjacent},
		{"swiGLU", gating, func(m machine) { gate(m, true) }},
		{"sigmoidGate", gating, func(m machine) { gate(m, false) }},
		{"exponentiate", "(x []float32, scale float32) float32", exponentiate},
		{"decays", "(dst, x, bias []float32, rate float32)", decays},
		{"boundedDecays", "(dst, x, bias []float32, rate, floor float32)", boundedDecays},
		{"correct", "(dst, src, decay, key, correction []float32)", func(m machine) { correct(m, 0) }},
		{"correctAndSum", "(dst, src, decay, key, correction, first, second, sums []float32)", func(m machine) { correct(m, 2) }},
		{"roundInt8", rounding, roundInt8},
		{"roundInt4", rounding, roundInt4},
	} {
		table += fmt.Sprintf("%s: %s,\n", k.name, f.sliceKernel(t, k.name, k.signature, k.body))
	}
	return table + "})\n"
}

// splat returns a register that is filled with a 32-bit argument.
func (m machine) splat(name string) vreg {
	v := m.vector()
	m.broadcast(v, m.arguments[name])
	return v
}

func widen(m machine, format floatFormat) {
	src := m.cursor("src", format.bytes)
	m.fill(func(m machine, v vreg, _ string) { m.widen(v, format, src) })
}

// loadFP8 sign-extends the codes for two vectors to 16 bits, and moves them up 7. That makes
// each its value over 256 as F16, but for the exponent's top bit.
func (m machine) loadFP8(v vreg, address string) {
	if m.op(m.either("VPMOVSXBW", "FMOVD"), address, m.name(v)); m.onArm() {
		m.routine.do(sshll7, v, v)
	} else {
		m.do(instruction{x86: "VPSLLW", immediate: "$7"}, v, v)
	}
}

// widenFP8 takes pairs of vectors. The exponent's top bit must be set for NaN only, whose bits are all ones and so carry into it.
func widenFP8(m machine) {
	dst, src := m.cursorRegister("dst", 4), m.cursorRegister("src", 1)
	factor, halves, carry, values := m.splat("factor"), m.vector(), m.vector(), m.bank(2)
	m.do(multiplyFloats, factor, factor, m.float(256))
	m.each("dst", 2, func(m machine) {
		if !m.onArm() { // whose turns are too short to pay for it
			m.prefetchTo(1, at(1024, src))
		}
		m.loadFP8(halves, at(0, src))
		m.do(addShorts, carry, halves, m.constant(same(0x00800080)))
		m.do(bitwiseAnd, carry, carry, m.constant(same(0x40004000)))
		m.do(bitwiseXor, halves, halves, carry)
		for half, v := range values {
			m.widenHalf(half, v, f16, halves)
			m.do(multiplyFloats, v, v, factor)
		}
		m.storeBank(from(dst), values)
	})
}

func widenE8M0(m machine) {
	src, isNaN := m.cursor("src", 1), m.vector()
	m.fill(func(m machine, v vreg, _ string) {
		if m.op(m.either("VPMOVZXBD", "FMOVS"), src, m.name(v)); m.onArm() {
			m.do(lookUp, v, v, m.constant([4]uint32{0xffffff00, 0xffffff01, 0xffffff02, 0xffffff03}))
		}
		m.do(shiftLeft(23), v, v)
		m.mendE8M0(v, isNaN)
	})
}

// mendE8M0 takes codes that were moved into exponents, which is wrong for the least and for the largest, NaN.
func (m machine) mendE8M0(v, spare vreg) {
	m.do(largerUnsigned, v, v, m.heldFloat(0x1p-127))
	m.compare(equal, spare, v, m.heldFloat(float32(math.Inf(1))))
	m.do(bitwiseOr, v, v, spare)
}

func narrowF16(m machine) {
	dst, src, v := m.cursor("dst", 2), m.floats("src"), m.vector()
	m.each("src", 1, func(m machine) {
		if m.load(v, src); m.onArm() {
			m.routine.do(fcvtn, v, v)
			m.storeFirst(8, dst, v)
		} else {
			m.op("VCVTPS2PH", "$0", m.name(v), dst)
		}
	})
}

// narrowBF16 rounds as integers, since the processors' conversions flush subnormal values.
func narrowBF16(m machine) {
	const quietNaN = 0x7fc0
	dst, src, v, odd, isNumber := m.cursor("dst", 2), m.floats("src"), m.vector(), m.vector(), m.vector()
	m.each("src", 1, func(m machine) {
		m.load(v, src)
		m.compare(equal, isNumber, v, v)
		m.do(shiftRight(16), odd, v)
		m.do(bitwiseAnd, odd, odd, m.word(1))
		m.do(addWords, v, v, m.word(0x7fff))
		m.do(addWords, v, v, odd)
		m.do(shiftRight(16), v, v)
		m.do(bitwiseAnd, v, v, isNumber)
		m.do(clearBits, isNumber, isNumber, m.word(quietNaN))
		m.do(bitwiseOr, v, v, isNumber)
		switch m.isa {
		case avx512:
			m.op("VPMOVDW", m.name(v), dst)
		case avx2:
			m.atMost(4).do(instruction{x86: "VPACKUSDW"}, v, v, m.upperHalf(odd, v))
			m.atMost(4).store(dst, v)
		default:
			m.do(packShorts, v, v, v)
			m.storeFirst(8, dst, v)
		}
	})
}

func zeroOffsets(m machine) {
	const topNibble = 28
	scales, zeros, up := m.floats("scales"), m.cursor("zeros", 4), m.splat("shift")
	m.do(subtractWords, up, m.constant(same(topNibble)), up)
	m.fill(func(m machine, v vreg, _ string) {
		m.load(v, zeros)
		m.do(shiftLeftBy, v, v, up)
		m.do(shiftRight(topNibble), v, v)
		m.do(subtractWords, v, m.constant(same(8)), v)
		m.do(toFloats, v, v)
		m.do(multiplyFloats, v, v, scales)
	})
}

// scaleRows does not fuse its two steps, so that adding a product gives the same bits here and elsewhere.
func scaleRows(m machine, add bool) {
	factor, v, rows := m.splat("factor"), m.vector(), m.loaded(m.arguments["rows"])
	for _, name := range []string{"dst_base", "src_base", "dstBytes", "srcBytes"} {
		m.arguments[name] = m.loaded(m.arguments[name])
	}
	m.loop("row", rows, 1, func() {
		dst, src := m.floats("dst"), m.floats("src")
		m.each("dst", 1, func(m machine) {
			if m.do(multiplyFloats, v, factor, src); add {
				m.do(addFloats, v, v, dst)
			}
			m.store(dst, v)
		})
		m.advance(m.arguments["dstBytes"], m.arguments["dst_base"])
		m.advance(m.arguments["srcBytes"], m.arguments["src_base"])
	})
}

// clamp has the value last, since x86 gives that operand if either is NaN.
func clamp(m machine) {
	least, most, offset, src := m.splat("least"), m.splat("most"), m.splat("offset"), m.floats("src")
	m.fill(func(m machine, v vreg, _ string) {
		m.do(largerFloats, v, least, src)
		m.do(smallerFloats, v, most, v)
		m.do(addFloats, v, v, offset)
	})
}

func addProducts(m machine) {
	x, y, factor := m.floats("x"), m.floats("y"), m.vector()
	m.fill(func(m machine, v vreg, dst string) {
		m.load(v, dst)
		m.load(factor, x)
		m.do(multiplyAdd, v, factor, y)
	})
}

func scaleEach(m machine) {
	factor, src, scales := m.splat("factor"), m.floats("src"), m.floats("scales")
	m.fill(func(m machine, v vreg, _ string) {
		m.do(multiplyFloats, v, factor, src)
		m.do(multiplyFloats, v, v, scales)
	})
}

func sumOfProducts(m machine) {
	x, y, v, sum := m.floats("x"), m.floats("y"), m.vector(), m.vector()
	m.zero(sum)
	m.reduce("x", addFloats, sum, v, func(m machine) {
		m.load(v, x)
		m.do(multiplyAdd, sum, v, y)
	})
	m.storeFirst(4, m.arguments["ret"], sum)
}

// Neither rotation fuses, so that both give the bits of their portable twins.
func rotate(m machine) {
	parts, cos, sin := []string{m.floats("first"), m.floats("second")}, m.floats("cos"), m.floats("sin")
	values, crossed := m.bank(2), m.bank(2)
	m.each("first", 1, func(m machine) {
		for i, v := range values {
			m.load(v, parts[i])
			m.do(multiplyFloats, crossed[i], v, sin)
			m.do(multiplyFloats, v, v, cos)
		}
		for i, join := range []instruction{subtractFloats, addFloats} {
			m.do(join, values[i], values[i], crossed[1-i])
			m.store(parts[i], values[i])
		}
	})
}

func rotateAdjacent(m machine) {
	const word0, word1, word2, word3 = 0x03020100, 0x07060504, 0x0b0a0908, 0x0f0e0d0c
	x, turns, v, crossed, cos, sin := m.floats("x"), m.floats("turns"), m.vector(), m.vector(), m.vector(), m.vector()
	m.each("x", 1, func(m machine) {
		m.load(v, x)
		m.load(sin, turns)
		m.do(lookUp, cos, sin, m.pattern([4]uint32{word0, word0, word2, word2}))
		m.do(lookUp, sin, sin, m.pattern([4]uint32{word1, word1, word3, word3}))
		m.do(swapNeighbours, crossed, v)
		m.do(bitwiseXor, crossed, crossed, m.pattern([4]uint32{signBit, 0, signBit, 0}))
		m.do(multiplyFloats, v, v, cos)
		m.do(multiplyFloats, crossed, crossed, sin)
		m.do(addFloats, v, v, crossed)
		m.store(x, v)
	})
}
