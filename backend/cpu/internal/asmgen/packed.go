package main

import (
	"fmt"
	"strings"
)

// These mirror package cpu.
const blockVectors, packedTileRows = 8, 4

// prefetchDistance is the bytes that cover the memory's latency.
const prefetchDistance = 512

// packed emits the kernels of packedCall, and returns the statements that put them in a kernelSet.
func packed(f *file, t target) (table string) {
	for _, d := range decoders(t.isa) {
		var columns, factors []string
		for v := range blockVectors {
			for lane := range t.lanes {
				columns = append(columns, fmt.Sprint(d.column(v, lane)))
			}
			factors = append(factors, fmt.Sprintf("0x1p%d", -d.power(v)))
		}
		kernels := f.callKernels(t, "dotPacked"+d.format, "packedCall", 1, t.packedRows, func(m machine, rows int) { dotPacked(m, d, rows) })
		table += fmt.Sprintf("k.packed%s = &packedKernels{\nbyRows: %s,\ncolumns: []int{%s},\nfactors: [blockVectors]float32{%s},\nunsigned: %t,\n}\n",
			d.format, kernels, strings.Join(columns, ", "), strings.Join(factors, ", "), d.unsigned)
	}
	return table
}

// A band is the weight rows of a tile that share each load of x, with their registers.
type band struct {
	machine
	decoder
	first      int
	weights, x strided
	totals     [][]vreg // by row of x, and weight row
	codes      [][]vreg // by weight row: one register, or two on NEON
	values     []vreg
	temporary  vreg
	laneScales vreg   // for 4-bit codes
	heldSums   []vreg // the whole tile's, if they stay in registers from block to block
	// spare holds the call's scalesAhead for 4-bit codes, and its halves for FP8, which has few scales.
	spare string
}

func newBand(m machine, d decoder, rows int) band {
	b, size, codes, constants := band{machine: m, decoder: d, temporary: m.vector(), laneScales: m.vector()}, packedTileRows, 1, 2
	if m.onArm() {
		codes, constants = 2, 9
	}
	fits := func(size, more int) bool { return int(m.vectors)+size*(rows+codes+1)+constants+more <= m.registers }
	// Storing 512 bits takes as long as two multiplies, which outweighs loading x for a second band.
	if m.isa == avx512 && fits(2, rows*packedTileRows) {
		b.heldSums = m.bank(rows * packedTileRows)
	}
	for !fits(size, 0) {
		size /= 2
	}
	b.totals, b.codes, b.values = m.grid(rows, size), m.grid(size, codes), m.bank(size)
	b.weights = m.strided(packedTileRows, m.product(m.register(), "packedCall_weightStride", 1, "packedCall_spread"))
	b.x = m.strided(rows, m.product(m.register(), "packedCall_xStride", 4))
	if d.bits == 8 {
		b.spare = m.loaded(field("packedCall_halves"))
		return b
	}
	b.spare = m.loaded(field("packedCall_scalesAhead"))
	if m.load(b.laneScales, field("packedCall_laneScales")); m.onArm() { // which picks them by their bytes
		m.do(multiplyWords, b.laneScales, b.laneScales, m.word(0x04040404))
		m.do(addWords, b.laneScales, b.laneScales, m.word(0x03020100))
	}
	return b
}

// eachRow emits for the band's rows in turn, so that their operations interleave.
func (b band) eachRow(emit func(w int, codes, value vreg)) {
	for w, value := range b.values {
		emit(w, b.codes[w][0], value)
	}
}

func (b band) source(w, offset int) string { return b.weights.row(b.first + w)(offset) }

