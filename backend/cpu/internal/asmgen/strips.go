package main

import "fmt"

// These mirror the layouts of a strip's block and of an int8Group in package cpu.
const (
	stripRows    = 16
	quads        = columnGroup / 4
	quadBytes    = 4 * stripRows
	stripStreams = 3

	groupScale, groupByteOffset, groupNibbleOffset, groupBytes = 32, 36, 40, 44
)

// strips emits the integer kernels, and a function that puts them in a kernelSet.
func strips(f *file, set isa) {
	fmt.Fprintf(f.declarations, "func set%sStrips(k *kernelSet) {\nk.dotInt8 = []func(*stripCall){%s}\nk.dotInt4 = []func(*stripCall){%s}\n}\n\n", set.name,
		family(set.int8Rows, func(rows int) string { return dotStrips(f, set, 8, rows) }),
		family(set.int4Rows, func(rows int) string { return dotStrips(f, set, 4, rows) }))
}

// A stripTile assigns the registers of one strip times some rows of x. A lane is a weight row.
type stripTile struct {
	isa
	bits, rows int
	x          strided
	ahead      lookahead
}

const blockRegister = "AX"

func (t stripTile) codeBytes() int      { return quads * quadBytes * t.bits / 8 }
func (t stripTile) blockBytes() int     { return t.codeBytes() + 2*stripRows }
func (t stripTile) vectors() int        { return stripRows / t.lanes }
func (t stripTile) sum(r, v int) string { return t.vector(r*t.vectors() + v) }

// Int4 goes a vector at a time, which saves registers for more rows.
func (t stripTile) total(r, v int) string {
	if t.bits == 4 {
		return t.sum(t.rows, r)
	}
	return t.sum(t.rows+r, v)
}

func (t stripTile) temporary(i int) string {
	if t.bits == 4 {
		return t.sum(t.rows, t.rows+i)
	}
	return t.sum(2*t.rows, i)
}

// constant holds the mask of a nibble for Int4. For Int8 it holds 16-bit ones with AVX2, and sign bits with AVX-512.
func (t stripTile) constant() string { return t.vector(t.registers - 1) }

func (t stripTile) each(emit func(r, v int)) {
	for r := range t.rows {
		for v := range t.vectors() {
			emit(r, v)
		}
	}
}

// dotStrips emits the kernel of a stripCall. A group's total is an exact integer.
func dotStrips(f *file, set isa, bits, rows int) string {
	name := fmt.Sprintf("dotInt%dx%d%s", bits, rows, set.name)
	t, sums := stripTile{isa: set, bits: bits, rows: rows, x: strided{"SI", "DI", "DX"}}, strided{"R11", "R12", "BX"}
	const strips, groups = "R8", "CX"

	f.function(name, "(call *stripCall)", 8)
	block, constant := t.blockInt4, f.splat("lowNibbles", 0x0f0f0f0f)
	if bits == 8 && set == avx2 {
		block, constant = t.blockInt8, f.splat("wordOnes", 0x00010001)
	} else if bits == 8 {
		block, constant = t.blockInt8, f.splat("byteSigns", 0x80808080)
	}
	f.op("VPBROADCASTD", constant, t.constant())
	f.op("MOVQ", "call+0(FP)", callRegister)
	f.op("MOVQ", field("stripCall_weights"), blockRegister)
	f.op("MOVQ", field("stripCall_strips"), strips)
	f.op("IMUL3Q", imm(groupBytes), field("stripCall_groups"), t.x.stride)
	sums.loadFloatStride(f, "stripCall_sumsStride")
	sums.start(f, field("stripCall_sums"), rows)
	t.ahead = startLookahead(f, "stripCall", stripStreams)

	f.label("strip")
	t.each(func(r, v int) { set.zero(f, t.sum(r, v)) })
	t.x.start(f, field("stripCall_x"), rows)
	f.op("MOVQ", field("stripCall_groups"), groups)

	f.label("group")
	block(f)
	f.op("ADDQ", imm(t.blockBytes()), blockRegister)
	t.x.advance(f, imm(groupBytes), rows)
	f.repeat("group", groups, 1)

	t.each(func(r, v int) { f.op("VMOVUPS", t.sum(r, v), sums.row(r, v*set.vectorBytes())) })
	sums.advance(f, imm(4*stripRows), rows)
	f.repeat("strip", strips, 1)
	t.ahead.save(f)
	f.ret()
	return name
}

