package main

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// strips emits the kernels that multiply strips, and a function that puts them in a kernelSet.
// The set's kernels that make strips are those of base, which has the same vectors.
func strips(f *file, t, base target) {
	if t == base {
		transpose(f, t)
		widenStripE8M0(f, t)
		prefetchAll(f, t)
	}
	table := fmt.Sprintf("func set%sStrips(k *kernelSet) {\nk.stripRows, k.transpose, k.prefetch = %d, transpose%s, prefetch%[3]s\n", t.suffix, t.stripRows(), base.suffix)
	table += fmt.Sprintf("k.widenStripE8M0 = widenStripE8M0%s\n", base.suffix)
	for _, codes := range integerFormats {
		table += fmt.Sprintf("k.dot%s = stripKernels{bias: %d, doubles: %t, %s}\n", codes.name, codes.biasOn(t), codes.fp4,
			stripFamilies(f, t, "dot"+codes.name, map[int]int{4: 1}[codes.bits], 1, func(tile stripTile) { dotIntegers(tile, codes) }))
	}
	f.declarations.WriteString(table + "}\n\n")
}

// stripFamilies emits a kernel for each number of rows, and returns their lists as fields of a stripKernels.
// The body takes so many registers for each total. Those that read in place prefetch so many streams, and with 0 there are none.
func stripFamilies(f *file, t target, kind string, streams, registers int, body func(stripTile)) string {
	list := func(kind string, most, streams int) string {
		return f.callKernels(t, kind, "stripCall", 1, most/registers, func(m machine, rows int) { body(newStripTile(m, rows, streams)) })
	}
	fields := "byRows: " + list(kind, t.stripInputs, 0)
	if streams > 0 && t.isa == avx512 { // others have too few registers, or transpose at little cost
		fields += fmt.Sprintf(", inPlaceStreams: %d, inPlace: %s", streams, list(kind+"InPlace", inPlaceInputs, streams))
	}
	return fields
}

const inPlaceInputs = 10

// A stripTile is what the kernels of a stripCall share. A lane of its totals is a weight row.
type stripTile struct {
	machine
	totals             [][]vreg // by row of x, and vector of the strip
	first              int      // the row that totals begins with
	weights, x, groups string
	sums, apart        string
	ahead              prefetcher
	// A tile that reads stored rows in place has one vector of them, and these.
	square *square
	stride string
}

func newStripTile(m machine, rows, inPlaceStreams int) stripTile {
	t := stripTile{
		machine: m, weights: m.loaded(field("stripCall_weights")), x: m.loaded(field("stripCall_x")), groups: m.loaded(field("stripCall_groups")),
		sums: m.register(), apart: m.loaded(field("stripCall_sumsBytes")), ahead: m.prefetcherOf("stripCall", max(inPlaceStreams, 1)),
	}
	if inPlaceStreams > 0 {
		t.totals, t.square, t.stride = m.grid(rows, 1), newSquare(m), m.loaded(field("stripCall_stride"))
	} else {
		t.totals = m.grid(rows, m.stripVectors)
	}
	return t
}

// nextSquare transposes the next vector of each stored row.
func (t stripTile) nextSquare() {
	t.copy(t.sums, t.weights)
	t.square.turn(t.sums, t.stride, func(int) {})
	t.advance(imm(t.vectorBytes()), t.weights)
}

// eachSum gives emit each total, with the address of its sum.
func (t stripTile) eachSum(emit func(row, v int, total vreg, sum string)) {
	t.copy(t.sums, field("stripCall_sums"))
	for range t.first {
		t.advance(t.apart, t.sums)
	}
	for row, totals := range t.totals {
		if row > 0 {
			t.advance(t.apart, t.sums)
		}
		for v, total := range totals {
			emit(row, v, total, at(v*t.vectorBytes(), t.sums))
		}
	}
}

// locateScales points dst at the scales whose number is in the top half of position.
func (t stripTile) locateScales(dst, position string) {
	t.copy(dst, position)
	t.op(t.either("SHRQ", "LSR"), "$32", dst)
	t.op(t.either("SHLQ", "LSL"), imm(bits.TrailingZeros(uint(4*t.stripRows()))), dst)
	t.copy(t.scratch(), field("stripCall_scales"))
	t.advance(t.scratch(), dst)
}

func widenStripE8M0(f *file, t target) {
	const exponent = 23
	f.sliceKernel(t, "widenStripE8M0", "(dst []float32, src []byte)", func(m machine) {
		dst, src, words, v, spare := m.loaded(m.arguments["dst_base"]), m.loaded(m.arguments["src_base"]), m.vector(), m.vector(), m.vector()
		stripBytes := m.stripVectors * m.vectorBytes()
		m.loop("word", m.loaded(m.arguments["src_len"]), stripBytes, func() {
			for i := range m.stripVectors {
				m.load(words, at(i*m.vectorBytes(), src))
				for place, shift := range []instruction{shiftLeft(exponent), shiftLeft(exponent - 8), shiftLeft(exponent - 16), shiftRight(24 - exponent)} {
					m.do(shift, v, words)
					m.do(bitwiseAnd, v, v, m.heldFloat(float32(math.Inf(1))))
					m.mendE8M0(v, spare)
					m.store(at(place*stripBytes+i*m.vectorBytes(), dst), v)
				}
			}
			m.advance(imm(stripBytes), src)
			m.advance(imm(4*stripBytes), dst)
		})
	})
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

// A square is as many vectors as each has words.
type square struct {
	machine
	vectors []vreg
	spare   vreg
}

func newSquare(m machine) *square { return &square{m, m.bank(m.lanes), m.vector()} }

// turn loads a vector from each row, moving the register row past them, and transposes their words.
func (s *square) turn(row, stride string, afterLoad func(i int)) {
	for i, v := range s.vectors {
		s.load(v, at(0, row))
		s.advance(stride, row)
		afterLoad(i)
	}
	s.mix(interleave(4), 1)
	s.mix(interleave(8), 2)
	for four := range slices.Chunk(s.vectors, 4) {
		four[1], four[2] = four[2], four[1]
	}
	for distance := 4; distance < s.lanes; distance *= 2 {
		s.mix(s.deinterleaveBlocks(), distance)
	}
}

// mix replaces each two vectors that lie so far apart.
func (s *square) mix(halves [2]instruction, distance int) {
	for i, v := range s.vectors {
		if i&distance == 0 {
			partner := s.vectors[i+distance]
			s.do(halves[0], s.spare, v, partner)
			s.do(halves[1], partner, v, partner)
			s.vectors[i], s.spare = s.spare, v
		}
	}
}

// transpose emits the kernel of a transposeCall.
func transpose(f *file, t target) {
	f.callKernel(t, "transpose"+t.suffix, "transposeCall", func(m machine) {
		src, stride, dst := m.loaded(field("transposeCall_src")), m.loaded(field("transposeCall_stride")), m.loaded(field("transposeCall_dst"))
		words, row, ahead := m.loaded(field("transposeCall_words")), m.register(), m.prefetcher("transposeCall")
		square, stripBytes := newSquare(m), m.stripVectors*m.vectorBytes()
		m.loop("square", words, m.lanes, func() {
			m.copy(row, src)
			for v := range m.stripVectors {
				square.turn(row, stride, func(i int) { ahead.share(m.lanes*stripBytes, v*m.lanes+i, m.stripRows()) })
				for i, register := range square.vectors {
					m.store(at(i*stripBytes+v*m.vectorBytes(), dst), register)
				}
			}
			m.advance(imm(m.vectorBytes()), src)
			m.advance(imm(m.lanes*stripBytes), dst)
		})
		ahead.save()
	})
}
