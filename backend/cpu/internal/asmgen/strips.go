package main

import "fmt"

// These mirror the layouts of a strip's block and of an int8Group in package cpu.
const (
	stripRows    = 16
	quads        = columnGroup / 4
	quadBytes    = 4 * stripRows
	stripStreams = 4

	groupScale, groupByteOffset, groupNibbleOffset, groupBytes = 32, 36, 40, 44
)

// strips emits the integer kernels, and a function that puts them in a kernelSet.
func strips(f *file, set string, int8Rows, int4Rows int, emit func(name string, bits, rows int)) {
	kernels := func(bits, most int) string {
		return family(fmt.Sprint("dotInt", bits), set, 1, most, func(name string, rows int) { emit(name, bits, rows) })
	}
	fmt.Fprintf(f.declarations, "func set%sStrips(k *kernelSet) {\nk.dotInt8 = []func(*stripCall){%s}\nk.dotInt4 = []func(*stripCall){%s}\n}\n\n",
		set, kernels(8, int8Rows), kernels(4, int4Rows))
}

// A stripTile assigns the registers of one strip times some rows of x. A lane is a weight row.
type stripTile struct {
	isa
	bits, rows int
	x, sums    strided
	ahead      lookahead
}

const blockRegister = "AX"

func (t stripTile) codeBytes() int         { return quads * quadBytes * t.bits / 8 }
func (t stripTile) blockBytes() int        { return t.codeBytes() + 2*stripRows }
func (t stripTile) vectors() int           { return stripRows / t.lanes }
func (t stripTile) total(r, v int) string  { return t.vector(r*t.vectors() + v) }
func (t stripTile) temporary(i int) string { return t.total(t.rows, i) }

// constant holds the mask of a nibble for Int4. For Int8 it holds 16-bit ones with AVX2, and sign bits with AVX-512.
func (t stripTile) constant() string { return t.vector(t.registers - 1) }

// ones holds 16-bit ones for Int4 with AVX2.
func (t stripTile) ones() string { return t.vector(t.registers - 2) }

// heldSum is for AVX-512. AVX2 sums in memory, which leaves registers for more rows.
func (t stripTile) heldSum(r int) string { return t.vector(t.registers - 2 - r) }

// codes addresses vector v of the block's bytes that hold a quad.
func (t stripTile) codes(quad, v int) string {
	return at(quad*t.bits/8*quadBytes+v*t.vectorBytes(), blockRegister)
}

func (t stripTile) each(emit func(r, v int)) {
	for r := range t.rows {
		for v := range t.vectors() {
			emit(r, v)
		}
	}
}

// dotStrips emits the kernel of a stripCall. A group's total is an exact integer.
func dotStrips(f *file, name string, set isa, bits, rows int) {
	t := stripTile{isa: set, bits: bits, rows: rows, x: strided{"SI", "DI", "DX"}, sums: strided{"R11", "R12", "BX"}}
	const strips, groups = "R8", "CX"

	f.function(name, "(call *stripCall)", 8)
	multiply, constant := stripTile.quadInt4VNNI, f.splat("lowNibbles", 0x0f0f0f0f)
	switch {
	case set == avx2 && bits == 4:
		multiply = stripTile.quadInt4AVX2
		f.op("VPBROADCASTD", wordOnes(f), t.ones())
	case set == avx2:
		multiply, constant = stripTile.quadInt8AVX2, wordOnes(f)
	case bits == 8:
		multiply, constant = stripTile.quadInt8VNNI, f.splat("byteSigns", 0x80808080)
	}
	f.op("VPBROADCASTD", constant, t.constant())
	f.op("MOVQ", "call+0(FP)", callRegister)
	f.op("MOVQ", field("stripCall_weights"), blockRegister)
	f.op("MOVQ", field("stripCall_strips"), strips)
	f.op("IMUL3Q", imm(groupBytes), field("stripCall_groups"), t.x.stride)
	t.sums.loadFloatStride(f, "stripCall_sumsStride")
	t.sums.start(f, field("stripCall_sums"), rows)
	t.ahead = startLookahead(f, "stripCall", stripStreams)

	f.label("strip")
	t.clearSums(f)
	t.x.start(f, field("stripCall_x"), rows)
	f.op("MOVQ", field("stripCall_groups"), groups)

	f.label("group")
	for quad := range quads {
		multiply(t, f, quad)
		t.ahead.prefetch(f, t.blockBytes(), quad, quads)
	}
	t.addScaled(f)
	f.op("ADDQ", imm(t.blockBytes()), blockRegister)
	t.x.advance(f, imm(groupBytes), rows)
	f.repeat("group", groups, 1)

	for r := 0; r < rows && set == avx512; r++ {
		f.op("VMOVUPS", t.heldSum(r), t.sums.row(r, 0))
	}
	t.sums.advance(f, imm(4*stripRows), rows)
	f.repeat("strip", strips, 1)
	t.ahead.save(f)
	f.ret()
}

func wordOnes(f *file) string { return f.splat("wordOnes", 0x00010001) }

