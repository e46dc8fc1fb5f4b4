package main

// neonDelta emits the twins of delta's kernels, whose comments give the methods.
func neonDelta(f *file) {
	f.routine("addProductsNEON", "(dst, x, y []float32)", 72, func(r *routine) {
		old, x, y, factors := r.loaded("dst_base+0(FP)"), r.loaded("x_base+24(FP)"), r.loaded("y_base+48(FP)"), r.bank(2)
		r.fill(func(v vreg) {
			r.next(v, old)
			r.next(factors[0], x)
			r.next(factors[1], y)
			r.do(fmla, v, factors[0], factors[1])
		})
	})
	f.routine("sigmoidGateNEON", "(dst, gate, up []float32)", 72, func(r *routine) { r.gate(false) })
	f.routine("decaysNEON", "(dst, x, bias []float32, rate float32)", 76, (*routine).decays)
	f.routine("correctNEON", "(dst, src, decay, key, correction []float32)", 120, (*routine).correct)
}

func (r *routine) decays() {
	x, bias, z, rate, spare := r.loaded("x_base+24(FP)"), r.loaded("bias_base+48(FP)"), r.vector(), r.vector(), r.bank(expSpares)
	ratio, square := spare[0], spare[1]
	r.broadcast(rate, "rate+72(FP)")
	r.do(fneg, rate, rate)
	r.fill(func(v vreg) {
		r.next(z, x)
		r.next(v, bias)
		r.do(fadd, z, z, v)
		r.do(orr, v, z, r.word(1<<31))
		r.exp(v, spare)
		r.do(fadd, ratio, v, r.float(2))
		r.do(fdiv, ratio, v, ratio)
		r.do(fmul, square, ratio, ratio)
		series := r.polynomial(square, atanhTerms-1, atanhCoefficient, spare[2:])
		r.do(fmax, v, z, r.float(0))
		r.do(fmla, v, ratio, series)
		r.do(fmul, v, v, rate)
		r.exp(v, spare)
	})
}

func (r *routine) correct() {
	const rowBytes = 4 * columnGroup
	dst, src, decays, keys := r.loaded("dst_base+0(FP)"), r.loaded("src_base+24(FP)"), r.loaded("decay_base+48(FP)"), r.loaded("key_base+72(FP)")
	correction, row, decay, key := r.bank(columnGroup/neonLanes), r.bank(columnGroup/neonLanes), r.vector(), r.vector()
	r.loadBank(correction, r.loaded("correction_base+96(FP)"))
	r.each("row", "decay_len+56(FP)", 1, func() {
		r.op("FMOVS.P", at(4, decays), decay.scalar())
		r.op("FMOVS.P", at(4, keys), key.scalar())
		for offset := 0; offset < rowBytes; offset += cacheLine {
			r.op("PRFM", at(32*rowBytes+offset, src), "PLDL2KEEP")
		}
		r.loadBank(row, src)
		for i, v := range row {
			r.do(fmulFirst, v, v, decay)
			r.do(fmlaFirst, v, correction[i], key)
		}
		r.storeBank(row, dst)
		r.advance(imm(rowBytes), src, dst)
	})
}
