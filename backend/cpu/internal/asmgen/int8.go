package main

import "fmt"

// These mirror the layouts of a packed block and of an int8Group in package cpu.
const (
	stripRows      = 16
	quads          = columnGroup / 4
	quadBytes      = 4 * stripRows
	blockCodeBytes = quads * quadBytes
	blockBytes     = blockCodeBytes + 2*stripRows
	int8Streams    = 3

	groupScale, groupOffset, groupBytes = 32, 36, 40
)

func int8Kernels(f *file, set isa) {
	names := family(set.int8Rows, func(rows int) string { return dotInt8(f, set, rows) })
	fmt.Fprintf(f.declarations, "func dotInt8%sKernels() []func(*int8Call) {\nreturn []func(*int8Call){%s}\n}\n\n", set.name, names)
}

// An int8Tile assigns the registers of one strip times some rows of x. A lane is a weight row.
type int8Tile struct {
	isa
	rows int
	x    strided
}

const blockRegister = "AX"

func (t int8Tile) vectors() int           { return stripRows / t.lanes }
func (t int8Tile) sum(r, v int) string    { return t.vector(r*t.vectors() + v) }
func (t int8Tile) total(r, v int) string  { return t.sum(t.int8Rows+r, v) }
func (t int8Tile) temporary(i int) string { return t.sum(2*t.int8Rows, i) }

// constant holds 16-bit ones for AVX2, and sign bits for AVX-512.
func (t int8Tile) constant() string { return t.temporary(7) }

func (t int8Tile) each(emit func(r, v int)) {
	for r := range t.rows {
		for v := range t.vectors() {
			emit(r, v)
		}
	}
}

// dotInt8 emits the kernel of an int8Call. A group's total is an exact integer.
func dotInt8(f *file, set isa, rows int) string {
	name := fmt.Sprintf("dotInt8x%d%s", rows, set.name)
	t, sums := int8Tile{set, rows, strided{"SI", "DI", "DX"}}, strided{"R11", "R12", "BX"}
	const strips, groups = "R8", "CX"

	f.function(name, "(call *int8Call)", 8)
	f.op("MOVQ", "call+0(FP)", callRegister)
	f.op("MOVQ", field("int8Call_weights"), blockRegister)
	f.op("MOVQ", field("int8Call_strips"), strips)
	f.op("IMUL3Q", imm(groupBytes), field("int8Call_groups"), t.x.stride)
	sums.loadFloatStride(f, "int8Call_sumsStride")
	sums.start(f, field("int8Call_sums"), rows)
	ahead := startLookahead(f, "int8Call", int8Streams)
	multiplyQuad := t.multiplyQuadVNNI
	if set == avx2 {
		multiplyQuad = t.multiplyQuadAVX2
		f.op("VMOVDQU", f.splat("wordOnes", 0x00010001), t.constant())
	} else {
		f.op("VPBROADCASTD", f.splat("byteSigns", 0x80808080), t.constant())
	}

	f.label("strip")
	t.each(func(r, v int) { set.zero(f, t.sum(r, v)) })
	t.x.start(f, field("int8Call_x"), rows)
	f.op("MOVQ", field("int8Call_groups"), groups)

	f.label("group")
	for quad := range quads {
		multiplyQuad(f, quad)
		ahead.prefetch(f, blockBytes, quad, quads)
	}
	t.scaleTotals(f)
	f.op("ADDQ", imm(blockBytes), blockRegister)
	t.x.advance(f, imm(groupBytes), rows)
	f.repeat("group", groups, 1)

	t.each(func(r, v int) { f.op("VMOVUPS", t.sum(r, v), sums.row(r, v*set.vectorBytes())) })
	sums.advance(f, imm(4*stripRows), rows)
	f.repeat("strip", strips, 1)
	ahead.save(f)
	f.ret()
	return name
}

