package main

import (
	"fmt"
	"slices"
)

// strips emits the kernels that multiply strips, and a function that puts them in a kernelSet.
// The set's kernels that make strips are those of base, which has the same vectors.
func strips(f *file, t, base target) {
	if t == base {
		transpose(f, t)
		prefetchAll(f, t)
	}
	table := fmt.Sprintf("func set%sStrips(k *kernelSet) {\nk.stripRows, k.transpose, k.prefetch = %d, transpose%s, prefetch%[3]s\n", t.suffix, t.stripRows(), base.suffix)
	for _, codes := range integerFormats {
		table += fmt.Sprintf("k.dot%s = stripKernels{bias: %d, byRows: %s}\n", codes.name, codes.biasOn(t),
			stripFamily(f, t, "dot"+codes.name, func(m machine, rows int) { dotIntegers(m, codes, rows) }))
	}
	f.declarations.WriteString(table + "}\n\n")
	if t.pairDot {
		pairs(f, t)
	}
}

// stripFamily emits a kernel for each number of rows, and returns their list as Go.
func stripFamily(f *file, t target, kind string, body func(m machine, rows int)) string {
	return "[]func(*stripCall){" + family(kind, t.suffix, 1, t.stripInputs, func(name string, rows int) {
		f.callKernel(t, name, "stripCall", func(m machine) { body(m, rows) })
	}) + "}"
}

// A stripTile is what the kernels of a stripCall share. A lane of its totals is a weight row.
type stripTile struct {
	machine
	totals                 [][]vreg // by row of x, and vector of the strip
	weights, x, groups     string
	firstSums, sums, apart string
	ahead                  prefetcher
}

func newStripTile(m machine, rows int) stripTile {
	return stripTile{
		machine: m, totals: m.grid(rows, m.stripVectors),
		weights: m.loaded(field("stripCall_weights")), x: m.loaded(field("stripCall_x")), groups: m.loaded(field("stripCall_groups")),
		firstSums: field("stripCall_sums"), sums: m.register(), apart: m.loaded(field("stripCall_sumsBytes")),
		ahead: m.prefetcher("stripCall"),
	}
}

// eachSum gives emit each total, with the address of its sum.
func (t stripTile) eachSum(emit func(row, v int, total vreg, sum string)) {
	t.copy(t.sums, t.firstSums)
	for row, totals := range t.totals {
		if row > 0 {
			t.advance(t.apart, t.sums)
		}
		for v, total := range totals {
			emit(row, v, total, at(v*t.vectorBytes(), t.sums))
		}
	}
}

func prefetchAll(f *file, t target) {
	f.kernel(t, "prefetch"+t.suffix, "(data []byte)", 24, func(m machine) {
		line := m.loaded("data_base+0(FP)")
		m.loop("line", m.loaded("data_len+8(FP)"), cacheLine, func() {
			m.prefetch(at(0, line))
			m.advance(imm(cacheLine), line)
		})
	})
}

// transpose emits the kernel of a transposeCall. It turns squares of words in registers.
func transpose(f *file, t target) {
	f.callKernel(t, "transpose"+t.suffix, "transposeCall", func(m machine) {
		src, stride, dst := m.loaded(field("transposeCall_src")), m.loaded(field("transposeCall_stride")), m.loaded(field("transposeCall_dst"))
		words, row, ahead := m.loaded(field("transposeCall_words")), m.register(), m.prefetcher("transposeCall")
		square, spare, stripBytes := m.bank(m.lanes), m.vector(), m.stripVectors*m.vectorBytes()
		// mix replaces each two vectors that lie so far apart.
		mix := func(halves [2]instruction, distance int) {
			for i := range square {
				if i&distance == 0 {
					m.do(halves[0], spare, square[i], square[i+distance])
					m.do(halves[1], square[i+distance], square[i], square[i+distance])
					square[i], spare = spare, square[i]
				}
			}
		}
		m.loop("square", words, m.lanes, func() {
			m.copy(row, src)
			for v := range m.stripVectors {
				for i, register := range square {
					m.load(register, at(0, row))
					m.advance(stride, row)
					ahead.share(m.lanes*stripBytes, v*m.lanes+i, m.stripRows())
				}
				mix(interleave(4), 1)
				mix(interleave(8), 2)
				for four := range slices.Chunk(square, 4) {
					four[1], four[2] = four[2], four[1]
				}
				for distance := 4; distance < m.lanes; distance *= 2 {
					mix(m.deinterleaveBlocks(), distance)
				}
				for i, register := range square {
					m.store(at(i*stripBytes+v*m.vectorBytes(), dst), register)
				}
			}
			m.advance(imm(m.vectorBytes()), src)
			m.advance(imm(m.lanes*stripBytes), dst)
		})
		ahead.save()
	})
}