func dotPacked(m machine, d decoder, rows int) {
	m.useEveryRegister()
	b := newBand(m, d, rows)
	scales := m.strided(packedTileRows, m.product(m.register(), "packedCall_scaleStride", 4, "packedCall_spread"))
	col, sums := m.register(), m.loaded(field("packedCall_sums"))
	cols, scalesStep := m.resident(field("packedCall_cols")), m.resident(field("packedCall_scalesStep"))
	blockCols, xVectors := blockVectors*m.lanes, blockVectors
	if d.unsigned {
		xVectors++
	}
	codeBytes := blockCols * d.bits / 8

	m.label("tile")
	b.weights.start(field("packedCall_weights"))
	b.x.start(field("packedCall_x"))
	m.copy(col, "$0")
	m.loadBank(b.heldSums, from(sums))

	m.label("block")
	m.locateBlockScales(scales, col)
	if m.onArm() { // whose blocks are much shorter than a line
		m.unless(col, cacheLine*8/d.bits-1, "NE", "fetched", func() { b.prefetchRows(packedTileRows, 0) })
	}
	for b.first = 0; b.first < packedTileRows; b.first += len(b.values) {
		b.multiply()
		b.addScaled(scales, sums)
		for offset := 0; offset < codeBytes && !m.onArm(); offset += cacheLine {
			b.prefetchRows(len(b.values), offset)
		}
	}
	if d.bits == 4 {
		m.prefetch(at(0, b.spare))
		m.advance(scalesStep, b.spare)
	}
	b.weights.advance(imm(codeBytes))
	b.x.advance(imm(xVectors * m.vectorBytes()))
	if m.advance(imm(blockCols), col); m.onArm() {
		m.op("CMP", cols, col)
	} else {
		m.op("CMPQ", col, cols)
	}
	m.jump("LT", "block")
	m.storeBank(from(sums), b.heldSums)

	// The call's pointers must not pass their slices, since the garbage collector sees them.
	m.copy(col, field("packedCall_tiles"))
	m.countDown(col, 1, "LE", "done")
	m.copy(field("packedCall_tiles"), col)
	advance := func(pointer, stride string, bytes int) {
		m.copy(scales.bases[0], field(pointer))
		m.advance(scales.bases[0], m.product(col, stride, bytes))
		m.copy(field(pointer), col)
	}
	advance("packedCall_weights", "packedCall_weightStride", 1)
	advance("packedCall_scales", "packedCall_scaleStride", 4)
	m.advance(m.product(col, "packedCall_sumsStride", 4), sums)
	m.op("JMP", "tile")

	if m.label("done"); d.bits == 4 {
		m.copy(field("packedCall_scalesAhead"), b.spare)
	}
}

// locateBlockScales points at the scales of a column.
func (m machine) locateBlockScales(scales strided, col string) {
	first, index := scales.bases[0], scales.bases[1]
	m.copy(index, field("packedCall_shift"))
	m.op(m.either("SHRXQ", "LSR"), index, col, index)
	if m.copy(first, field("packedCall_scales")); m.onArm() {
		m.advance(index+"<<2", first)
	} else {
		m.op("LEAQ", fmt.Sprintf("(%s)(%s*4)", first, index), first)
	}
	scales.start(first)
}

func (b band) prefetchRows(count, offset int) {
	for w := range count {
		b.prefetchTo(1, b.source(w, prefetchDistance+offset))
	}
}

// multiply sets the totals of one block.
func (b band) multiply() {
	for r := 0; b.unsigned && r < len(b.totals); r++ {
		b.load(b.totals[r][0], b.x.row(r)(blockVectors*b.vectorBytes()))
		for _, total := range b.totals[r][1:] {
			b.move(total, b.totals[r][0])
		}
	}
	for v := range blockVectors {
		b.decode(b, v)
		multiply := multiplyAdd
		if v == 0 && !b.unsigned {
			multiply = multiplyFloats
		}
		for r, totals := range b.totals {
			b.load(b.temporary, b.x.row(r)(v*b.vectorBytes()))
			b.eachRow(func(w int, _, value vreg) { b.do(multiply, totals[w], value, b.temporary) })
		}
	}
}

// addScaled adds each total, times its scales, to its sum. NEON moves the sums of two weight rows at once.
func (b band) addScaled(scales strided, sums string) {
	addProduct := multiplyAdd
	if b.bits == 8 {
		addProduct = addTimesFactor
	}
	b.eachRow(func(w int, _, scale vreg) {
		b.loadScales(scale, scales.row(b.first+w)(0))
		for r, totals := range b.totals {
			switch i := r*packedTileRows + b.first + w; {
			case b.heldSums != nil:
				b.do(addProduct, b.heldSums[i], totals[w], scale)
			case !b.onArm():
				b.addProductTo(at(i*b.vectorBytes(), sums), totals[w], scale)
			case w%2 == 1:
				both, address := b.codes[w], at((i-1)*b.vectorBytes(), sums)
				b.op("FLDPQ", address, pair(both))
				for j, total := range totals[w-1 : w+1] {
					b.do(addProduct, both[j], total, b.values[w-1+j])
				}
				b.op("FSTPQ", pair(both), address)
			}
		}
	})
}

// loadScales gives each lane its scale, or loads FP8's one as a factor. A block has at most two on NEON, and four on AVX2.
func (b band) loadScales(v vreg, address string) {
	switch {
	case b.bits == 8:
		b.factor(v, address)
	case b.onArm():
		b.op("FMOVD", address, b.name(v))
		b.do(lookUp, v, v, b.laneScales)
	case b.isa == avx2:
		b.do(instruction{x86: "VBROADCASTF128"}, v, address)
		b.do(instruction{x86: "VPERMILPS"}, v, v, b.laneScales)
	default:
		b.do(permute, v, b.laneScales, address)
	}
}
