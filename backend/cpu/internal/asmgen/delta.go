package main

// decays takes softplus(z) as max(z, 0) + 2·atanh(e/(2 + e)), with e = exp(−|z|). That series gains a digit with each term.
func decays(m machine) {
	const terms, leastRatio = 8, 1e-10 // whose square is not subnormal
	x, bias, z, rate, spare := m.floats("x"), m.floats("bias"), m.vector(), m.splat("rate"), m.bank(expSpares)
	ratio, square := spare[0], spare[1]
	m.do(bitwiseXor, rate, rate, m.word(signBit))
	m.fill(func(m machine, v vreg, _ string) {
		m.load(z, x)
		m.do(addFloats, z, z, bias)
		m.do(bitwiseOr, v, z, m.word(signBit))
		m.exp(v, spare)
		m.do(addFloats, ratio, v, m.float(2))
		m.do(divideFloats, ratio, v, ratio)
		m.do(largerFloats, square, ratio, m.float(leastRatio))
		m.do(multiplyFloats, square, square, square)
		series := m.polynomial(square, terms-1, spare[2:], func(term int) float32 { return 2 / float32(2*term+1) })
		m.do(largerFloats, v, z, m.float(0))
		m.do(multiplyAdd, v, series, ratio)
		m.do(multiplyFloats, v, v, rate)
		m.exp(v, spare)
	})
}

func boundedDecays(m machine) {
	x, bias, rate, floor, spare := m.floats("x"), m.floats("bias"), m.splat("rate"), m.splat("floor"), m.bank(expSpares)
	m.do(bitwiseXor, rate, rate, m.word(signBit))
	m.fill(func(m machine, v vreg, _ string) {
		m.load(v, x)
		m.do(addFloats, v, v, bias)
		m.do(multiplyFloats, v, v, rate)
		m.exp(v, spare)
		m.do(addFloats, v, v, m.float(1))
		m.do(divideFloats, v, floor, v)
		m.exp(v, spare)
	})
}

func correct(m machine) {
	const rowBytes = 4 * columnGroup
	base := func(name string) string { return m.loaded(m.arguments[name+"_base"]) }
	dst, src, factors, keys := base("dst"), base("src"), base("decay"), base("key")
	correction, row, decay, key := m.bank(columnGroup/m.lanes), m.bank(columnGroup/m.lanes), m.vector(), m.vector()
	m.loadBank(correction, from(base("correction")))
	m.loop("row", m.loaded(m.arguments["decay_len"]), 1, func() {
		m.factor(decay, at(0, factors))
		m.factor(key, at(0, keys))
		for offset := 0; offset < rowBytes; offset += cacheLine {
			m.prefetch(at(32*rowBytes+offset, src))
		}
		m.loadBank(row, from(src))
		for i, v := range row {
			m.do(timesFactor, v, v, decay)
			m.do(addTimesFactor, v, correction[i], key)
		}
		m.storeBank(from(dst), row)
		m.advance(imm(rowBytes), src, dst)
		m.advance("$4", factors, keys)
	})
}
