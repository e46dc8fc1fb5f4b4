package main

import (
	"fmt"
	"strings"
)

// These mirror package cpu.
const blockVectors, packedTileRows = 8, 4

// spareRegister holds the call's scalesAhead for 4-bit codes, and its halves for FP8, which has few scales.
const spareRegister = "R14"

// prefetchDistance is the bytes that cover the memory's latency.
const prefetchDistance = 512

// packed emits the kernels of packedCall, and a function that puts them in a kernelSet.
func packed(f *file, set isa) {
	table := fmt.Sprintf("func set%sPacked(k *kernelSet) {\n", set.name)
	for _, d := range decoders(set) {
		names := family("dotPacked"+d.name, set.name, 1, set.packedRows, func(name string, rows int) { dotPacked(f, name, set, d, rows) })
		table += fmt.Sprintf("k.packed%s = &packedKernels{\n%sunsigned: %t,\n}\n", d.name, packedFields(names, set.lanes, d.column, d.power), d.unsigned)
	}
	f.declarations.WriteString(table + "}\n\n")
}

// packedFields returns the fields of a packedKernels but unsigned. Column and power are as in a decoder.
func packedFields(names string, lanes int, column func(v, lane int) int, power func(v int) int) string {
	var columns, factors []string
	for v := range blockVectors {
		for lane := range lanes {
			columns = append(columns, fmt.Sprint(column(v, lane)))
		}
		factors = append(factors, fmt.Sprintf("0x1p%d", -power(v)))
	}
	return fmt.Sprintf("byRows: []func(*packedCall){%s},\ncolumns: []int{%s},\nfactors: [blockVectors]float32{%s},\n",
		names, strings.Join(columns, ", "), strings.Join(factors, ", "))
}

// A band is the weight rows of a tile that share each load of x, with their registers.
type band struct {
	isa
	*file
	first, size, rows int
	weights           strided
	// holdsSums keeps the whole tile's sums in registers from block to block.
	holdsSums bool
}

// constants is the registers that keep their contents through a call.
const constants = 3

func newBand(f *file, set isa, rows int, weights strided) band {
	b := band{isa: set, file: f, size: packedTileRows, rows: rows, weights: weights}
	needs := func(size int) int { return size*(rows+2) + 1 + constants }
	free := set.registers
	// Storing 512 bits takes as long as two multiplies, which outweighs loading x for a second band.
	if sums := rows * packedTileRows; set == avx512 && sums+needs(2) <= free {
		b.holdsSums, free = true, free-sums
	}
	for needs(b.size) > free {
		b.size /= 2
	}
	return b
}

func (b band) total(w, r int) string { return b.vector(r*b.size + w) }
func (b band) codes(w int) string    { return b.vector(b.rows*b.size + w) }
func (b band) value(w int) string    { return b.codes(b.size + w) }
func (b band) temporary() string     { return b.value(b.size) }

func (b band) constant(i int) string { return b.vector(b.registers - 1 - i) }

// heldSum i is the tile's sum of that index in memory.
func (b band) heldSum(i int) string { return b.constant(constants + i) }

// each emits for the band's rows in turn, so that their operations interleave.
func (b band) each(emit func(w int)) {
	for w := range b.size {
		emit(w)
	}
}

func (b band) source(w, offset int) string { return b.weights.row(b.first+w, offset) }

