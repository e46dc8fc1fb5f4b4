package main

import (
	"fmt"
	"math"
)

// elementwise emits the AVX2 kernels that take whole vectors of eight values.
func elementwise(f *file) {
	for _, format := range []floatFormat{f16, bf16} {
		f.function("widen"+format.name+"AVX2", "(dst []float32, src []byte)", 48)
		loadSlices(f, "dst", "src")
		fill(f, "widen", func() {
			avx2.load(f, format, "(SI)(AX*2)", bf16Shuffle(f), "Y0")
		})
	}

	f.function("narrowF16AVX2", "(dst []byte, src []float32)", 48)
	loadSlices(f, "dst", "src")
	eachVector(f, "narrow", "src_len+32(FP)", func() {
		f.op("VMOVUPS", "(SI)(AX*4)", "Y0")
		f.op("VCVTPS2PH", "$0", "Y0", "(DI)(AX*2)")
	})
	f.ret()

	f.function("addAVX2", "(dst, src []float32)", 48)
	loadSlices(f, "dst", "src")
	fill(f, "add", func() {
		f.op("VMOVUPS", "(DI)(AX*4)", "Y0")
		f.op("VADDPS", "(SI)(AX*4)", "Y0", "Y0")
	})

	widenFP8(f)
	widenE8M0(f)
	zeroOffsets(f)
	gate(f, "swiGLUAVX2", true)
	exponentiate(f)
	roundInt8(f)
	roundInt4(f)
}

// widenFP8 takes pairs of vectors. A code, sign-extended and moved up 7 bits, is
// its value over 256 as F16, but for the exponent's top bit. That must be set for
// NaN only, whose bits are all ones and so carry into it.
func widenFP8(f *file) {
	f.function("widenFP8AVX2", "(dst []float32, src []byte, factor float32)", 52)
	loadSlices(f, "dst", "src")
	f.op("VBROADCASTSS", "factor+48(FP)", "Y2")
	f.op("VMULPS", f.splatFloat("fp8Factor", 256), "Y2", "Y2")
	f.op("VMOVUPS", f.splat("lastCodeBit", 0x00800080), "Y3")
	f.op("VMOVUPS", f.splat("topExponentBit", 0x40004000), "Y4")
	eachVector(f, "widen", "dst_len+8(FP)", func() {
		f.op("PREFETCHT0", "1024(SI)(AX*1)")
		f.op("VPMOVSXBW", "(SI)(AX*1)", "Y0")
		f.op("VPSLLW", "$7", "Y0", "Y0")
		f.op("VPADDW", "Y3", "Y0", "Y1")
		f.op("VPAND", "Y4", "Y1", "Y1")
		f.op("VPXOR", "Y1", "Y0", "Y0")
		f.op("VEXTRACTI128", "$1", "Y0", "X1")
		for i := range 2 {
			f.op("VCVTPH2PS", fmt.Sprint("X", i), avx2.vector(i))
			f.op("VMULPS", "Y2", avx2.vector(i), avx2.vector(i))
			f.op("VMOVUPS", avx2.vector(i), at(32*i, "DI")+"(AX*4)")
		}
		f.op("ADDQ", "$8", "AX")
	})
	f.ret()
}

// widenE8M0 gives infinity for NaN, which spoils a product just as well.
func widenE8M0(f *file) {
	f.function("widenE8M0AVX2", "(dst []float32, src []byte)", 48)
	loadSlices(f, "dst", "src")
	f.op("VMOVUPS", f.splatFloat("leastE8M0", 0x1p-127), "Y1")
	fill(f, "widen", func() {
		f.op("VPMOVZXBD", "(SI)(AX*1)", "Y0")
		f.op("VPSLLD", "$23", "Y0", "Y0")
		f.op("VPMAXSD", "Y1", "Y0", "Y0")
	})
}

func zeroOffsets(f *file) {
	f.function("zeroOffsetsAVX2", "(dst, scales []float32, zeros []byte, shift int)", 80)
	loadSlices(f, "dst", "scales", "zeros")
	f.op("VMOVQ", "shift+72(FP)", "X1")
	f.op("VMOVUPS", f.splat("middleCode", 8), "Y2")
	fill(f, "offset", func() {
		f.op("VMOVUPS", "(DX)(AX*4)", "Y0")
		f.op("VPSRLD", "X1", "Y0", "Y0")
		f.op("VPAND", f.splat("nibble0", 0xf), "Y0", "Y0")
		f.op("VPSUBD", "Y0", "Y2", "Y0")
		f.op("VCVTDQ2PS", "Y0", "Y0")
		f.op("VMULPS", "(SI)(AX*4)", "Y0", "Y0")
	})
}

// gate emits a kernel that multiplies up by the sigmoid of gate, or by its SiLU.
func gate(f *file, name string, silu bool) {
	f.function(name, "(dst, gate, up []float32)", 72)
	loadSlices(f, "dst", "gate", "up")
	fill(f, "gate", func() {
		f.op("VMOVUPS", "(SI)(AX*4)", "Y4")
		f.op("VXORPS", f.splat("signBit", 1<<31), "Y4", "Y0")
		exp(f)
		f.op("VADDPS", f.splatFloat("one", 1), "Y0", "Y0")
		if !silu {
			f.op("VMOVUPS", f.splatFloat("one", 1), "Y4")
		}
		f.op("VDIVPS", "Y0", "Y4", "Y0")
		f.op("VMULPS", "(DX)(AX*4)", "Y0", "Y0")
	})
}

