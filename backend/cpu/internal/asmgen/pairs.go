package main

import "fmt"

// A block is four vectors of BF16 pairs, which pack into three. These mirror package cpu.
const (
	pairVectors, compressedVectors = 4, 3
	patchBytes, patchWindow        = 16, 128
)

// A core reads several streams faster than one. Only BF16 takes enough bytes in a turn to give each whole lines.
const pairStreams = 4

// pairs adds the BF16 kernels to a file, with a function that puts them in a kernelSet.
func pairs(f *file, t target) *file {
	table := fmt.Sprintf("func set%sPairs(k *kernelSet) {\n", t.suffix)
	table += "k.dotPairs = stripKernels{bf16: true, " + stripFamilies(f, t, "dotPairs", pairStreams, 1, func(tile stripTile) { dotPairs(tile, false) }) + "}\n"
	table += "k.dotCompressed = stripKernels{" + stripFamilies(f, t, "dotCompressed", 0, 1, func(tile stripTile) { dotPairs(tile, true) }) + "}\n"
	if t.isa == avx512 {
		table += "k.dotFP8 = stripKernels{bf16: true, " + stripFamilies(f, t, "dotFP8Pairs", 1, 2, dotFP8) + "}\n"
	}
	table += "k.compress = " + f.callKernel(t, "compress"+t.suffix, "compressCall", compress) + "\n"
	var round, pair string
	for _, format := range floatFormats {
		round += f.callKernel(t, "roundRows"+format.name+t.suffix, "roundCall", func(m machine) { roundRows(m, format, false) }) + ", "
		pair += f.callKernel(t, "pairRows"+format.name+t.suffix, "roundCall", func(m machine) { roundRows(m, format, true) }) + ", "
	}
	table += fmt.Sprintf("k.roundRows = byFormat[func(*roundCall)]{%s}\nk.pairRows = byFormat[func(*roundCall)]{%s}\n", round, pair)
	f.declarations.WriteString(table + wide(f, t) + "}\n\n")
	return f
}

type pairTile struct {
	stripTile
	decoded []vreg // two vectors of pairs
	input   vreg
	// These are for compressed weights. The block at nextPatched takes the patch.
	highs              []vreg
	table              vreg
	patch, nextPatched string
}

// dotPairs emits the kernel of a stripCall for BF16 weights, which may be compressed.
func dotPairs(tile stripTile, compressed bool) {
	const rowBytes = 2 * columnGroup
	m, rows := tile.machine, len(tile.totals)
	t := pairTile{stripTile: tile, decoded: m.bank(2), input: m.vector()}
	blocks, blockBytes, pairsInBlock := m.register(), pairVectors*m.vectorBytes(), pairVectors/m.stripVectors
	if compressed {
		blockBytes = compressedVectors * m.vectorBytes()
		t.highs, t.patch, t.nextPatched = m.bank(2), m.loaded(field("stripCall_patches")), m.register()
		m.copy(m.scratch(), field("stripCall_highBytes"))
		t.table = m.held(at(0, m.scratch()))
		t.findPatched()
	}
	t.eachSum(func(_, _ int, total vreg, sum string) { m.load(total, sum) })
	m.loop("group", t.groups, 1, func() {
		if t.square != nil {
			t.nextSquare()
			for pair, weights := range t.square.vectors {
				t.multiply([]vreg{weights}, pair)
				t.ahead.share(m.lanes*m.vectorBytes(), pair, m.lanes)
			}
			m.advance(imm(rows*rowBytes), t.x)
			return
		}
		m.copy(blocks, imm(columnGroup/2/pairsInBlock))
		m.loop("block", blocks, 1, func() {
			if compressed {
				t.decodeHighBytes()
			}
			for half := range 2 {
				t.decode(half)
				t.multiply(t.decoded, 2*half)
				t.ahead.share(blockBytes, half, 2)
			}
			m.advance(imm(blockBytes), t.weights)
			m.advance(imm(4*pairsInBlock), t.x)
		})
		m.advance(imm((rows-1)*rowBytes), t.x)
	})
	t.eachSum(func(_, _ int, total vreg, sum string) { m.store(sum, total) })
	t.ahead.save()
	if compressed {
		m.op("JMP", "done")
		t.applyPatch()
		m.label("done")
	}
}

