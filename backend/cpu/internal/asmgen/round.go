package main

import (
	"math"
	"slices"
)

const (
	smallestMagnitude = 1e-30
	roundingSignature = "(dst []int8Group, src []float32, step int, bias int32)"
)

// evensFirst is the shuffle that puts the even columns of each eight before the odd ones.
var evensFirst = [4]uint32{0x06040200, 0x07050301, 0x0e0c0a08, 0x0f0d0b09}

// rounding emits a kernel whose group function finds 32 values in Y0 to Y3, and leaves their codes there.
func rounding(f *file, name string, group func()) {
	f.function(name, roundingSignature, 60)
	f.op("MOVQ", "dst_base+0(FP)", "DI")
	f.op("MOVQ", "src_len+32(FP)", "CX")
	f.op("MOVQ", "step+48(FP)", "DX")
	f.op("IMULQ", imm(groupBytes), "DX")
	f.op("MOVQ", "src_base+24(FP)", "SI")
	f.op("VMOVDQU", f.table("groupOrder", 0, 4, 1, 5, 2, 6, 3, 7), "Y9")
	f.label("group")
	for i := range 4 {
		f.op("VMOVUPS", at(32*i, "SI"), avx2.vector(i))
	}
	group()
	f.op("VPACKSSDW", "Y1", "Y0", "Y0")
	f.op("VPACKSSDW", "Y3", "Y2", "Y2")
	f.op("VPACKSSWB", "Y2", "Y0", "Y0")
	f.op("VPERMD", "Y0", "Y9", "Y0")
	f.op("VPSHUFB", f.table("evensFirst", slices.Repeat(evensFirst[:], 2)...), "Y0", "Y0")
	f.op("VMOVDQU", "Y0", "(DI)")
	f.op("ADDQ", imm(4*columnGroup), "SI")
	f.op("ADDQ", "DX", "DI")
	f.repeat("group", "CX", columnGroup)
	f.ret()
}

// roundInt8 emits quant.RoundInt8 over whole groups. Magnitudes are compared as
// integers, so that NaN wins and reaches the scale.
func roundInt8(f *file) {
	rounding(f, "roundInt8AVX2", func() {
		f.op("VMOVUPS", f.splatFloat("largestCode", 127), "Y8")
		f.op("VMOVUPS", f.splatFloat("smallestMagnitude", smallestMagnitude), "Y4")
		for i := range 4 {
			f.op("VPAND", f.splat("magnitudeBits", 0x7fffffff), avx2.vector(i), "Y5")
			f.op("VPMAXSD", "Y5", "Y4", "Y4")
		}
		fold(f, "VPMAXSD", "Y4", "Y5")
		f.op("VDIVSS", "X8", "X4", "X5")
		f.op("VMOVSS", "X5", at(groupScale, "DI"))
		f.op("VDIVPS", "Y4", "Y8", "Y4")
		for i := range 4 {
			f.op("VMULPS", "Y4", avx2.vector(i), avx2.vector(i))
			f.op("VCVTPS2DQ", avx2.vector(i), avx2.vector(i))
		}
		f.op("VPADDD", "Y1", "Y0", "Y5")
		f.op("VPADDD", "Y3", "Y2", "Y6")
		f.op("VPHADDD", "Y6", "Y5", "Y6")
		f.op("VEXTRACTI128", "$1", "Y6", "X5")
		f.op("VPADDD", "X5", "X6", "X6")
		f.op("VPHADDD", "X6", "X6", "X6")
		f.op("MOVL", "bias+56(FP)", "AX")
		f.op("NEGL", "AX")
		f.op("VMOVD", "AX", "X5")
		f.op("VPBROADCASTD", "X5", "X5")
		f.op("VPMULLD", "X5", "X6", "X6")
		f.op("VMOVQ", "X6", at(groupHalfOffsets, "DI"))
		f.op("VPHADDD", "X6", "X6", "X6")
		f.op("VMOVD", "X6", at(groupOffset, "DI"))
	})
}

// roundInt4 emits quant.RoundInt4 over whole groups.
func roundInt4(f *file) {
	const extreme, temporary, products, squares, code = "Y4", "Y5", "Y6", "Y7", "Y8"
	rotateLeft := func(bits int, src, dst string) {
		f.op("VPSRLD", imm(32-bits), src, code)
		f.op("VPSLLD", imm(bits), src, dst)
		f.op("VPOR", code, dst, dst)
	}
	rounding(f, "roundInt4AVX2", func() {
		f.op("VMOVUPS", f.splat("smallestExtreme", math.Float32bits(smallestMagnitude)<<1), extreme)
		for i := range 4 {
			rotateLeft(1, avx2.vector(i), temporary)
			f.op("VPMAXUD", temporary, extreme, extreme)
		}
		fold(f, "VPMAXUD", extreme, temporary)
		rotateLeft(31, extreme, extreme)
		f.op("VMOVUPS", f.splatFloat("extremeCode", -8), temporary)
		f.op("VDIVPS", extreme, temporary, extreme)
		avx2.zero(f, products)
		avx2.zero(f, squares)
		for i := range 4 {
			f.op("VMULPS", extreme, avx2.vector(i), code)
			f.op("VMINPS", f.splatFloat("largestNibble", 7), code, code)
			f.op("VROUNDPS", "$0", code, code)
			f.op("VMULPS", code, avx2.vector(i), temporary)
			f.op("VADDPS", temporary, products, products)
			f.op("VFMADD231PS", code, code, squares)
			f.op("VCVTPS2DQ", code, avx2.vector(i))
		}
		fold(f, "VADDPS", products, temporary)
		fold(f, "VADDPS", squares, temporary)
		f.op("VMAXPS", f.splatFloat("one", 1), squares, squares)
		f.op("VDIVSS", "X7", "X6", "X6")
		f.op("VMOVSS", "X6", at(groupScale, "DI"))
	})
}