func exponentiate(f *file) {
	const largest, sum, scale = "Y4", "Y5", "Y6"
	f.function("exponentiateAVX2", "(x []float32, scale float32) float32", 36)
	f.op("MOVQ", "x_base+0(FP)", "DI")
	f.op("VBROADCASTSS", "scale+24(FP)", scale)
	f.op("VMOVUPS", "(DI)", largest)
	eachVector(f, "largest", "x_len+8(FP)", func() { f.op("VMAXPS", "(DI)(AX*4)", largest, largest) })
	fold(f, "VMAXPS", largest, "Y0")
	avx2.zero(f, sum)
	eachVector(f, "exponentiate", "x_len+8(FP)", func() {
		f.op("VMOVUPS", "(DI)(AX*4)", "Y0")
		f.op("VSUBPS", largest, "Y0", "Y0")
		f.op("VMULPS", scale, "Y0", "Y0")
		exp(f)
		f.op("VMOVUPS", "Y0", "(DI)(AX*4)")
		f.op("VADDPS", "Y0", sum, sum)
	})
	fold(f, "VADDPS", sum, "Y0")
	f.op("VMOVSS", "X5", "ret+32(FP)")
	f.ret()
}

const (
	expFloor, expCeiling, expDegree = -60, 89, 7
	ln2High                         = 0.693359375 // few enough bits that n times it is exact
)

func expCoefficient(power int) float32 { return float32(1 / math.Gamma(float64(power+1))) }

// exp replaces Y0 by its exponential, using Y1 to Y3. It writes x as n·ln 2 + r
// and sums the series of exp(r) to a relative error under 2e-7. NaN stays NaN.
// Results under 1e-26 become 0, since subnormal products are slow, and those over
// 2.4e38 become infinite.
func exp(f *file) {
	f.op("VCMPPS", "$5", f.splatFloat("expFloor", expFloor), "Y0", "Y3") // not less than
	f.op("VANDPS", "Y3", "Y0", "Y0")
	f.op("VMOVUPS", f.splatFloat("expCeiling", expCeiling), "Y1")
	f.op("VMINPS", "Y0", "Y1", "Y0") // in this order, NaN passes
	f.op("VMULPS", f.splatFloat("log2E", math.Log2E), "Y0", "Y1")
	f.op("VROUNDPS", "$0", "Y1", "Y1")
	f.op("VFNMADD231PS", f.splatFloat("ln2High", ln2High), "Y1", "Y0")
	f.op("VFNMADD231PS", f.splatFloat("ln2Low", math.Ln2-ln2High), "Y1", "Y0")
	coefficient := func(power int) string {
		return f.splatFloat(fmt.Sprint("expSeries", power), expCoefficient(power))
	}
	f.op("VMOVUPS", coefficient(expDegree), "Y2")
	for power := expDegree - 1; power >= 0; power-- {
		f.op("VFMADD213PS", coefficient(power), "Y0", "Y2")
	}
	f.op("VCVTPS2DQ", "Y1", "Y1")
	f.op("VPSLLD", "$23", "Y1", "Y1")
	f.op("VPADDD", f.splatFloat("one", 1), "Y1", "Y1")
	f.op("VMULPS", "Y1", "Y2", "Y0")
	f.op("VANDPS", "Y3", "Y0", "Y0")
}

// loadSlices points DI, SI and DX at the first arguments, which are slices with these names.
func loadSlices(f *file, names ...string) {
	for i, name := range names {
		f.op("MOVQ", fmt.Sprintf("%s_base+%d(FP)", name, 24*i), []string{"DI", "SI", "DX"}[i])
	}
}

// fill sets each vector of the argument dst to what compute leaves in Y0, and returns.
func fill(f *file, label string, compute func()) {
	eachVector(f, label, "dst_len+8(FP)", func() {
		compute()
		f.op("VMOVUPS", "Y0", "(DI)(AX*4)")
	})
	f.ret()
}

// eachVector runs body with AX counting values, up to length.
func eachVector(f *file, label, length string, body func()) {
	f.op("MOVQ", length, "CX")
	f.op("XORQ", "AX", "AX")
	f.op("JMP", label+"Test")
	f.label(label)
	body()
	f.op("ADDQ", "$8", "AX")
	f.label(label + "Test")
	f.op("CMPQ", "AX", "CX")
	f.op("JLT", label)
}

// fold combines the lanes of a 256-bit register, and leaves the result in all of them.
func fold(f *file, mnemonic, register, temporary string) {
	f.op("VPERM2F128", "$1", register, register, temporary)
	f.op(mnemonic, temporary, register, register)
	for _, order := range []string{"$0x4e", "$0xb1"} {
		f.op("VPSHUFD", order, register, temporary)
		f.op(mnemonic, temporary, register, register)
	}
}
