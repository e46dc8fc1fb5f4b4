package main

import "slices"

// neonStrips emits the integer kernels with SDOT or without. Totals are exact, so both give the same bits.
func neonStrips(f *file, set string, mostRows int, hasSDOT bool) {
	strips(f, set, mostRows, mostRows, func(name string, bits, rows int) {
		f.routine(name, "(call *stripCall)", 8, func(r *routine) { r.dotStrips(bits, rows, hasSDOT) })
	})
}

// A neonStrip is the registers of one strip times some rows of x. A lane is a weight row.
type neonStrip struct {
	*routine
	bits          int
	block         string
	x             []string
	inputs        [][]vreg // each row's group of codes
	totals        []vreg   // of one vector of weight rows
	codes, weight vreg
	// Without SDOT, a total has two lanes for each weight row, and the last two rows are in uppers.
	uppers        []vreg
	quad, product vreg
}

// dotStrips is the kernel of a stripCall.
func (r *routine) dotStrips(bits, rows int, hasSDOT bool) {
	codeBytes := quads * quadBytes * bits / 8
	blockBytes := codeBytes + 2*stripRows
	r.op("MOVD", "call+0(FP)", callRegister)
	sums, sumRows, groups := r.grid(rows, stripRows/neonLanes), r.registers(rows), r.register()
	s := neonStrip{
		routine: r, bits: bits, block: r.loaded(field("stripCall_weights")), x: r.registers(rows),
		inputs: r.grid(rows, columnGroup/neonBytes), totals: r.bank(rows), codes: r.vector(), weight: r.vector(),
	}
	total := s.totalBySDOT
	if !hasSDOT {
		total, s.uppers, s.quad, s.product = s.totalByPairs, r.bank(rows), r.vector(), r.vector()
	}
	strips, xStride := r.loaded(field("stripCall_strips")), r.scaled("stripCall_groups", imm(groupBytes))
	r.point(sumRows, field("stripCall_sums"), r.scaled("stripCall_sumsStride", "$4"))
	prefetch, save := r.lookahead("stripCall", stripStreams, blockBytes)

	r.label("strip")
	for _, sum := range slices.Concat(sums...) {
		r.do(movi0, sum)
	}
	r.point(s.x, field("stripCall_x"), xStride)
	r.op("MOVD", field("stripCall_groups"), groups)

	r.label("group")
	for i, codes := range s.inputs {
		r.loadBank(codes, s.x[i])
	}
	for v := range stripRows / neonLanes {
		total(v)
		weightScales, scale := s.codes, s.weight
		r.widen(weightScales, f16, at(codeBytes+v*neonLanes*f16.bytes, s.block))
		for i, total := range s.totals {
			r.load(scale, 4, at(groupScale, s.x[i]))
			r.do(fmulFirst, scale, weightScales, scale)
			r.do(scvtf, total, total)
			r.do(fmla, sums[i][v], total, scale)
		}
	}
	prefetch()
	r.advance(imm(blockBytes), s.block)
	r.advance(imm(groupBytes), s.x...)
	r.loop("group", groups, 1)

	for i, row := range sums {
		r.storeBank(row, sumRows[i])
	}
	r.advance(imm(4*stripRows), sumRows...)
	r.loop("strip", strips, 1)
	save()
}

// decode sets the weight register to a quad of vector v. Int4 stays 8 too large.
func (s *neonStrip) decode(v, quad int) {
	switch {
	case s.bits == 8:
		s.load(s.weight, neonBytes, at(quad*quadBytes+v*neonBytes, s.block))
	case quad%2 == 0:
		s.load(s.codes, neonBytes, at(quad/2*quadBytes+v*neonBytes, s.block))
		s.do(and, s.weight, s.codes, s.word(0x0f0f0f0f))
	default:
		s.do(ushrBytes4, s.weight, s.codes)
	}
}

func (s *neonStrip) totalBySDOT(v int) {
	for i, total := range s.totals {
		if s.bits == 4 {
			s.broadcast(total, at(groupNibbleOffset, s.x[i]))
		} else {
			s.do(movi0, total)
		}
	}
	for quad := range quads {
		s.decode(v, quad)
		for i, total := range s.totals {
			s.do(sdot(uint32(quad%neonLanes)), total, s.weight, s.inputs[i][quad/neonLanes])
		}
	}
}

func (s *neonStrip) totalByPairs(v int) {
	for _, total := range slices.Concat(s.totals, s.uppers) {
		s.do(movi0, total)
	}
	for quad := range quads {
		s.decode(v, quad)
		for i, total := range s.totals {
			s.do(dup(uint32(quad%neonLanes)), s.quad, s.inputs[i][quad/neonLanes])
			s.do(smull, s.product, s.weight, s.quad)
			s.do(sadalp, total, s.product)
			s.do(smull2, s.product, s.weight, s.quad)
			s.do(sadalp, s.uppers[i], s.product)
		}
	}
	for i, total := range s.totals {
		s.do(addp, total, total, s.uppers[i])
		if s.bits == 4 {
			s.broadcast(s.quad, at(groupNibbleOffset, s.x[i]))
			s.do(add, total, total, s.quad)
		}
	}
}
