package main

import "slices"

// flatTileRows mirrors that of package cpu. Such tiles take up to flatDotRows rows of x.
const flatTileRows, flatDotRows = 2, 6

// dot emits the kernel of a dotCall. It decodes each weight once for all rows of x.
func dot(m machine, format floatFormat, tileRows, rows int) {
	m.useEveryRegister()
	vectors := 1
	if m.onArm() && rows < m.dotRows { // two to a load spare the decoders of narrow cores, if there are registers
		vectors = 2
	}
	sums, values, inputs := m.grid(rows, tileRows), m.grid(tileRows, vectors), m.bank(vectors)
	weights := m.strided(tileRows, m.product(m.register(), "dotCall_weightStride", 1, "dotCall_spread"))
	x := m.strided(rows, m.product(m.register(), "dotCall_xStride", 4))
	tile, tileSums, cols := m.loaded(field("dotCall_weights")), m.loaded(field("dotCall_sums")), m.register()
	ahead := m.prefetcherOf("dotCall", tileRows)
	eachSum := func(emit func(sum vreg, address string)) {
		places := weights // their registers, those of x and cols are free outside the inner loop
		places.stride = m.product(cols, "dotCall_spread", m.vectorBytes())
		step := m.product(x.bases[0], "dotCall_sumsStride", 4)
		places.start(tileSums)
		for r, row := range sums {
			if r > 0 {
				places.advance(step)
			}
			for w, sum := range row {
				emit(sum, places.row(w)(0))
			}
		}
	}

	m.loop("tile", m.loaded(field("dotCall_tiles")), 1, func() {
		for _, sum := range slices.Concat(sums...) {
			m.zero(sum)
		}
		m.op(m.either("MOVBLZX", "MOVBU"), field("dotCall_resume"), cols)
		m.unless(cols, 1, "EQ", "start", func() { eachSum(m.load) })
		weights.start(tile)
		x.start(field("dotCall_x"))
		m.copy(cols, field("dotCall_cols"))
		m.loop("group", cols, columnGroup, func() {
			steps := columnGroup / (vectors * m.lanes)
			for step := range steps {
				col, decoding := step*vectors*m.lanes, m
				if format == bf16 && m.isa == avx2 {
					m.move(inputs[0], m.bf16Shuffle())
					decoding.shuffle = inputs[0]
				}
				for w, row := range values {
					decoding.widenAll(row, format, weights.row(w)(col*format.bytes))
				}
				for r, row := range sums {
					m.widenAll(inputs, f32, x.row(r)(4*col))
					for v, input := range inputs {
						for w, sum := range row {
							m.do(multiplyAdd, sum, values[w][v], input)
						}
					}
				}
				ahead.share(tileRows*columnGroup*format.bytes, step, steps)
			}
			weights.advance(imm(columnGroup * format.bytes))
			x.advance(imm(columnGroup * 4))
		})
		eachSum(func(sum vreg, address string) { m.store(address, sum) })
		m.advance(m.product(cols, "dotCall_step", m.vectorBytes()), tileSums)
		m.advance(m.product(cols, "dotCall_step", 1, "dotCall_weightStride"), tile)
	})
	ahead.save()
}

// widenAll loads one vector of stored values, or on NEON two at once.
func (m machine) widenAll(v []vreg, format floatFormat, address string) {
	switch {
	case len(v) == 1:
		m.widen(v[0], format, address)
	case format == f32:
		m.op("FLDPQ", address, pair(v))
	default:
		m.load(v[1], address)
		m.widenHalf(0, v[0], format, v[1])
		m.widenHalf(1, v[1], format, v[1])
	}
}

// sumLanes totals eight vectors at a time, or four on NEON, each in the same order.
func sumLanes(m machine) {
	vectorBytes := m.vectorBytes()
	m = m.atMost(8)
	dst, src, bank := m.floats("dst"), m.cursorRegister("partial", vectorBytes), m.bank(m.lanes)
	m.each("dst", 1, func(m machine) {
		for i, v := range bank {
			if m.load(v, at(i*vectorBytes, src)); vectorBytes > m.vectorBytes() {
				m.do(addFloats, v, v, at(i*vectorBytes+m.vectorBytes(), src))
			}
		}
		for _, distance := range []int{1, 2} {
			for i := 0; i < len(bank); i += 2 * distance {
				m.do(addNeighbours, bank[i], bank[i], bank[i+distance])
			}
		}
		if !m.onArm() {
			for i, blocks := range m.deinterleaveBlocks() {
				m.do(blocks, bank[1+i], bank[0], bank[4])
			}
			m.do(addFloats, bank[0], bank[1], bank[2])
		}
		m.store(dst, bank[0])
	})
}
