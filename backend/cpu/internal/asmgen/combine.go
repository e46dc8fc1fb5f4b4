package main

import "fmt"

// ringStreams mirrors that of package cpu.
const ringStreams = 4

func ringField(name string) string { return "combineCall_ahead+prefetchRing_" + name }

// combine emits the kernel of a combineCall, which holds one group of columns in
// registers while it runs through the terms.
func combine(f *file, name string, set isa, format floatFormat, rows int) {
	factors, sums := strided{"SI", "DI", "DX"}, strided{"R9", "R10", "R11"}
	const matrix, term, cols, terms, stream, ahead = "R12", "AX", "R8", "CX", "R14", "R15"
	vectors := columnGroup / set.lanes
	sum := func(r, v int) string { return set.vector(r*vectors + v) }
	factor := func(r int) string { return set.vector(set.combineRows*vectors + r) }
	value := factor(set.combineRows)
	shuffle := ""
	if format == bf16 && set == avx2 {
		shuffle = bf16Shuffle(f)
	}
	eachSum := func(emit func(address, register string)) {
		for r := range rows {
			for v := range vectors {
				emit(sums.row(r, v*set.vectorBytes()), sum(r, v))
			}
		}
	}

	f.function(name, "(call *combineCall)", 8)
	f.op("MOVQ", "call+0(FP)", callRegister)
	f.op("MOVQ", field("combineCall_matrix"), matrix)
	f.op("MOVQ", field("combineCall_matrixStride"), "BX")
	f.op("MOVQ", field("combineCall_cols"), cols)
	factors.loadFloatStride(f, "combineCall_factorStride")
	sums.loadFloatStride(f, "combineCall_sumsStride")
	sums.start(f, field("combineCall_sums"), rows)

	f.label("group")
	eachSum(func(address, register string) { f.op("VMOVUPS", address, register) })
	factors.start(f, field("combineCall_factors"), rows)
	f.op("MOVQ", matrix, term)
	f.op("MOVQ", field("combineCall_terms"), terms)

	f.label("term")
	for r := range rows {
		f.op("VBROADCASTSS", factors.row(r, 0), factor(r))
	}
	for v := range vectors {
		set.load(f, format, at(v*set.lanes*format.bytes, term), shuffle, value)
		for r := range rows {
			f.op("VFMADD231PS", value, factor(r), sum(r, v))
		}
	}
	place := fmt.Sprintf("%s(%s*8)", field(ringField("streams")), stream)
	f.op("MOVL", terms, stream)
	f.op("ANDL", imm(ringStreams-1), stream)
	f.op("MOVQ", place, ahead)
	for offset := 0; offset < columnGroup*format.bytes; offset += cacheLine {
		f.op("PREFETCHT1", at(offset, ahead))
	}
	f.op("ADDQ", field(ringField("step")), ahead)
	f.op("MOVQ", ahead, place)
	f.op("ADDQ", "BX", term)
	factors.advance(f, "$4", rows)
	f.repeat("term", terms, 1)

	eachSum(func(address, register string) { f.op("VMOVUPS", register, address) })
	sums.advance(f, imm(columnGroup*4), rows)
	f.op("ADDQ", imm(columnGroup*format.bytes), matrix)
	f.repeat("group", cols, columnGroup)
	f.ret()
}
