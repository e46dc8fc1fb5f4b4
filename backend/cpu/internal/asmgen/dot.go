package main

// flatTileRows mirrors that of package cpu.
const flatTileRows = 2

// dot emits the kernel of a dotCall. It decodes each weight once for all rows of x.
func dot(f *file, name string, set isa, format floatFormat, rows int) {
	weights, x := strided{"AX", "CX", "BX"}, strided{"SI", "DI", "DX"}
	const tile, cols, sums = "R11", "R8", "R12"
	sum := func(w, r int) string { return set.vector(r*set.tileRows + w) }
	weight := func(w int) string { return set.vector(set.dotRows*set.tileRows + w) }
	// The last register holds each row of x in turn, and before that the shuffle.
	input := weight(set.tileRows)
	eachSum := func(emit func(address, register string)) {
		place := strided{x.base, x.fourth, cols} // these are free outside the inner loop
		f.op("IMUL3Q", imm(set.vectorBytes()), field("dotCall_spread"), place.stride)
		f.op("IMUL3Q", "$4", field("dotCall_sumsStride"), weights.base)
		place.start(f, sums, set.tileRows)
		for r := range rows {
			for w := range set.tileRows {
				emit(place.row(w, 0), sum(w, r))
			}
			place.advance(f, weights.base, set.tileRows)
		}
	}

	f.function(name, "(call *dotCall)", 8)
	f.op("MOVQ", "call+0(FP)", callRegister)
	f.op("MOVQ", field("dotCall_weights"), tile)
	f.op("MOVQ", field("dotCall_weightStride"), weights.stride)
	f.op("IMULQ", field("dotCall_spread"), weights.stride)
	x.loadFloatStride(f, "dotCall_xStride")
	f.op("MOVQ", field("dotCall_sums"), sums)
	f.op("MOVQ", field("dotCall_tiles"), "R14")
	ahead := startLookahead(f, "dotCall", set.tileRows)

	f.label("tile")
	for i := range rows * set.tileRows {
		set.zero(f, set.vector(i))
	}
	f.op("CMPB", field("dotCall_resume"), "$0")
	f.op("JEQ", "start")
	eachSum(func(address, register string) { f.op("VMOVUPS", address, register) })
	f.label("start")
	weights.start(f, tile, set.tileRows)
	x.start(f, field("dotCall_x"), rows)
	f.op("MOVQ", field("dotCall_cols"), cols)

	f.label("group")
	steps := columnGroup / set.lanes
	for step := range steps {
		if format == bf16 && set.name == avx2.name {
			f.op("VMOVDQU", bf16Shuffle(f), input)
		}
		for w := range set.tileRows {
			set.load(f, format, weights.row(w, step*set.lanes*format.bytes), input, weight(w))
		}
		for r := range rows {
			f.op("VMOVUPS", x.row(r, step*set.vectorBytes()), input)
			for w := range set.tileRows {
				f.op("VFMADD231PS", input, weight(w), sum(w, r))
			}
		}
		ahead.prefetch(f, set.tileRows*columnGroup*format.bytes, step, steps)
	}
	weights.advance(f, imm(columnGroup*format.bytes), set.tileRows)
	x.advance(f, imm(columnGroup*4), rows)
	f.repeat("group", cols, columnGroup)

	eachSum(func(address, register string) { f.op("VMOVUPS", register, address) })
	f.op("IMUL3Q", imm(set.vectorBytes()), field("dotCall_step"), cols)
	f.op("ADDQ", cols, sums)
	f.op("MOVQ", field("dotCall_step"), cols)
	f.op("IMULQ", field("dotCall_weightStride"), cols)
	f.op("ADDQ", cols, tile)
	f.repeat("tile", "R14", 1)
	ahead.save(f)
	f.ret()
}

// sumLanes emits a kernel that totals eight vectors at a time, each in the same order.
func sumLanes(f *file, set isa) string {
	name := "sumLanes" + set.name
	f.function(name, "(dst, partial []float32)", 48)
	f.op("MOVQ", "dst_base+0(FP)", "DI")
	f.op("MOVQ", "dst_len+8(FP)", "CX")
	f.op("MOVQ", "partial_base+24(FP)", "SI")
	f.label("eight")
	for i := range 8 {
		f.op("VMOVUPS", at(i*set.vectorBytes(), "SI"), avx2.vector(i))
		if set == avx512 {
			f.op("VADDPS", at(i*set.vectorBytes()+32, "SI"), avx2.vector(i), avx2.vector(i))
		}
	}
	for _, distance := range []int{1, 2} {
		for i := 0; i < 8; i += 2 * distance {
			f.op("VHADDPS", avx2.vector(i+distance), avx2.vector(i), avx2.vector(i))
		}
	}
	f.op("VPERM2F128", "$0x20", "Y4", "Y0", "Y1")
	f.op("VPERM2F128", "$0x31", "Y4", "Y0", "Y2")
	f.op("VADDPS", "Y2", "Y1", "Y0")
	f.op("VMOVUPS", "Y0", "(DI)")
	f.op("ADDQ", imm(8*set.vectorBytes()), "SI")
	f.op("ADDQ", "$32", "DI")
	f.repeat("eight", "CX", 8)
	f.ret()
	return name
}
