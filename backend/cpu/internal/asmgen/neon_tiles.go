package main

import (
	"fmt"
	"slices"
	"strings"
)

const neonTileRows, neonFloatRows = 4, 6

// neonTiles emits the float multiplying kernels, and a function that puts them in a kernelSet.
func neonTiles(f *file) {
	table := fmt.Sprintf("func setNEONTiles(k *kernelSet) {\nk.tileRows, k.lanes = %d, %d\n", neonTileRows, neonLanes)
	table += "k.sumLanes = " + f.routine("sumLanesNEON", "(dst, partial []float32)", 48, (*routine).sumLanes) + "\n"
	for _, format := range floatFormats {
		kernels := func(kind string, body func(*routine, floatFormat, int)) string {
			names := family(kind+format.name, "NEON", 1, neonFloatRows, func(name string, rows int) {
				f.routine(name, "(call *"+kind+"Call)", 8, func(r *routine) { body(r, format, rows) })
			})
			return fmt.Sprintf("k.%s.%s = []func(*%[1]sCall){%[3]s}\n", kind, strings.ToLower(format.name), names)
		}
		table += kernels("dot", (*routine).dot) + kernels("combine", (*routine).combine)
	}
	f.declarations.WriteString(table + "}\n\n")
}

// dot is the kernel of a dotCall. It decodes each weight once for all rows of x.
func (r *routine) dot(format floatFormat, rows int) {
	const turnCols = columnGroup / 2
	r.op("MOVD", "call+0(FP)", callRegister)
	vectors := 2 // to a load, which spares the decoders of narrow cores
	if rows == neonFloatRows {
		vectors = 1 // for lack of registers
	}
	sums, values, inputs := r.grid(rows, neonTileRows), r.grid(neonTileRows, vectors), r.bank(vectors)
	weights, x, cols := r.registers(neonTileRows), r.registers(rows), r.register()
	tile, tiles, tileSums := r.loaded(field("dotCall_weights")), r.loaded(field("dotCall_tiles")), r.loaded(field("dotCall_sums"))
	weightStride, xStride := r.scaled("dotCall_weightStride", field("dotCall_spread")), r.scaled("dotCall_xStride", "$4")
	prefetch, save := r.lookahead("dotCall", neonTileRows, neonTileRows*columnGroup*format.bytes)
	eachSum := func(move func(v vreg, bytes int, address string)) {
		places := weights // which are free outside the inner loop
		r.op("MOVD", field("dotCall_spread"), temporary)
		r.point(places, tileSums, temporary+"<<4")
		r.op("MOVD", field("dotCall_sumsStride"), temporary)
		for i, row := range sums {
			if i > 0 {
				r.advance(temporary+"<<2", places...)
			}
			for w, sum := range row {
				move(sum, neonBytes, at(0, places[w]))
			}
		}
	}

	r.label("tile")
	for _, sum := range slices.Concat(sums...) {
		r.do(movi0, sum)
	}
	r.op("MOVBU", field("dotCall_resume"), temporary)
	r.op("CBZ", temporary, "start")
	eachSum(r.load)
	r.label("start")
	r.point(weights, tile, weightStride)
	r.point(x, field("dotCall_x"), xStride)
	r.op("MOVD", field("dotCall_cols"), cols)

	r.label("turn")
	for col := 0; col < turnCols; col += vectors * neonLanes {
		for w, row := range values {
			r.widenAll(row, format, at(col*format.bytes, weights[w]))
		}
		for i, row := range sums {
			r.widenAll(inputs, f32, at(4*col, x[i]))
			for v, input := range inputs {
				for w, sum := range row {
					r.do(fmla, sum, values[w][v], input)
				}
			}
		}
	}
	r.advance(imm(turnCols*format.bytes), weights...)
	r.advance(imm(turnCols*4), x...)
	r.op("SUB", imm(turnCols), cols)
	r.op("TBNZ", "$4", cols, "turn") // in the middle of a group
	prefetch()
	r.op("CBNZ", cols, "turn")

	eachSum(r.store)
	r.op("MOVD", field("dotCall_step"), temporary)
	r.advance(temporary+"<<4", tileSums)
	r.op("MOVD", field("dotCall_weightStride"), cols)
	r.op("MUL", temporary, cols)
	r.advance(cols, tile)
	r.loop("tile", tiles, 1)
	save()
}

