package main

import (
	"fmt"
	"math"
)

// neonElementwise emits the twins of elementwise's kernels, whose comments give the methods.
func neonElementwise(f *file) {
	for _, format := range []floatFormat{f16, bf16} {
		f.routine("widen"+format.name+"NEON", "(dst []float32, src []byte)", 48, func(r *routine) {
			src := r.loaded("src_base+24(FP)")
			r.fill(func(v vreg) {
				r.widen(v, format, at(0, src))
				r.advance(imm(neonLanes*format.bytes), src)
			})
		})
	}
	f.routine("narrowF16NEON", "(dst []byte, src []float32)", 48, func(r *routine) {
		dst, src, v := r.loaded("dst_base+0(FP)"), r.loaded("src_base+24(FP)"), r.vector()
		r.each("narrow", "src_len+32(FP)", neonLanes, func() {
			r.next(v, src)
			r.do(fcvtn, v, v)
			r.op("FMOVD.P", v.scalar(), at(neonLanes*f16.bytes, dst))
		})
	})
	f.routine("addNEON", "(dst, src []float32)", 48, func(r *routine) {
		old, src, term := r.loaded("dst_base+0(FP)"), r.loaded("src_base+24(FP)"), r.vector()
		r.fill(func(v vreg) {
			r.next(v, old)
			r.next(term, src)
			r.do(fadd, v, v, term)
		})
	})
	f.routine("widenFP8NEON", "(dst []float32, src []byte, factor float32)", 52, (*routine).widenFP8)
	f.routine("widenE8M0NEON", "(dst []float32, src []byte)", 48, (*routine).widenE8M0)
	f.routine("zeroOffsetsNEON", "(dst, scales []float32, zeros []byte, shift int)", 80, (*routine).zeroOffsets)
	f.routine("swiGLUNEON", "(dst, gate, up []float32)", 72, func(r *routine) { r.gate(true) })
	f.routine("exponentiateNEON", "(x []float32, scale float32) float32", 36, (*routine).exponentiate)
}

// next loads a vector, and moves the pointer past it.
func (r *routine) next(v vreg, pointer string) { r.op("FMOVQ.P", at(neonBytes, pointer), v.scalar()) }

// fill sets each vector of the argument dst to what compute leaves in v.
func (r *routine) fill(compute func(v vreg)) {
	dst, v := r.loaded("dst_base+0(FP)"), r.vector()
	r.each("fill", "dst_len+8(FP)", neonLanes, func() {
		compute(v)
		r.op("FMOVQ.P", v.scalar(), at(neonBytes, dst))
	})
}

func (r *routine) widenFP8() {
	dst, src := r.loaded("dst_base+0(FP)"), r.loaded("src_base+24(FP)")
	factor, halves, carry, values := r.vector(), r.vector(), r.vector(), r.bank(2)
	r.broadcast(factor, "factor+48(FP)")
	r.do(fmul, factor, factor, r.float(256))
	r.each("widen", "dst_len+8(FP)", 2*neonLanes, func() {
		r.op("FMOVD.P", at(2*neonLanes, src), halves.scalar())
		r.do(sshll7, halves, halves)
		r.do(addHalves, carry, halves, r.word(0x00800080))
		r.do(and, carry, carry, r.word(0x40004000))
		r.do(eor, halves, halves, carry)
		for i, convert := range []opcode{fcvtl, fcvtl2} {
			r.do(convert, values[i], halves)
			r.do(fmul, values[i], values[i], factor)
		}
		r.storeBank(values, dst)
		r.advance(imm(2*neonBytes), dst)
	})
}

func (r *routine) widenE8M0() {
	src, toTopBytes := r.loaded("src_base+24(FP)"), r.constant([neonLanes]uint32{0x00ffffff, 0x01ffffff, 0x02ffffff, 0x03ffffff})
	r.fill(func(v vreg) {
		r.op("FMOVS.P", at(neonLanes, src), v.scalar())
		r.do(tbl, v, v, toTopBytes)
		r.do(ushr(1), v, v)
		r.do(umax, v, v, r.float(0x1p-127))
	})
}

