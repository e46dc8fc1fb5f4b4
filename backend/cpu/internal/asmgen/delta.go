package main

import "fmt"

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

// correct emits that kernel or, with sums, correctAndSum. That takes half a group at a time if registers are short.
func correct(m machine, sums int) {
	const rowBytes = 4 * columnGroup
	width := columnGroup
	if (2+sums)*width/m.lanes+2+sums >= m.registers {
		width /= 2
	}
	dst, src, decays, keys, rows, spare := m.register(), m.register(), m.register(), m.register(), m.register(), m.register()
	correction, row, decay, key := m.bank(width/m.lanes), m.bank(width/m.lanes), m.vector(), m.vector()
	totals, factor, factors := m.grid(sums, width/m.lanes), m.bank(sums), make([]string, sums)
	for i := range factors {
		factors[i] = m.register()
	}
	for col := 0; col < columnGroup; col += width {
		point := func(register, name string, offset int) string {
			if m.copy(register, m.arguments[name+"_base"]); offset > 0 {
				m.advance(imm(4*offset), register)
			}
			return register
		}
		point(dst, "dst", col)
		point(src, "src", col)
		point(decays, "decay", 0)
		point(keys, "key", 0)
		m.loadBank(correction, from(point(spare, "correction", col)))
		for i, bank := range totals {
			point(factors[i], []string{"first", "second"}[i], 0)
			for _, v := range bank {
				m.zero(v)
			}
		}
		m.copy(rows, m.arguments["decay_len"])
		m.loop(fmt.Sprint("row", col), rows, 1, func() {
			m.factor(decay, at(0, decays))
			m.factor(key, at(0, keys))
			for offset := 0; offset < 4*width; offset += cacheLine {
				m.prefetch(at(32*rowBytes+offset, src))
			}
			m.loadBank(row, from(src))
			for i, v := range row {
				m.do(timesFactor, v, v, decay)
				m.do(addTimesFactor, v, correction[i], key)
			}
			m.storeBank(from(dst), row)
			for i, bank := range totals {
				m.factor(factor[i], at(0, factors[i]))
				for j, total := range bank {
					m.do(addTimesFactor, total, row[j], factor[i])
				}
			}
			m.advance(imm(rowBytes), src, dst)
			m.advance("$4", append(factors, decays, keys)...)
		})
		for i, bank := range totals {
			m.storeBank(from(point(spare, "sums", i*columnGroup+col)), bank)
		}
	}
}
