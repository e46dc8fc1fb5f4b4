package main

import "math"

const signBit = 1 << 31

const expSpares = 4

// exp replaces x by its exponential. It writes x as n·ln 2 + r
// and sums the series of exp(r) to a relative error under 2e-7. NaN stays NaN.
// Results under 1e-26 become 0, since subnormal products are slow, and those over
// 2.4e38 become infinite.
func (m machine) exp(x vreg, spare []vreg) {
	const floor, ceiling, degree = -60, 89, 7
	const ln2High = 0.693359375 // few enough bits that n times it is exact
	tiny, n, asFloat := spare[0], spare[1], spare[2]
	m.compare(less, tiny, x, m.float(floor))
	m.do(clearBits, x, tiny, x)
	m.do(smallerFloats, x, m.heldFloat(ceiling), x)
	m.do(multiplyFloats, n, x, m.float(math.Log2E))
	m.do(toIntegers, n, n)
	m.do(toFloats, asFloat, n)
	m.do(multiplySubtract, x, asFloat, m.float(ln2High))
	m.do(multiplySubtract, x, asFloat, m.float(math.Ln2-ln2High))
	series := m.polynomial(x, degree, spare[2:], func(power int) float32 { return float32(1 / math.Gamma(float64(power+1))) })
	m.do(shiftLeft(23), n, n)
	m.do(addWords, n, n, m.float(1))
	m.do(multiplyFloats, x, series, n)
	m.do(clearBits, x, tiny, x)
}

// polynomial goes by Horner's rule, and returns which of two spare registers has the result.
func (m machine) polynomial(x vreg, degree int, spare []vreg, coefficient func(power int) float32) vreg {
	result, next := spare[0], spare[1]
	m.move(result, m.float(coefficient(degree)))
	for power := degree - 1; power >= 0; power-- {
		if term := m.float(coefficient(power)); m.onArm() {
			m.move(next, term)
			m.do(multiplyAdd, next, result, x)
			result, next = next, result
		} else {
			m.do(instruction{x86: "VFMADD213PS"}, result, x, term)
		}
	}
	return result
}

// gate multiplies up by the sigmoid of gate, or by its SiLU.
func gate(m machine, silu bool) {
	gates, ups, input, spare := m.floats("gate"), m.floats("up"), m.vector(), m.bank(expSpares)
	numerator := input
	if !silu {
		numerator = m.heldFloat(1)
	}
	m.fill(func(m machine, v vreg, _ string) {
		m.load(input, gates)
		m.do(bitwiseXor, v, input, m.word(signBit))
		m.exp(v, spare)
		m.do(addFloats, v, v, m.float(1))
		m.do(divideFloats, v, numerator, v)
		m.do(multiplyFloats, v, v, ups)
	})
}

func exponentiate(m machine) {
	x, v, largest, sum, factor, spare := m.floats("x"), m.vector(), m.vector(), m.vector(), m.splat("scale"), m.bank(expSpares)
	m.move(largest, m.float(float32(math.Inf(-1))))
	m.reduce("x", largerFloats, largest, v, func(m machine) { m.do(largerFloats, largest, largest, x) })
	m.spread(largest)
	m.zero(sum)
	x = m.floats("x")
	m.reduce("x", addFloats, sum, v, func(m machine) {
		m.load(v, x)
		m.do(subtractFloats, v, v, largest)
		m.do(multiplyFloats, v, v, factor)
		m.exp(v, spare)
		m.store(x, v)
		m.do(addFloats, sum, sum, v)
	})
	m.storeFirst(4, m.arguments["ret"], sum)
}
