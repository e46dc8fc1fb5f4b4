package main

import (
	"fmt"
	"math"
)

const neonPackedRows, neonBlockCols = 6, blockVectors * neonLanes

// neonPacked emits the kernels of packedCall, and a function that puts them in a kernelSet.
func neonPacked(f *file) {
	const signature = "(call *packedCall)"
	table := "func setNEONPacked(k *kernelSet) {\n"
	entry := func(format string, power int, column func(v, lane int) int, kernel func(name string, rows int)) {
		names := family("dotPacked"+format, "NEON", 1, neonPackedRows, kernel)
		table += fmt.Sprintf("k.packed%s = &packedKernels{\n%s}\n", format, packedFields(names, neonLanes, column, func(int) int { return power }))
	}

	// The 4-bit formats differ only in the table of values that they bring to these.
	shared := func(rows int) string { return fmt.Sprintf("dotNibblesx%d<>(SB)", rows) }
	for rows := 1; rows <= neonPackedRows; rows++ {
		fmt.Fprintf(&f.code, "\nTEXT %s, NOSPLIT, $0-8\n", shared(rows))
		f.body(func(r *routine) { r.dotPacked(4, rows) })
	}
	nibbles := func(format string, values []float32) {
		entry(format, 0, func(v, lane int) int { return lane*blockVectors + v%4*2 + v/4 }, func(name string, rows int) {
			f.function(name, signature, 8)
			f.setVector(lowBytes, bytesOf(values, 2))
			f.setVector(highBytes, bytesOf(values, 3))
			f.op("JMP", shared(rows))
		})
	}
	nibbles("Int4", int4Values)
	nibbles("FP4", e2m1Values)
	entry("FP8", -8, func(v, lane int) int { return v*neonLanes + lane }, func(name string, rows int) {
		f.routine(name, signature, 8, func(r *routine) { r.dotPacked(8, rows) })
	})
	f.declarations.WriteString(table + "}\n\n")
}

// These hold the two bytes of each 4-bit code's value as BF16, which is exact.
const lowBytes, highBytes vreg = 0, 1

// bytesOf returns one byte of each of 16 floats.
func bytesOf(values []float32, place int) (words [neonLanes]uint32) {
	for i, value := range values {
		words[i/4] |= math.Float32bits(value) >> (8 * place) & 0xff << (i % 4 * 8)
	}
	return words
}