func (r *routine) zeroOffsets() {
	scales, zeros, shift, scale := r.loaded("scales_base+24(FP)"), r.loaded("zeros_base+48(FP)"), r.vector(), r.vector()
	r.op("NEG", r.loaded("shift+72(FP)"), temporary) // to shift right
	r.op("VDUP", temporary, fmt.Sprintf("V%d.S4", shift))
	r.fill(func(v vreg) {
		r.next(v, zeros)
		r.next(scale, scales)
		r.do(ushl, v, v, shift)
		r.do(and, v, v, r.word(0xf))
		r.do(sub, v, r.word(8), v)
		r.do(scvtf, v, v)
		r.do(fmul, v, v, scale)
	})
}

// gate multiplies up by the sigmoid of gate, or by its SiLU.
func (r *routine) gate(silu bool) {
	gates, ups, input, spare := r.loaded("gate_base+24(FP)"), r.loaded("up_base+48(FP)"), r.vector(), r.bank(expSpares)
	numerator := r.float(1)
	if silu {
		numerator = input
	}
	r.fill(func(v vreg) {
		r.next(input, gates)
		r.do(fneg, v, input)
		r.exp(v, spare)
		r.do(fadd, v, v, r.float(1))
		r.do(fdiv, v, numerator, v)
		r.next(input, ups)
		r.do(fmul, v, v, input)
	})
}

func (r *routine) exponentiate() {
	x, v, largest, sum, scale, spare := r.loaded("x_base+0(FP)"), r.vector(), r.vector(), r.vector(), r.vector(), r.bank(expSpares)
	r.broadcast(scale, "scale+24(FP)")
	r.load(largest, neonBytes, at(0, x))
	r.each("largest", "x_len+8(FP)", 2*neonLanes, func() {
		r.next(v, x)
		r.next(sum, x)
		r.do(fmax, v, v, sum)
		r.do(fmax, largest, largest, v)
	})
	r.do(fmaxv, largest, largest)
	r.do(dup(0), largest, largest)
	r.do(movi0, sum)
	r.op("MOVD", "x_base+0(FP)", x)
	r.each("exponentiate", "x_len+8(FP)", neonLanes, func() {
		r.load(v, neonBytes, at(0, x))
		r.do(fsub, v, v, largest)
		r.do(fmul, v, v, scale)
		r.exp(v, spare)
		r.op("FMOVQ.P", v.scalar(), at(neonBytes, x))
		r.do(fadd, sum, sum, v)
	})
	r.sumFloats(sum, v)
	r.store(sum, 4, "ret+32(FP)")
}

// sumFloats leaves (v₀ + v₂) + (v₁ + v₃) in the first lane.
func (r *routine) sumFloats(v, spare vreg) {
	r.do(ext8, spare, v, v)
	r.do(fadd, v, v, spare)
	r.do(faddp, v, v, v)
}

const expSpares = 4

// exp replaces x by its exponential, with the method and limits of the function exp.
func (r *routine) exp(x vreg, spare []vreg) {
	tiny, n := spare[0], spare[1]
	r.do(fcmgt, tiny, r.float(expFloor), x)
	r.do(fmin, x, x, r.float(expCeiling))
	r.do(fmul, n, x, r.float(math.Log2E))
	r.do(frintn, n, n)
	r.do(fmls, x, n, r.float(ln2High))
	r.do(fmls, x, n, r.float(math.Ln2-ln2High))
	series := r.polynomial(x, expDegree, expCoefficient, spare[2:])
	r.do(fcvtns, n, n)
	r.do(shl(23), n, n)
	r.do(add, n, n, r.float(1))
	r.do(fmul, x, series, n)
	r.do(bic, x, x, tiny)
}

// polynomial goes by Horner's rule, and returns which of two spare registers has the result.
func (r *routine) polynomial(x vreg, degree int, coefficient func(power int) float32, spare []vreg) vreg {
	result := r.float(coefficient(degree))
	for power := degree - 1; power >= 0; power-- {
		r.move(spare[power%2], r.float(coefficient(power)))
		r.do(fmla, spare[power%2], result, x)
		result = spare[power%2]
	}
	return result
}