func (t stripTile) clearSums(f *file) {
	t.each(func(r, v int) {
		if t.isa == avx512 {
			t.zero(f, t.heldSum(r))
			return
		}
		t.zero(f, t.total(r, v))
		f.op("VMOVUPS", t.total(r, v), t.sums.row(r, v*t.vectorBytes()))
	})
}

// quadInt8AVX2 moves the weights' signs onto x, since one factor must be
// unsigned. Codes stop at ±127, so a pair of products fits 16 bits.
func (t stripTile) quadInt8AVX2(f *file, quad int) {
	weight := func(v int) string { return t.temporary(v) }
	magnitude := func(v int) string { return t.temporary(2 + v) }
	input, product := t.temporary(4), t.temporary(5)
	for v := range t.vectors() {
		f.op("VMOVDQU", t.codes(quad, v), weight(v))
		f.op("VPABSB", weight(v), magnitude(v))
	}
	t.each(func(r, v int) {
		if v == 0 {
			f.op("VPBROADCASTD", t.x.row(r, 4*quad), input)
		}
		f.op("VPSIGNB", weight(v), input, product)
		f.op("VPMADDUBSW", product, magnitude(v), product)
		if quad == 0 {
			f.op("VPMADDWD", t.constant(), product, t.total(r, v))
			return
		}
		f.op("VPMADDWD", t.constant(), product, product)
		f.op("VPADDD", product, t.total(r, v), t.total(r, v))
	})
}

// nibbles decodes vector v of a quad of Int4, with its offset of 8.
func (t stripTile) nibbles(f *file, quad, v int, dst string) {
	codes := t.codes(quad, v)
	if quad%2 == 1 {
		f.op("VMOVUPS", codes, dst)
		f.op("VPSRLW", "$4", dst, dst)
		codes = dst
	}
	f.op(t.logical("VPAND"), codes, t.constant(), dst)
}

// quadInt4AVX2 keeps 16-bit totals up to the last quad: 16 products of 15 and 127 fit.
func (t stripTile) quadInt4AVX2(f *file, quad int) {
	weight := func(v int) string { return t.temporary(v) }
	input, product := t.temporary(2), t.temporary(3)
	for v := range t.vectors() {
		t.nibbles(f, quad, v, weight(v))
	}
	t.each(func(r, v int) {
		if v == 0 {
			f.op("VPBROADCASTD", t.x.row(r, 4*quad), input)
		}
		if quad == 0 {
			f.op("VPMADDUBSW", input, weight(v), t.total(r, v))
			return
		}
		f.op("VPMADDUBSW", input, weight(v), product)
		f.op("VPADDW", product, t.total(r, v), t.total(r, v))
	})
	if quad < quads-1 {
		return
	}
	t.each(func(r, v int) {
		if v == 0 {
			f.op("VPBROADCASTD", t.x.row(r, groupNibbleOffset), input)
		}
		f.op("VPMADDWD", t.ones(), t.total(r, v), t.total(r, v))
		f.op("VPADDD", input, t.total(r, v), t.total(r, v))
	})
}

// quadInt8VNNI adds 128 to the weights, which the group's offset takes back.
func (t stripTile) quadInt8VNNI(f *file, quad int) {
	f.op("VPXORD", t.codes(quad, 0), t.constant(), t.temporary(0))
	t.quadVNNI(f, quad, t.temporary(0), groupByteOffset)
}

func (t stripTile) quadInt4VNNI(f *file, quad int) {
	t.nibbles(f, quad, 0, t.temporary(0))
	t.quadVNNI(f, quad, t.temporary(0), groupNibbleOffset)
}

func (t stripTile) quadVNNI(f *file, quad int, weight string, offset int) {
	for r := range t.rows {
		if quad == 0 {
			f.op("VPBROADCASTD", t.x.row(r, offset), t.total(r, 0))
		}
		f.op("VPDPBUSD.BCST", t.x.row(r, 4*quad), weight, t.total(r, 0))
	}
}

// addScaled adds each total, times both its scales, to its sum.
func (t stripTile) addScaled(f *file) {
	weightScales := func(v int) string { return t.temporary(v) }
	inputScale, scale := t.temporary(2), t.temporary(3)
	for v := range t.vectors() {
		f.op("VCVTPH2PS", at(t.codeBytes()+2*v*t.lanes, blockRegister), weightScales(v))
	}
	t.each(func(r, v int) {
		total, sum := t.total(r, v), t.sums.row(r, v*t.vectorBytes())
		if v == 0 {
			f.op("VBROADCASTSS", t.x.row(r, groupScale), inputScale)
		}
		f.op("VMULPS", weightScales(v), inputScale, scale)
		f.op("VCVTDQ2PS", total, total)
		if t.isa == avx512 {
			f.op("VFMADD231PS", scale, total, t.heldSum(r))
			return
		}
		f.op("VFMADD213PS", sum, scale, total)
		f.op("VMOVUPS", total, sum)
	})
}