// decode sets half of a block's vectors.
func (t pairTile) decode(half int) {
	if t.highs == nil {
		t.load(t.decoded[0], at(2*half*t.vectorBytes(), t.weights))
		t.load(t.decoded[1], at((2*half+1)*t.vectorBytes(), t.weights))
		return
	}
	lows := t.decoded[1]
	t.load(lows, at((1+half)*t.vectorBytes(), t.weights))
	for i, join := range interleave(1) {
		t.do(join, t.decoded[i], lows, t.highs[half])
	}
}

// multiply takes vectors of one pair of columns, which are those from first on in their block or square.
func (t pairTile) multiply(vectors []vreg, first int) {
	for row, totals := range t.totals {
		t.factor(t.input, at(row*2*columnGroup+first/len(totals)*4, t.x))
		for i, weights := range vectors {
			t.dotPair(totals[(first+i)%len(totals)], weights, t.input)
		}
	}
}

func (t pairTile) decodeHighBytes() {
	t.load(t.highs[0], at(0, t.weights))
	t.do(shiftRight(4), t.highs[1], t.highs[0])
	for _, high := range t.highs {
		t.do(bitwiseAnd, high, high, t.word(0x0f0f0f0f))
		t.do(lookUp, high, t.table, high)
	}
	t.label("patched")
	t.jumpIfEqual(t.weights, t.nextPatched, "patch")
}

func (t pairTile) findPatched() {
	t.copy(t.nextPatched, field("stripCall_weights"))
	t.copy(t.scratch(), "patch_block("+t.patch+")")
	t.advance(t.scratch(), t.nextPatched)
}

// applyPatch flips bits of one high byte. It picks the byte through a window on zeros with one set byte among them.
func (t pairTile) applyPatch() {
	window := make([]uint32, 2*patchWindow/4)
	window[patchWindow/4] = 0xff
	place := t.sums // which is free in the loop
	t.label("patch")
	t.op(t.either("LEAQ", "MOVD"), t.either("", "$")+t.file.table("patchWindow", window...), t.scratch())
	t.op(t.either("MOVLQZX", "MOVWU"), "patch_place("+t.patch+")", place)
	t.op(t.either("SUBQ", "SUB"), place, t.scratch())
	t.broadcast(t.input, "patch_flips("+t.patch+")")
	for i, high := range t.highs {
		t.do(bitwiseAnd, t.decoded[0], t.input, at(patchWindow+i*t.vectorBytes(), t.scratch()))
		t.do(bitwiseXor, high, high, t.decoded[0])
	}
	t.advance(imm(patchBytes), t.patch)
	t.findPatched()
	t.op("JMP", "patched")
}

