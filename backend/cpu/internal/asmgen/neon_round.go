package main

import "math"

// neonRounding emits quant.RoundInt8 and quant.RoundInt4 over whole groups.
func neonRounding(f *file) {
	f.routine("roundInt8NEON", roundingSignature, 60, func(r *routine) { r.rounding(r.roundInt8) })
	f.routine("roundInt4NEON", roundingSignature, 60, func(r *routine) { r.rounding(r.roundInt4) })
}

// rounding has group replace 32 values by their codes, and store the group's other fields.
func (r *routine) rounding(group func(values []vreg, dst string)) {
	dst, src, v := r.loaded("dst_base+0(FP)"), r.loaded("src_base+24(FP)"), r.bank(columnGroup/neonLanes)
	step := r.loaded("step+48(FP)")
	r.op("MOVD", imm(groupBytes), temporary)
	r.op("MUL", temporary, step)
	r.each("group", "src_len+32(FP)", columnGroup, func() {
		r.loadBank(v, src)
		group(v, dst)
		for i := range 4 {
			r.do(uzp1Halves, v[i], v[2*i], v[2*i+1])
		}
		for i := range 2 {
			r.do(uzp1Bytes, v[i], v[2*i], v[2*i+1])
			r.do(tbl, v[i], v[i], r.constant(evensFirst))
		}
		r.storeBank(v[:2], dst)
		r.advance(imm(4*columnGroup), src)
		r.advance(step, dst)
	})
}

// largest returns a register with the largest key of the values, or else least, in all
// its lanes. Keys are compared as integers, so that NaN wins and reaches the scale.
func (r *routine) largest(values []vreg, least uint32, key func(dst, value vreg)) vreg {
	result, candidate := r.vector(), r.vector()
	r.move(result, r.word(least))
	for _, v := range values {
		key(candidate, v)
		r.do(umax, result, result, candidate)
	}
	r.do(umaxv, result, result)
	r.do(dup(0), result, result)
	return result
}

func (r *routine) roundInt8(values []vreg, dst string) {
	magnitude := r.largest(values, math.Float32bits(smallestMagnitude), func(dst, value vreg) { r.do(fabs, dst, value) })
	scale, inverse, halves := r.vector(), r.vector(), r.bank(2)
	r.do(fdiv, inverse, r.float(127), magnitude)
	r.do(fdiv, scale, magnitude, r.float(127))
	r.store(scale, 4, at(groupScale, dst))
	r.do(movi0, halves[0])
	r.do(movi0, halves[1])
	for i, v := range values {
		r.do(fmul, v, v, inverse)
		r.do(fcvtns, v, v)
		r.do(sub, halves[2*i/len(values)], halves[2*i/len(values)], v)
	}
	offsets, bias := halves[0], halves[1]
	r.do(addp, offsets, halves[0], halves[1])
	r.do(addp, offsets, offsets, offsets)
	r.broadcast(bias, "bias+56(FP)")
	r.do(mul, offsets, offsets, bias)
	r.store(offsets, 8, at(groupHalfOffsets, dst))
	r.do(addp, offsets, offsets, offsets)
	r.store(offsets, 4, at(groupOffset, dst))
}

func (r *routine) roundInt4(values []vreg, dst string) {
	code, spare, squares, products := r.vector(), r.vector(), r.vector(), r.bank(2)
	rotateLeft := func(bits uint32, dst, src vreg) {
		r.do(ushr(32-bits), spare, src)
		r.do(shl(bits), dst, src)
		r.do(orr, dst, dst, spare)
	}
	inverse := r.largest(values, math.Float32bits(smallestMagnitude)<<1, func(dst, value vreg) { rotateLeft(1, dst, value) })
	rotateLeft(31, inverse, inverse)
	r.do(fdiv, inverse, r.float(-8), inverse)
	for _, sum := range []vreg{squares, products[0], products[1]} {
		r.do(movi0, sum)
	}
	for i, v := range values {
		r.do(fmul, code, v, inverse)
		r.do(fmin, code, code, r.float(7))
		r.do(frintn, code, code)
		r.do(fmul, spare, v, code)
		r.do(fadd, products[i%2], products[i%2], spare)
		r.do(fmla, squares, code, code)
		r.do(fcvtns, v, code)
	}
	scale := products[0]
	r.do(fadd, scale, products[0], products[1])
	r.sumFloats(scale, spare)
	r.sumFloats(squares, spare)
	r.do(fmax, squares, squares, r.float(1))
	r.do(fdiv, scale, scale, squares)
	r.store(scale, 4, at(groupScale, dst))
}