func dotPacked(f *file, name string, set isa, d decoder, rows int) {
	weights, x, scales := strided{"AX", "CX", "BX"}, strided{"SI", "DI", "DX"}, strided{"R9", "R10", "R11"}
	const col, sums = "R8", "R12"
	b := newBand(f, set, rows, weights)
	eachHeldSum := func(emit func(address, register string)) {
		for i := 0; b.holdsSums && i < rows*packedTileRows; i++ {
			emit(at(i*set.vectorBytes(), sums), b.heldSum(i))
		}
	}
	blockCols, xVectors := blockVectors*set.lanes, blockVectors
	if d.unsigned {
		xVectors++
	}
	codeBytes := blockCols * d.bits / 8

	f.function(name, "(call *packedCall)", 8)
	f.op("MOVQ", "call+0(FP)", callRegister)
	f.op("MOVQ", field("packedCall_weightStride"), weights.stride)
	f.op("IMULQ", field("packedCall_spread"), weights.stride)
	scales.loadFloatStride(f, "packedCall_scaleStride")
	f.op("IMULQ", field("packedCall_spread"), scales.stride)
	x.loadFloatStride(f, "packedCall_xStride")
	f.op("MOVQ", field("packedCall_sums"), sums)
	d.start(b)

	f.label("tile")
	weights.start(f, field("packedCall_weights"), packedTileRows)
	x.start(f, field("packedCall_x"), rows)
	f.op("XORQ", col, col)
	eachHeldSum(func(address, register string) { f.op("VMOVUPS", address, register) })

	f.label("block")
	f.op("MOVQ", field("packedCall_shift"), scales.fourth)
	f.op("SHRXQ", scales.fourth, col, scales.fourth)
	f.op("MOVQ", field("packedCall_scales"), scales.base)
	f.op("LEAQ", fmt.Sprintf("(%s)(%s*4)", scales.base, scales.fourth), scales.base)
	scales.start(f, scales.base, packedTileRows)
	for b.first = 0; b.first < packedTileRows; b.first += b.size {
		b.multiply(d, x)
		b.addScaled(d, scales, sums)
		for offset := 0; offset < codeBytes; offset += cacheLine {
			b.each(func(w int) { f.op("PREFETCHT0", b.source(w, prefetchDistance+offset)) })
		}
	}
	if d.bits == 4 {
		f.op("PREFETCHT1", at(0, spareRegister))
		f.op("ADDQ", field("packedCall_scalesStep"), spareRegister)
	}
	weights.advance(f, imm(codeBytes), packedTileRows)
	x.advance(f, imm(xVectors*set.vectorBytes()), rows)
	f.op("ADDQ", imm(blockCols), col)
	f.op("CMPQ", col, field("packedCall_cols"))
	f.op("JLT", "block")
	eachHeldSum(func(address, register string) { f.op("VMOVUPS", register, address) })

	// The call's pointers must not pass their slices, since the garbage collector sees them.
	f.op("SUBQ", "$1", field("packedCall_tiles"))
	f.op("JLE", "done")
	f.op("MOVQ", field("packedCall_weightStride"), col)
	f.op("ADDQ", col, field("packedCall_weights"))
	f.op("IMUL3Q", "$4", field("packedCall_scaleStride"), col)
	f.op("ADDQ", col, field("packedCall_scales"))
	f.op("IMUL3Q", "$4", field("packedCall_sumsStride"), col)
	f.op("ADDQ", col, sums)
	f.op("JMP", "tile")

	f.label("done")
	if d.bits == 4 {
		f.op("MOVQ", spareRegister, field("packedCall_scalesAhead"))
	}
	f.ret()
}

// multiply sets the totals of one block.
func (b band) multiply(d decoder, x strided) {
	for r := 0; d.unsigned && r < b.rows; r++ {
		b.op("VMOVUPS", x.row(r, blockVectors*b.vectorBytes()), b.total(0, r))
		for w := 1; w < b.size; w++ {
			b.op("VMOVAPS", b.total(0, r), b.total(w, r))
		}
	}
	for v := range blockVectors {
		d.decode(b, v)
		mnemonic := "VFMADD231PS"
		if v == 0 && !d.unsigned {
			mnemonic = "VMULPS"
		}
		for r := range b.rows {
			b.op("VMOVUPS", x.row(r, v*b.vectorBytes()), b.temporary())
			b.each(func(w int) { b.op(mnemonic, b.temporary(), b.value(w), b.total(w, r)) })
		}
	}
}

func (b band) addScaled(d decoder, scales strided, sums string) {
	b.each(func(w int) {
		switch source, scale := scales.row(b.first+w, 0), b.value(w); {
		case d.bits == 8:
			b.op("VBROADCASTSS", source, scale)
		case b.isa == avx2:
			b.op("VBROADCASTF128", source, scale)
			b.op("VPERMILPS", b.constant(laneScales), scale, scale)
		default:
			b.op("VPERMPS", source, b.constant(laneScales), scale)
		}
		for r := range b.rows {
			i := r*packedTileRows + b.first + w
			if b.holdsSums {
				b.op("VFMADD231PS", b.value(w), b.total(w, r), b.heldSum(i))
				continue
			}
			sum := at(i*b.vectorBytes(), sums)
			b.op("VFMADD213PS", sum, b.value(w), b.total(w, r))
			b.op("VMOVUPS", b.total(w, r), sum)
		}
	})
}
