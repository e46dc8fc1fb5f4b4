package main

import "math"

const smallestMagnitude = 1e-30

// evensFirst is the shuffle that puts the even columns of each eight before the odd ones.
var evensFirst = [4]uint32{0x06040200, 0x07050301, 0x0e0c0a08, 0x0f0d0b09}

// eachGroup loads each group of src into values, and gives body the register that points to its place in dst.
func (m machine) eachGroup(label string, values []vreg, body func(dst string)) {
	dst, src, step := m.loaded(m.arguments["dst_base"]), m.loaded(m.arguments["src_base"]), m.loaded(m.arguments["step"])
	m.op(m.either("IMULQ", "MUL"), m.loaded(imm(groupBytes)), step)
	m.loop(label, m.loaded(m.arguments["src_len"]), columnGroup, func() {
		m.loadBank(values, from(src))
		body(dst)
		m.advance(imm(4*columnGroup), src)
		m.advance(step, dst)
	})
}

// storeCodes packs a group's integers into bytes.
func (m machine) storeCodes(dst string, codes []vreg) {
	for _, pack := range []instruction{packShorts, packSignedBytes} {
		packed := codes[:(len(codes)+1)/2]
		for i, v := range packed {
			m.do(pack, v, codes[2*i], codes[min(2*i+1, len(codes)-1)])
		}
		codes = packed
	}
	if blocks := m.lanes / 4; blocks > 1 { // packing left each word of codes in its block of 16 bytes
		order := make([]uint32, m.lanes)
		for i := range quads {
			order[i] = uint32(i%blocks*4 + i/blocks)
		}
		m.do(instruction{x86: "VPERMD"}, codes[0], m.preloaded("VMOVUPS", m.file.table("groupOrder", order...)), codes[0])
	}
	m = m.atMost(quads)
	for i, v := range codes {
		m.do(lookUp, v, v, m.pattern(evensFirst))
		m.store(at(i*m.vectorBytes(), dst), v)
	}
}

// largestKey returns a register with the largest key of the values, or else least, in its
// first four lanes. Keys are compared as integers, so that NaN wins and reaches the scale.
func (m machine) largestKey(values []vreg, least uint32, key func(dst, value vreg)) vreg {
	result, candidate, before := m.vector(), m.vector(), m.word(least)
	for _, v := range values {
		key(candidate, v)
		m.do(largerUnsigned, result, candidate, before)
		before = result
	}
	m.fold(largerUnsigned, result, candidate, 1)
	return result
}

// roundInt8 emits quant.RoundInt8. It takes two passes, since one would be a chain of operations
// too long for the processor to overlap groups. Between them, a group's offset holds the inverse of its scale.
func roundInt8(m machine) {
	four, inverse, bias := m.atMost(4), m.vector(), m.splat("bias")
	m.zero(inverse)
	m.do(subtractWords, bias, inverse, bias)
	values := m.bank(columnGroup / m.lanes)
	m.eachGroup("scale", values, func(dst string) {
		magnitude := m.largestKey(values, math.Float32bits(smallestMagnitude), func(dst, value vreg) { m.do(bitwiseAnd, dst, value, m.word(signBit-1)) })
		four.do(divideFloats, inverse, four.heldFloat(127), magnitude)
		four.do(divideFloats, magnitude, magnitude, four.heldFloat(127))
		m.storeFirst(4, at(groupOffset, dst), inverse)
		m.storeFirst(4, at(groupScale, dst), magnitude)
	})
	m.eachGroup("codes", values, func(dst string) {
		m.factor(inverse, at(groupOffset, dst))
		for _, v := range values {
			m.do(timesFactor, v, v, inverse)
			m.do(toIntegers, v, v)
		}
		m.storeOffsets(dst, values, bias)
		m.storeCodes(dst, values)
	})
}

// storeOffsets stores the sums of each half of the codes, and of all, times a factor.
func (m machine) storeOffsets(dst string, codes []vreg, factor vreg) {
	four, offsets, low, spare := m.atMost(4), m.vector(), m.vector(), m.vector()
	sums := [2]vreg{codes[0], codes[len(codes)/2]}
	for half, sum := range [2]vreg{offsets, spare} {
		for _, v := range codes[half*len(codes)/2+1 : (half+1)*len(codes)/2] {
			m.do(addWords, sum, sums[half], v)
			sums[half] = sum
		}
	}
	m.do(interleave(4)[0], low, sums[0], sums[1])
	m.do(interleave(4)[1], spare, sums[0], sums[1])
	m.do(addWords, offsets, low, spare) // whose even lanes are of the first half
	m.fold(addWords, offsets, spare, 2)
	four.do(multiplyWords, offsets, offsets, factor)
	m.storeFirst(8, at(groupHalfOffsets, dst), offsets)
	four.do(swapNeighbours, spare, offsets)
	four.do(addWords, offsets, offsets, spare)
	m.storeFirst(4, at(groupOffset, dst), offsets)
}

// roundInt4 emits quant.RoundInt4.
func roundInt4(m machine) {
	values := m.bank(columnGroup / m.lanes)
	m.eachGroup("group", values, func(dst string) {
		m.fitNibbles(dst, values)
		m.storeCodes(dst, values)
	})
}

// fitNibbles replaces a group's values by their codes, and stores its scale. The definition sums products in eight lanes.
func (m machine) fitNibbles(dst string, values []vreg) {
	four, eight := m.atMost(4), m.atMost(8)
	code, spare, squares, products := m.vector(), m.vector(), m.vector(), m.bank(8/eight.lanes)
	rotateLeft := func(m machine, bits int, dst, src vreg) {
		m.do(shiftRight(32-bits), spare, src)
		m.do(shiftLeft(bits), dst, src)
		m.do(bitwiseOr, dst, dst, spare)
	}
	inverse := m.largestKey(values, math.Float32bits(smallestMagnitude)<<1, func(dst, value vreg) { rotateLeft(m, 1, dst, value) })
	rotateLeft(four, 31, inverse, inverse)
	four.do(divideFloats, inverse, four.heldFloat(-8), inverse)
	m.spread(inverse)
	for _, sum := range append(products, squares) {
		m.zero(sum)
	}
	for i, v := range values {
		m.do(multiplyFloats, code, v, inverse)
		m.do(smallerFloats, code, code, m.float(7))
		m.move(spare, v)
		m.do(toIntegers, v, code)
		m.do(toFloats, code, v)
		m.do(multiplyAdd, squares, code, code)
		m.do(multiplyFloats, spare, spare, code)
		sum := products[i%len(products)]
		if eight.do(addFloats, sum, sum, spare); m.lanes > 8 {
			eight.do(addFloats, sum, sum, m.upperHalf(spare, spare))
		}
	}
	total := products[0]
	for _, sum := range products[1:] {
		m.do(addFloats, total, total, sum)
	}
	eight.fold(addFloats, total, spare, 1)
	m.fold(addFloats, squares, spare, 1)
	four.do(largerFloats, squares, squares, four.float(1))
	four.do(divideFloats, total, total, squares)
	m.storeFirst(4, at(groupScale, dst), total)
}