// dotPacked is the kernel of a packedCall. A band of weight rows shares each load of x.
func (r *routine) dotPacked(bits, rows int) {
	band, codeBytes := packedTileRows, neonBlockCols*bits/8
	if rows > 2 {
		band /= 2
	}
	r.op("MOVD", "call+0(FP)", callRegister)
	decode, loadScales := r.decodeFP8, func(v vreg, address string) { r.load(v, 4, address) }
	addScaled := fmlaFirst
	if bits == 4 {
		r.vectors = highBytes + 1
		decode, loadScales, addScaled = r.decodeNibbles, r.laneScales(), fmla
	}
	totals, states, values, input := r.grid(rows, band), r.grid(band, 2), r.bank(band), r.vector()
	weights, scales, x, col := r.registers(packedTileRows), r.registers(packedTileRows), r.registers(rows), r.register()
	sums, cols, shift := r.loaded(field("packedCall_sums")), r.loaded(field("packedCall_cols")), r.loaded(field("packedCall_shift"))
	ahead, step := r.loaded(field("packedCall_scalesAhead")), r.loaded(field("packedCall_scalesStep"))
	weightStride, scaleStride := r.scaled("packedCall_weightStride", field("packedCall_spread")), r.scaled("packedCall_scaleStride", field("packedCall_spread"))

	r.label("tile")
	r.point(weights, field("packedCall_weights"), weightStride)
	r.point(scales, field("packedCall_scales"), scaleStride+"<<2")
	r.op("MOVD", field("packedCall_xStride"), temporary)
	r.point(x, field("packedCall_x"), temporary+"<<2")
	r.op("MOVD", "ZR", col)

	r.label("line")
	for _, row := range weights {
		r.op("PRFM", at(prefetchDistance, row), "PLDL1KEEP")
	}
	r.label("block")
	r.op("LSR", shift, col, temporary)
	r.op("LSL", "$2", temporary)
	for first := 0; first < packedTileRows; first += band {
		for v := range blockVectors {
			for w, value := range values {
				decode(value, states[w], weights[first+w], v)
			}
			multiply := fmla
			if v == 0 {
				multiply = fmul
			}
			for i, row := range totals {
				r.load(input, neonBytes, at(v*neonBytes, x[i]))
				for w, total := range row {
					r.do(multiply, total, values[w], input)
				}
			}
		}
		for w, scale := range values {
			loadScales(scale, fmt.Sprintf("(%s)(%s)", scales[first+w], temporary))
		}
		for i, row := range totals {
			for w := 0; w < band; w += 2 {
				address, both := at((i*packedTileRows+first+w)*neonBytes, sums), states[w]
				r.op("FLDPQ", address, pair(both))
				r.do(addScaled, both[0], row[w], values[w])
				r.do(addScaled, both[1], row[w+1], values[w+1])
				r.op("FSTPQ", pair(both), address)
			}
		}
	}
	r.op("PRFM", at(0, ahead), "PLDL2KEEP")
	r.advance(step, ahead)
	r.advance(imm(codeBytes), weights...)
	r.advance(imm(blockVectors*neonBytes), x...)
	r.advance(imm(neonBlockCols), col)
	r.op("CMP", cols, col)
	r.op("BGE", "next")
	r.op("TST", imm(cacheLine*8/bits-1), col)
	r.op("BNE", "block")
	r.op("JMP", "line")

	// The call's pointers must not pass their slices, since the garbage collector sees them.
	r.label("next")
	r.op("MOVD", field("packedCall_tiles"), col)
	r.op("SUBS", "$1", col)
	r.op("MOVD", col, field("packedCall_tiles"))
	r.op("BLE", "done")
	r.advanceField("packedCall_weights", "packedCall_weightStride", 0, col)
	r.advanceField("packedCall_scales", "packedCall_scaleStride", 2, col)
	r.op("MOVD", field("packedCall_sumsStride"), temporary)
	r.advance(temporary+"<<2", sums)
	r.op("JMP", "tile")

	r.label("done")
	r.op("MOVD", ahead, field("packedCall_scalesAhead"))
}

func (r *routine) advanceField(pointer, stride string, shift int, spare string) {
	r.op("MOVD", field(pointer), spare)
	r.op("MOVD", field(stride), temporary)
	r.advance(fmt.Sprint(temporary, "<<", shift), spare)
	r.op("MOVD", spare, field(pointer))
}

// laneScales returns the emitter of a load that gives each lane its scale. A block has at most two.
func (r *routine) laneScales() func(v vreg, address string) {
	order := r.vector() // the bytes of each lane's scale
	r.load(order, neonBytes, field("packedCall_laneScales"))
	r.do(mul, order, order, r.word(0x04040404))
	r.do(add, order, order, r.word(0x03020100))
	return func(v vreg, address string) {
		r.load(v, 8, address)
		r.do(tbl, v, v, order)
	}
}

// decodeNibbles looks up both bytes of 16 values, the low nibbles first, and then
// picks one value for each lane. That avoids conversions, which have few pipes.
func (r *routine) decodeNibbles(value vreg, state []vreg, row string, v int) {
	if v%4 == 0 {
		r.load(value, neonBytes, at(0, row))
		if v == 0 {
			r.do(and, value, value, r.word(0x0f0f0f0f))
		} else {
			r.do(ushrBytes4, value, value)
		}
		r.do(tbl, state[0], lowBytes, value)
		r.do(tbl, state[1], highBytes, value)
	}
	var order [neonLanes]uint32
	for lane := range order {
		place := uint32(4*lane + v%4)
		order[lane] = (neonBytes+place)<<24 | place<<16 | 0xffff // which picks zeros
	}
	r.do(tblPair, value, state[0], r.constant(order))
}

// decodeFP8 goes through F16 as widenFP8 does, but takes NaN for a number.
func (r *routine) decodeFP8(value vreg, state []vreg, row string, v int) {
	halves := state[0]
	if v%2 == 1 {
		r.do(fcvtl2, value, halves)
		return
	}
	r.load(halves, 8, at(v*neonLanes, row))
	r.do(sshll7, halves, halves)
	r.do(and, halves, halves, r.word(0xbf80bf80))
	r.do(fcvtl, value, halves)
}
