package main

import "math"

const smallestMagnitude = 1e-30

// evensFirst is the shuffle that puts the even columns of each eight before the odd ones.
var evensFirst = [4]uint32{0x06040200, 0x07050301, 0x0e0c0a08, 0x0f0d0b09}

// roundGroups has round replace each group's values by their codes, and store the group's other fields.
func roundGroups(m machine, round func(m machine, values []vreg, dst string)) {
	dst, src, step := m.loaded(m.arguments["dst_base"]), m.loaded(m.arguments["src_base"]), m.loaded(m.arguments["step"])
	m.op(m.either("IMULQ", "MUL"), m.loaded(imm(groupBytes)), step)
	values := m.bank(columnGroup / m.lanes)
	var order vreg // of the words of codes, which packing leaves in their blocks of 16 bytes
	if blocks := m.lanes / 4; blocks > 1 {
		words := make([]uint32, m.lanes)
		for i := range quads {
			words[i] = uint32(i%blocks*4 + i/blocks)
		}
		order = m.held(m.file.table("groupOrder", words...))
	}
	m.loop("group", m.loaded(m.arguments["src_len"]), columnGroup, func() {
		m.loadBank(values, from(src))
		round(m, values, dst)
		for _, pack := range []instruction{packShorts, packSignedBytes} {
			packed := values[:(len(values)+1)/2]
			for i, v := range packed {
				m.do(pack, v, values[2*i], values[min(2*i+1, len(values)-1)])
			}
			values = packed
		}
		if !m.onArm() {
			m.do(instruction{x86: "VPERMD"}, values[0], order, values[0])
		}
		for i, v := range values {
			m := m.atMost(quads)
			m.do(lookUp, v, v, m.pattern(evensFirst))
			m.store(at(i*m.vectorBytes(), dst), v)
		}
		m.advance(imm(4*columnGroup), src)
		m.advance(step, dst)
	})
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

// roundInt8 emits quant.RoundInt8.
func roundInt8(m machine, values []vreg, dst string) {
	four, inverse, spare, halves := m.atMost(4), m.vector(), m.vector(), m.bank(2)
	magnitude := m.largestKey(values, math.Float32bits(smallestMagnitude), func(dst, value vreg) { m.do(bitwiseAnd, dst, value, m.word(signBit-1)) })
	four.do(divideFloats, inverse, four.heldFloat(127), magnitude)
	four.do(divideFloats, magnitude, magnitude, four.heldFloat(127))
	m.storeFirst(4, at(groupScale, dst), magnitude)
	m.spread(inverse)
	var sums [2]vreg
	for i, v := range values {
		m.do(multiplyFloats, v, v, inverse)
		m.do(toIntegers, v, v)
		if half := 2 * i / len(values); 2*i%len(values) == 0 {
			sums[half] = v
		} else {
			m.do(addWords, halves[half], sums[half], v)
			sums[half] = halves[half]
		}
	}
	offsets := inverse // whose even lanes are of the first half
	m.do(interleave(4)[0], offsets, sums[0], sums[1])
	m.do(interleave(4)[1], spare, sums[0], sums[1])
	m.do(addWords, offsets, offsets, spare)
	m.fold(addWords, offsets, spare, 2)
	four.broadcast(spare, m.arguments["bias"])
	four.do(subtractWords, spare, four.constant(same(0)), spare)
	four.do(multiplyWords, offsets, offsets, spare)
	m.storeFirst(8, at(groupHalfOffsets, dst), offsets)
	four.do(swapNeighbours, spare, offsets)
	four.do(addWords, offsets, offsets, spare)
	m.storeFirst(4, at(groupOffset, dst), offsets)
}

// roundInt4 emits quant.RoundInt4, which sums its products in eight lanes.
func roundInt4(m machine, values []vreg, dst string) {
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