// multiplyQuadAVX2 moves the weights' signs onto x, since one factor must be
// unsigned. Codes stop at ±127, so a pair of products fits 16 bits.
func (t int8Tile) multiplyQuadAVX2(f *file, quad int) {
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

// multiplyQuadVNNI adds 128 to the weights, which the group's offset takes back.
func (t int8Tile) multiplyQuadVNNI(f *file, quad int) {
	weight := t.temporary(0)
	f.op("VPXORD", at(quad*quadBytes, blockRegister), t.constant(), weight)
	for r := range t.rows {
		if quad == 0 {
			f.op("VPBROADCASTD", t.x.row(r, groupOffset), t.total(r, 0))
		}
		f.op("VPDPBUSD.BCST", t.x.row(r, 4*quad), weight, t.total(r, 0))
	}
}

func (t int8Tile) scaleTotals(f *file) {
	scale := t.temporary(4)
	for v := range t.vectors() {
		f.op("VCVTPH2PS", at(blockCodeBytes+2*v*t.lanes, blockRegister), t.temporary(v))
	}
	t.each(func(r, v int) {
		f.op("VBROADCASTSS", t.x.row(r, groupScale), scale)
		f.op("VMULPS", t.temporary(v), scale, scale)
		f.op("VCVTDQ2PS", t.total(r, v), t.total(r, v))
		f.op("VFMADD231PS", scale, t.total(r, v), t.sum(r, v))
	})
}

// roundInt8 emits quant.RoundInt8 over whole groups. Magnitudes are compared as
// integers, so that NaN wins and reaches the scale.
func roundInt8(f *file) {
	f.function("roundInt8AVX2", "(dst []int8Group, src []float32)", 48)
	f.op("MOVQ", "dst_base+0(FP)", "DI")
	f.op("MOVQ", "dst_len+8(FP)", "CX")
	f.op("MOVQ", "src_base+24(FP)", "SI")
	f.op("VMOVUPS", f.splatFloat("largestCode", 127), "Y8")
	f.op("VMOVDQU", f.table("groupOrder", 0, 4, 1, 5, 2, 6, 3, 7), "Y9")
	f.label("group")
	f.op("VMOVUPS", f.splatFloat("smallestMagnitude", 1e-30), "Y4")
	for i := range 4 {
		f.op("VMOVUPS", at(32*i, "SI"), avx2.vector(i))
		f.op("VPAND", f.splat("magnitudeBits", 0x7fffffff), avx2.vector(i), "Y5")
		f.op("VPMAXSD", "Y5", "Y4", "Y4")
	}
	fold(f, "VPMAXSD", "Y4", "Y5")
	f.op("VDIVSS", "X8", "X4", "X5")
	f.op("VMOVSS", "X5", at(groupScale, "DI"))
	f.op("VDIVPS", "Y4", "Y8", "Y4")
	avx2.zero(f, "Y6")
	for i := range 4 {
		f.op("VMULPS", "Y4", avx2.vector(i), avx2.vector(i))
		f.op("VCVTPS2DQ", avx2.vector(i), avx2.vector(i))
		f.op("VPSUBD", avx2.vector(i), "Y6", "Y6")
	}
	fold(f, "VPADDD", "Y6", "Y5")
	f.op("VPSLLD", "$7", "X6", "X6")
	f.op("VMOVD", "X6", at(groupOffset, "DI"))
	f.op("VPACKSSDW", "Y1", "Y0", "Y0")
	f.op("VPACKSSDW", "Y3", "Y2", "Y2")
	f.op("VPACKSSWB", "Y2", "Y0", "Y0")
	f.op("VPERMD", "Y0", "Y9", "Y0")
	f.op("VMOVDQU", "Y0", "(DI)")
	f.op("ADDQ", imm(4*columnGroup), "SI")
	f.op("ADDQ", imm(groupBytes), "DI")
	f.repeat("group", "CX", 1)
	f.ret()
}