func (t *stripTile) blockInt8(f *file) {
	for quad := range quads {
		if t.isa == avx2 {
			t.quadInt8AVX2(f, quad)
		} else {
			t.quadInt8VNNI(f, quad)
		}
		t.ahead.prefetch(f, t.blockBytes(), quad, quads)
	}
	for v := range t.vectors() {
		t.scaleTotals(f, v)
	}
}

// quadInt8AVX2 moves the weights' signs onto x, since one factor must be
// unsigned. Codes stop at ±127, so a pair of products fits 16 bits.
func (t stripTile) quadInt8AVX2(f *file, quad int) {
	weight := func(v int) string { return t.temporary(v) }
	magnitude := func(v int) string { return t.temporary(2 + v) }
	input, product := t.temporary(4), t.temporary(5)
	for v := range t.vectors() {
		f.op("VMOVDQU", at(quad*quadBytes+v*t.vectorBytes(), blockRegister), weight(v))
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

// quadInt8VNNI adds 128 to the weights, which the group's offset takes back.
func (t stripTile) quadInt8VNNI(f *file, quad int) {
	weight := t.temporary(0)
	f.op("VPXORD", at(quad*quadBytes, blockRegister), t.constant(), weight)
	t.quadVNNI(f, quad, weight, groupByteOffset)
}

func (t stripTile) quadVNNI(f *file, quad int, weight string, offset int) {
	for r := range t.rows {
		if quad == 0 {
			f.op("VPBROADCASTD", t.x.row(r, offset), t.total(r, 0))
		}
		f.op("VPDPBUSD.BCST", t.x.row(r, 4*quad), weight, t.total(r, 0))
	}
}

// blockInt4 keeps 16-bit totals with AVX2: 16 products of 15 and 127 fit.
func (t *stripTile) blockInt4(f *file) {
	codes, weight, product := t.temporary(0), t.temporary(1), t.temporary(2)
	for v := range t.vectors() {
		for quad := range quads {
			if quad%2 == 0 {
				f.op("VMOVUPS", at(quad/2*quadBytes+v*t.vectorBytes(), blockRegister), codes)
			} else {
				f.op("VPSRLW", "$4", codes, codes)
			}
			f.op(t.logical("VPAND"), t.constant(), codes, weight)
			t.ahead.prefetch(f, t.blockBytes(), v*quads+quad, t.vectors()*quads)
			if t.isa != avx2 {
				t.quadVNNI(f, quad, weight, groupNibbleOffset)
				continue
			}
			for r := range t.rows {
				f.op("VPBROADCASTD", t.x.row(r, 4*quad), product)
				if quad == 0 {
					f.op("VPMADDUBSW", product, weight, t.total(r, v))
					continue
				}
				f.op("VPMADDUBSW", product, weight, product)
				f.op("VPADDW", product, t.total(r, v), t.total(r, v))
			}
		}
		for r := 0; r < t.rows && t.isa == avx2; r++ {
			if r == 0 {
				f.op("VMOVUPS", f.splat("wordOnes", 0x00010001), weight)
			}
			f.op("VPMADDWD", weight, t.total(r, v), t.total(r, v))
			f.op("VPBROADCASTD", t.x.row(r, groupNibbleOffset), product)
			f.op("VPADDD", product, t.total(r, v), t.total(r, v))
		}
		t.scaleTotals(f, v)
	}
}

func (t stripTile) scaleTotals(f *file, v int) {
	weightScales, scale := t.temporary(0), t.temporary(1)
	f.op("VCVTPH2PS", at(t.codeBytes()+2*v*t.lanes, blockRegister), weightScales)
	for r := range t.rows {
		f.op("VBROADCASTSS", t.x.row(r, groupScale), scale)
		f.op("VMULPS", weightScales, scale, scale)
		f.op("VCVTDQ2PS", t.total(r, v), t.total(r, v))
		f.op("VFMADD231PS", scale, t.total(r, v), t.sum(r, v))
	}
}