// compress emits the kernel of a compressCall. An index is a sign above three bits of exponent, counted from the least.
func compress(m machine) {
	src, dst, flips := m.loaded(field("compressCall_src")), m.loaded(field("compressCall_dst")), m.loaded(field("compressCall_flips"))
	blocks, highBytes := m.loaded(field("compressCall_blocks")), m.loaded(field("compressCall_highBytes"))
	table, least, values, parts, indices, high := m.held(at(0, highBytes)), m.vector(), m.bank(2), m.bank(2), m.bank(2), m.vector()
	m.do(lookUp, least, table, m.word(0))
	m.loop("block", blocks, 1, func() {
		for half, index := range indices {
			for i, v := range values {
				m.load(v, at((2*half+i)*m.vectorBytes(), src))
				m.do(bitwiseAnd, parts[i], v, m.word(0x00ff00ff))
				m.do(shiftRight(8), v, v)
				m.do(bitwiseAnd, v, v, m.word(0x00ff00ff))
			}
			m.do(packBytes, parts[0], parts[0], parts[1])
			m.store(at((1+half)*m.vectorBytes(), dst), parts[0])
			m.do(packBytes, high, values[0], values[1])

			sign, restored := parts[0], parts[1]
			m.do(bitwiseAnd, index, high, m.word(0x7f7f7f7f))
			m.do(subtractBytes, index, index, least)
			m.do(smallerBytes, index, index, m.word(0x07070707))
			m.do(shiftRight(4), sign, high)
			m.do(bitwiseAnd, sign, sign, m.word(0x08080808))
			m.do(bitwiseOr, index, index, sign)
			m.do(lookUp, restored, table, index)
			m.do(bitwiseXor, high, high, restored)
			m.store(at(half*m.vectorBytes(), flips), high)
		}
		m.do(shiftLeft(4), indices[1], indices[1])
		m.do(bitwiseOr, indices[0], indices[0], indices[1])
		m.store(at(0, dst), indices[0])
		m.advance(imm(pairVectors*m.vectorBytes()), src)
		m.advance(imm(compressedVectors*m.vectorBytes()), dst)
		m.advance(imm(2*m.vectorBytes()), flips)
	})
}

// roundRows emits a kernel of a roundCall, which takes rows one by one or in pairs.
func roundRows(m machine, format floatFormat, paired bool) {
	firstSrc, firstDst, rows := m.loaded(field("roundCall_src")), m.loaded(field("roundCall_dst")), m.loaded(field("roundCall_rows"))
	second, groupStep, ahead := m.loaded(field("roundCall_second")), m.loaded(field("roundCall_groupStep")), m.prefetcher("roundCall")
	src, dst, groups, values, spare := m.register(), m.register(), m.register(), m.bank(2), m.bank(2)
	// round loads one vector of BF16, from a column on.
	round := func(v vreg, row string, col int) {
		if format == bf16 {
			m.load(v, at(col*format.bytes, row))
			return
		}
		m.widen(v, format, at(col*format.bytes, row))
		if m.widen(spare[0], format, at((col+m.lanes)*format.bytes, row)); m.onArm() {
			m.routine.do(bfcvtn, v, v)
			m.routine.do(bfcvtn2, v, spare[0])
		} else {
			m.extended(vcvtne2ps2bf16, v, spare[0], v)
		}
	}
	cols := columnGroup
	if paired {
		cols = m.stripRows()
	}
	var order vreg // of blocks of 8 bytes, so that interleaving within each 16 gives columns in order
	if paired && m.isa == avx512 {
		order = m.held(m.file.table("pairOrder", 0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15))
	}
	m.loop("row", rows, 1, func() {
		m.copy(src, firstSrc)
		m.copy(dst, firstDst)
		m.copy(groups, field("roundCall_groups"))
		m.loop("group", groups, 1, func() {
			for col := 0; col < cols; col += 2 * m.lanes {
				if round(values[0], src, col); !paired {
					m.store(at(2*col, dst), values[0])
					continue
				}
				m.copy(m.scratch(), src)
				m.advance(second, m.scratch())
				if round(values[1], m.scratch(), col); m.isa == avx512 {
					for _, v := range values {
						m.do(instruction{x86: "VPERMD"}, v, order, v)
					}
				}
				for i, join := range interleave(2) {
					m.do(join, spare[i], values[0], values[1])
					m.store(at(4*col+i*m.vectorBytes(), dst), spare[i])
				}
			}
			ahead.share(4*cols, 0, 1)
			m.advance(imm(cols*format.bytes), src)
			m.advance(groupStep, dst)
		})
		for _, p := range [][2]string{{firstSrc, "roundCall_srcStep"}, {firstDst, "roundCall_dstStep"}} {
			m.copy(m.scratch(), field(p[1]))
			m.advance(m.scratch(), p[0])
		}
	})
	ahead.save()
}
