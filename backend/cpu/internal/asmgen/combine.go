package main

import "fmt"

// ringStreams mirrors that of package cpu.
const ringStreams = 4

// combine emits the kernel of a combineCall. It holds a group of columns in registers,
// or half of one if that is too many, while it runs through the terms.
func combine(m machine, format floatFormat, rows int) {
	m.useEveryRegister()
	width, value := columnGroup, m.memory
	if rows*width/m.lanes >= m.registers {
		width /= 2
	}
	if !m.onArm() {
		value = m.vector()
	}
	totals, factor := m.grid(rows, width/m.lanes), m.bank(rows)
	factors := m.strided(rows, m.product(m.register(), "combineCall_factorStride", 4))
	sums := m.strided(rows, m.product(m.register(), "combineCall_sumsStride", 4))
	matrix, stride, term, terms := m.loaded(field("combineCall_matrix")), m.loaded(field("combineCall_matrixStride")), m.register(), m.register()
	prefetch := m.prefetchRing(terms, width, format)
	sums.start(field("combineCall_sums"))

	m.loop("group", m.loaded(field("combineCall_cols")), width, func() {
		for r, row := range totals {
			m.loadBank(row, sums.row(r))
		}
		factors.start(field("combineCall_factors"))
		m.copy(term, matrix)
		m.copy(terms, field("combineCall_terms"))
		m.loop("term", terms, 1, func() {
			for r, v := range factor {
				if m.onArm() { // which advances as it loads
					m.op("FMOVS.P", factors.row(r)(4), m.name(v))
				} else {
					m.factor(v, factors.row(r)(0))
				}
			}
			for v := range width / m.lanes {
				m.widen(value, format, at(v*m.lanes*format.bytes, term))
				for r, row := range totals {
					m.do(addTimesFactor, row[v], value, factor[r])
				}
			}
			prefetch()
			if m.advance(stride, term); !m.onArm() {
				factors.advance("$4")
			}
		})
		for r, row := range totals {
			m.storeBank(sums.row(r), row)
		}
		sums.advance(imm(4 * width))
		m.advance(imm(width*format.bytes), matrix)
	})
}

// prefetchRing returns the emitter of the prefetches for so many columns of a term.
func (m machine) prefetchRing(terms string, width int, format floatFormat) func() {
	const ring = "combineCall_ahead+prefetchRing_"
	stream, ahead, step := m.register(), m.register(), m.resident(field(ring+"step"))
	place := fmt.Sprintf("%s(%s*8)", field(ring+"streams"), stream)
	if m.onArm() {
		streams := m.register()
		m.op("ADD", "$("+ring+"streams)", callRegister, streams)
		place = fmt.Sprintf("(%s)(%s<<3)", streams, stream)
	}
	if width < columnGroup {
		m.op("LSR", "$1", step)
	}
	return func() {
		if m.onArm() {
			m.op("AND", imm(ringStreams-1), terms, stream)
		} else {
			m.op("MOVL", terms, stream)
			m.op("ANDL", imm(ringStreams-1), stream)
		}
		m.copy(ahead, place)
		for offset := 0; offset < width*format.bytes; offset += cacheLine {
			m.prefetch(at(offset, ahead))
		}
		m.advance(step, ahead)
		m.copy(place, ahead)
	}
}
