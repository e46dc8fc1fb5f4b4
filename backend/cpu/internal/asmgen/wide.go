package main

import (
	"fmt"
	"math"
)

// wide emits the kernels of wide attention, and returns the statement that puts them in a kernelSet.
func wide(f *file, t target) string {
	return fmt.Sprintf("k.wide = &wideKernels{score: %s, mix: %s, weigh: %s}\n",
		f.callKernel(t, "scoreWide"+t.suffix, "wideCall", func(m machine) { dotWide(m, false) }),
		f.callKernel(t, "mixWide"+t.suffix, "wideCall", func(m machine) { dotWide(m, true) }),
		f.callKernel(t, "weighWide"+t.suffix, "weighCall", weighWide))
}

// dotPair adds the products of each lane's pair of BF16 with that of a [machine.factor].
func (m machine) dotPair(total, pairs, factor vreg) {
	if m.onArm() {
		m.routine.do(bfdot, total, pairs, factor)
	} else {
		m.extended(vdpbf16ps, total, pairs, factor)
	}
}

// dotWide emits a kernel of a wideCall.
func dotWide(m machine, resume bool) {
	rows, rowBytes := m.stripRows()/4, 4*m.stripRows()
	firstFactors, sums, left := m.loaded(field("wideCall_factors")), m.loaded(field("wideCall_sums")), m.loaded(field("wideCall_rows"))
	factors, strip, terms, ahead := m.register(), m.register(), m.register(), m.prefetcher("wideCall")
	totals, pairs, factor := m.grid(rows, m.stripVectors), m.bank(m.stripVectors), m.vector()
	m.loop("tile", left, rows, func() {
		if resume {
			m.copy(strip, field("wideCall_keep"))
			m.loadBank(pairs, from(strip))
		}
		for row, totals := range totals {
			for v, total := range totals {
				if resume {
					m.do(multiplyFloats, total, pairs[v], at(row*rowBytes+v*m.vectorBytes(), sums))
				} else {
					m.zero(total)
				}
			}
		}
		m.copy(factors, firstFactors)
		m.copy(strip, field("wideCall_strip"))
		m.copy(terms, field("wideCall_terms"))
		m.loop("term", terms, 1, func() {
			m.loadBank(pairs, from(strip))
			for row, totals := range totals {
				m.factor(factor, at(4*row, factors))
				for v, total := range totals {
					m.dotPair(total, pairs[v], factor)
				}
			}
			ahead.share(cacheLine, 0, 1)
			m.advance(imm(rowBytes), factors, strip)
		})
		for _, totals := range totals {
			m.storeBank(from(sums), totals)
			m.advance(imm(rowBytes), sums)
		}
		m.advance(imm(4*rows), firstFactors)
	})
	ahead.save()
}

// roughExp2 replaces x, which is not positive, by 2ˣ to a relative error under 3e-6, or by 2⁻¹⁰⁰ if that is more. NaN stays NaN.
func (m machine) roughExp2(x vreg, spare []vreg) {
	const floor, degree = -100, 5
	const lastBitIsOne = 0x1.8p23 // adding it rounds to a whole number, which the low bits then hold
	octaves := spare[0]
	m.do(largerFloats, x, m.heldFloat(floor), x)
	m.do(addFloats, octaves, x, m.heldFloat(lastBitIsOne))
	m.do(subtractFloats, spare[1], octaves, m.heldFloat(lastBitIsOne))
	m.do(subtractFloats, x, x, spare[1])
	series := m.polynomial(x, degree, spare[1:], func(power int) float32 {
		return float32(math.Pow(math.Ln2, float64(power)) / math.Gamma(float64(power+1)))
	})
	m.do(shiftLeft(23), octaves, octaves)
	m.do(addWords, x, series, octaves)
}

// weighWide emits the kernel of a weighCall. It takes the strip a vector at a time.
func weighWide(m machine) {
	const highHalf, halfStep = 0xffff0000, 0x8000
	rowBytes, offset, vectors := 4*m.stripRows(), m.loaded(imm(0)), m.loaded(imm(m.stripVectors))
	scores, weights, pairs, place := m.register(), m.register(), m.register(), m.register()
	exponent, total, largest, values, spare := m.vector(), m.vector(), m.bank(2), m.bank(2), m.bank(3)
	locate := func(register, name string) string {
		m.copy(register, field("weighCall_"+name))
		m.advance(offset, register)
		return at(0, register)
	}
	eachPair := func(label string, body func(i int, score string), after func()) {
		locate(scores, "scores")
		m.copy(pairs, field("weighCall_pairs"))
		m.loop(label, pairs, 1, func() {
			for i := range 2 {
				body(i, at(i*rowBytes, scores))
			}
			after()
			m.advance(imm(2*rowBytes), scores)
		})
	}
	weigh := func(v vreg) {
		m.do(subtractFloats, v, v, largest[0])
		m.do(multiplyFloats, v, v, exponent)
		m.roughExp2(v, spare)
	}
	m.broadcast(exponent, field("weighCall_exponent"))
	m.loop("vector", vectors, 1, func() {
		keep := values[0]
		for _, v := range []vreg{keep, largest[0], largest[1]} {
			m.load(v, locate(place, "largest"))
		}
		eachPair("largest", func(i int, score string) { m.do(largerFloats, largest[i], largest[i], score) }, func() {})
		m.do(largerFloats, largest[0], largest[0], largest[1])
		m.store(at(0, place), largest[0])
		weigh(keep)
		m.store(locate(place, "keep"), keep)
		m.do(multiplyFloats, total, keep, locate(place, "totals"))

		locate(weights, "weights")
		eachPair("weigh", func(i int, score string) {
			m.load(values[i], score)
			weigh(values[i])
			m.do(addFloats, total, total, values[i])
			m.do(addWords, values[i], values[i], m.constant(same(halfStep)))
		}, func() {
			m.do(shiftRight(16), values[0], values[0])
			m.do(bitwiseAnd, values[1], values[1], m.constant(same(highHalf)))
			m.do(bitwiseOr, values[0], values[0], values[1])
			m.store(at(0, weights), values[0])
			m.advance(imm(rowBytes), weights)
		})
		m.store(at(0, place), total)
		m.advance(imm(m.vectorBytes()), offset)
	})
}
