package main

import "fmt"

// delta emits the AVX2 kernels of recurrent attention.
func delta(f *file) {
	f.function("addProductsAVX2", "(dst, x, y []float32)", 72)
	loadSlices(f, "dst", "x", "y")
	fill(f, "multiply", func() {
		f.op("VMOVUPS", "(DI)(AX*4)", "Y0")
		f.op("VMOVUPS", "(SI)(AX*4)", "Y1")
		f.op("VFMADD231PS", "(DX)(AX*4)", "Y1", "Y0")
	})

	gate(f, "sigmoidGateAVX2", false)
	decays(f)
	correct(f)
}

const atanhTerms = 8

func atanhCoefficient(term int) float32 { return 2 / float32(2*term+1) }

// decays takes softplus(z) as max(z, 0) + 2·atanh(e/(2 + e)), with e = exp(−|z|). That series gains a digit with each term.
func decays(f *file) {
	const z, ratio, square, rate = "Y4", "Y5", "Y6", "Y7"
	f.function("decaysAVX2", "(dst, x, bias []float32, rate float32)", 76)
	loadSlices(f, "dst", "x", "bias")
	f.op("VBROADCASTSS", "rate+72(FP)", rate)
	f.op("VXORPS", f.splat("signBit", 1<<31), rate, rate)
	fill(f, "decay", func() {
		f.op("VMOVUPS", "(SI)(AX*4)", z)
		f.op("VADDPS", "(DX)(AX*4)", z, z)
		f.op("VORPS", f.splat("signBit", 1<<31), z, "Y0")
		exp(f)
		f.op("VADDPS", f.splatFloat("two", 2), "Y0", ratio)
		f.op("VDIVPS", ratio, "Y0", ratio)
		f.op("VMAXPS", f.splatFloat("leastRatio", 1e-10), ratio, square) // whose square is not subnormal
		f.op("VMULPS", square, square, square)
		coefficient := func(term int) string { return f.splatFloat(fmt.Sprint("atanhSeries", term), atanhCoefficient(term)) }
		f.op("VMOVUPS", coefficient(atanhTerms-1), "Y1")
		for term := atanhTerms - 2; term >= 0; term-- {
			f.op("VFMADD213PS", coefficient(term), square, "Y1")
		}
		f.op("VMAXPS", f.splatFloat("zero", 0), z, "Y0")
		f.op("VFMADD231PS", ratio, "Y1", "Y0")
		f.op("VMULPS", rate, "Y0", "Y0")
		exp(f)
	})
}

func correct(f *file) {
	const decay, key, value, vectors, rowBytes = "Y4", "Y5", "Y6", columnGroup / 8, 4 * columnGroup
	f.function("correctAVX2", "(dst, src, decay, key, correction []float32)", 120)
	loadSlices(f, "dst", "src", "decay")
	f.op("MOVQ", "decay_len+56(FP)", "CX")
	f.op("MOVQ", "key_base+72(FP)", "BX")
	f.op("MOVQ", "correction_base+96(FP)", "AX")
	for v := range vectors {
		f.op("VMOVUPS", at(32*v, "AX"), avx2.vector(v))
	}
	f.label("row")
	f.op("VBROADCASTSS", "(DX)", decay)
	f.op("VBROADCASTSS", "(BX)", key)
	for offset := 0; offset < rowBytes; offset += cacheLine {
		f.op("PREFETCHT1", at(32*rowBytes+offset, "SI"))
	}
	for v := range vectors {
		f.op("VMULPS", at(32*v, "SI"), decay, value)
		f.op("VFMADD231PS", avx2.vector(v), key, value)
		f.op("VMOVUPS", value, at(32*v, "DI"))
	}
	f.op("ADDQ", imm(rowBytes), "SI")
	f.op("ADDQ", imm(rowBytes), "DI")
	f.op("ADDQ", "$4", "DX")
	f.op("ADDQ", "$4", "BX")
	f.repeat("row", "CX", 1)
	f.ret()
}
