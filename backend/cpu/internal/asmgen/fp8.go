package main

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/quant"
)

// fp8RunGroups mirrors package cpu: totals are scaled after every so many groups of columns.
const fp8RunGroups = 4

// fp8Table returns one byte of the BF16 form of 64 magnitudes of FP8, from first on.
func fp8Table(m machine, name string, first, shift int) string {
	codes, values, words := make([]byte, 64), make([]float32, 64), make([]uint32, 16)
	for i := range codes {
		codes[i] = byte(first + i)
	}
	if err := quant.Decode(values, codes, quant.FP8); err != nil {
		panic(err)
	}
	for i, value := range values {
		words[i/4] |= math.Float32bits(value) >> shift & 0xff << (i % 4 * 8)
	}
	return m.file.table(name, words...)
}

// dotFP8 emits the kernel of a stripCall that looks codes up as BF16, which holds each exactly. It needs AVX-512 VBMI.
// A word's four codes then fill two lanes, so each vector of the strip has two totals, which are joined when they are scaled.
func dotFP8(t stripTile) {
	const rowBytes, lowShift, highShift = 2 * columnGroup, 16, 24
	const orMasked = "$0xf8" // a | b & c
	m, rows, vectors := t.machine, len(t.totals), len(t.totals[0])
	seconds, decoded, spare := m.grid(rows, vectors), m.grid(vectors, 2), m.vector()
	lows, highs := m.held(fp8Table(m, "fp8Lows", 0, lowShift)), m.held(fp8Table(m, "fp8Highs", 0, highShift))
	scales, position, inRun := m.register(), m.loaded(field("stripCall_scalePosition")), m.register()
	codeBytes, lookUpWide := columnGroup*vectors*m.lanes, instruction{x86: "VPERMI2B"}
	group := func(word func(quad, v int) operand) {
		for quad := range quads {
			for v, pairs := range decoded {
				m.move(pairs[1], word(quad, v))
				m.move(pairs[0], pairs[1])
				m.move(spare, pairs[1])
				m.do(lookUpWide, pairs[0], lows, fp8Table(m, "fp8UpperLows", 64, lowShift))
				m.do(lookUpWide, spare, highs, fp8Table(m, "fp8UpperHighs", 64, highShift))
				m.do(instruction{x86: "VPTERNLOGD", immediate: orMasked}, spare, pairs[1], m.word(0x80808080))
				m.do(interleave(1)[1], pairs[1], pairs[0], spare)
				m.do(interleave(1)[0], pairs[0], pairs[0], spare)
			}
			for row, totals := range t.totals {
				m.op("VBROADCASTSD", at(row*rowBytes+8*quad, t.x), m.name(spare))
				for v, pairs := range decoded {
					m.extended(vdpbf16ps, totals[v], pairs[0], spare)
					m.extended(vdpbf16ps, seconds[row][v], pairs[1], spare)
				}
			}
			t.ahead.share(codeBytes+cacheLine*(vectors/m.stripVectors), quad, quads) // a strip's scales too
		}
		m.advance(imm(rows*rowBytes), t.x)
		m.advance(field("stripCall_scaleStep"), position)
		m.countDown(t.groups, 1, "EQ", "scale")
	}

	m.label("run")
	t.locateScales(scales, position)
	for row, totals := range t.totals {
		for v, total := range totals {
			m.zero(total)
			m.zero(seconds[row][v])
		}
	}
	m.copy(inRun, imm(fp8RunGroups))
	if t.square == nil {
		m.loop("group", inRun, 1, func() {
			group(func(quad, v int) operand { return at((quad*vectors+v)*m.vectorBytes(), t.weights) })
			m.advance(imm(codeBytes), t.weights)
		})
	} else {
		m.loop("square", inRun, m.lanes/quads, func() {
			t.nextSquare()
			for words := range slices.Chunk(t.square.vectors, quads) {
				group(func(quad, _ int) operand { return words[quad] })
			}
		})
	}
	m.label("scale")
	t.eachSum(func(row, v int, total vreg, sum string) {
		m.do(instruction{x86: "VSHUFPS", immediate: "$0xdd"}, spare, total, seconds[row][v])
		m.do(instruction{x86: "VSHUFPS", immediate: "$0x88"}, total, total, seconds[row][v])
		m.do(addFloats, total, total, spare)
		m.load(spare, at(v*m.vectorBytes(), scales))
		m.addProductTo(sum, total, spare)
	})
	m.countDown(t.groups, 0, "GT", "run")
	t.ahead.save()
}