// widenAll loads one or two vectors of stored values at once.
func (r *routine) widenAll(v []vreg, format floatFormat, address string) {
	switch {
	case len(v) == 1:
		r.widen(v[0], format, address)
	case format == f32:
		r.op("FLDPQ", address, pair(v))
	case format == f16:
		r.load(v[1], neonBytes, address)
		r.do(fcvtl, v[0], v[1])
		r.do(fcvtl2, v[1], v[1])
	default:
		r.load(v[1], neonBytes, address)
		r.do(zip1Halves, v[0], r.word(0), v[1])
		r.do(zip2Halves, v[1], r.word(0), v[1])
	}
}

func (r *routine) sumLanes() {
	dst, src, v := r.loaded("dst_base+0(FP)"), r.loaded("partial_base+24(FP)"), r.bank(neonLanes)
	r.each("sum", "dst_len+8(FP)", neonLanes, func() {
		r.loadBank(v, src)
		r.do(faddp, v[0], v[0], v[1])
		r.do(faddp, v[2], v[2], v[3])
		r.do(faddp, v[0], v[0], v[2])
		r.store(v[0], neonBytes, at(0, dst))
		r.advance(imm(neonLanes*neonBytes), src)
		r.advance(imm(neonBytes), dst)
	})
}

// combine is the kernel of a combineCall. It holds a group of columns in registers,
// or half of one for more rows, while it runs through the terms.
func (r *routine) combine(format floatFormat, rows int) {
	width := columnGroup
	if rows > neonFloatRows/2 {
		width /= 2
	}
	r.op("MOVD", "call+0(FP)", callRegister)
	sums, factors, value := r.grid(rows, width/neonLanes), r.bank(rows), r.vector()
	sumRows, factorRows, term, terms := r.registers(rows), r.registers(rows), r.register(), r.register()
	matrix, stride := r.loaded(field("combineCall_matrix")), r.loaded(field("combineCall_matrixStride"))
	cols, streams, step, ahead := r.loaded(field("combineCall_cols")), r.register(), r.loaded(field(ringField("step"))), r.register()
	r.op("ADD", "$("+ringField("streams")+")", callRegister, streams)
	if width < columnGroup {
		r.op("LSR", "$1", step)
	}
	factorStride := r.scaled("combineCall_factorStride", "$4")
	r.point(sumRows, field("combineCall_sums"), r.scaled("combineCall_sumsStride", "$4"))

	r.label("group")
	for i, row := range sums {
		r.loadBank(row, sumRows[i])
	}
	r.point(factorRows, field("combineCall_factors"), factorStride)
	r.op("MOVD", matrix, term)
	r.op("MOVD", field("combineCall_terms"), terms)

	r.label("term")
	for i, factor := range factors {
		r.op("FMOVS.P", at(4, factorRows[i]), factor.scalar())
	}
	for v := range width / neonLanes {
		r.widen(value, format, at(v*neonLanes*format.bytes, term))
		for i, row := range sums {
			r.do(fmlaFirst, row[v], value, factors[i])
		}
	}
	place := fmt.Sprintf("(%s)(%s<<3)", streams, temporary)
	r.op("AND", imm(ringStreams-1), terms, temporary)
	r.op("MOVD", place, ahead)
	for offset := 0; offset < width*format.bytes; offset += cacheLine {
		r.op("PRFM", at(offset, ahead), "PLDL2KEEP")
	}
	r.advance(step, ahead)
	r.op("MOVD", ahead, place)
	r.advance(stride, term)
	r.loop("term", terms, 1)

	for i, row := range sums {
		r.storeBank(row, sumRows[i])
	}
	r.advance(imm(4*width), sumRows...)
	r.advance(imm(width*format.bytes), matrix)
	r.loop("group", cols, width)
}
