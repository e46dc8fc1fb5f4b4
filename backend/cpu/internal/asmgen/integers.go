package main

// These mirror the layout of an int8Group in package cpu.
const (
	quads = columnGroup / 4

	groupScale, groupOffset, groupHalfOffsets, groupBytes = 32, 36, 40, 48
)

// An integerFormat is a kind of weight whose products with 8-bit activations total exactly.
type integerFormat struct {
	name string
	bits int
	fp4  bool // codes are looked up as twice their value, plus the bias
	// bias makes the weights unsigned, as x86 needs. The activations' offsets take it back.
	bias int
	// parts is the number of scales in a group of columns.
	parts int
}

var integerFormats = []integerFormat{
	{name: "Int8", bits: 8, bias: 128, parts: 1},
	{name: "Int4", bits: 4, bias: 8, parts: 1},
	{name: "MXFP4", bits: 4, fp4: true, bias: 12, parts: 1},
	{name: "NVFP4", bits: 4, fp4: true, bias: 12, parts: 2},
}

func (c integerFormat) biasOn(t target) int {
	if c.bits == 8 && (t.isa == neon || !t.byteDot) {
		return 0
	}
	return c.bias
}

// biasedFP4 is the table of 0, 1, 2, 3, 4, 6, 8, 12 and their negatives, each plus 12.
var biasedFP4 = [4]uint32{0x0f0e0d0c, 0x18141210, 0x090a0b0c, 0x00040608}

type integerTile struct {
	stripTile
	integerFormat
	decoded        []vreg
	input, product vreg
	extra          []vreg // the table of FP4, or the magnitudes of Int8 on AVX2, or a second product on NEON
	mask           operand
	// words has the codes of eight columns, if there are registers to keep them. Loads would otherwise be the limit.
	words []vreg
}

// integerRun is the most rows whose totals are scaled together. With more, the stores
// come in a burst that holds up the next products, and cost more than decoding again.
const integerRun = 5

// dotIntegers emits the kernel of a stripCall. Its sums stay in memory, which leaves registers for more rows.
func dotIntegers(tile stripTile, codes integerFormat) {
	m, all, vectors := tile.machine, tile.totals, len(tile.totals[0])
	t := integerTile{stripTile: tile, integerFormat: codes, decoded: m.bank(vectors), input: m.vector(), product: m.vector()}
	switch {
	case codes.fp4:
		t.extra = []vreg{m.held(m.pattern(biasedFP4))}
	case codes.bits == 8 && m.target == plainAVX2:
		t.extra = m.bank(vectors)
	}
	if m.target == plainNEON {
		t.extra = append(t.extra, m.vector())
	}
	if t.mask = m.word(map[int]uint32{4: 0x0f0f0f0f, 8: 0x80808080}[codes.bits]); int(m.vectors) < m.registers {
		t.mask = m.held(t.mask)
	}
	if t.square == nil && codes.bits == 4 && int(m.vectors)+vectors <= m.registers && !m.onArm() {
		t.words = m.bank(vectors)
	}
	scale, position, step := m.register(), m.loaded(field("stripCall_scalePosition")), m.resident(field("stripCall_scaleStep"))
	codeBytes := columnGroup * vectors * m.lanes * codes.bits / 8
	runs := (len(all) + integerRun - 1) / integerRun
	if t.square != nil { // whose codes can be decoded only once
		runs = 1
	}
	group := func(words []vreg) {
		t.locateScales(scale, position)
		for turn := range runs * quads {
			run, quad := turn/quads, turn%quads
			if t.first = run * len(all) / runs; words != nil {
				t.words = words[quad/2:]
			}
			t.totals = all[t.first : (run+1)*len(all)/runs]
			t.multiply(quad)
			t.ahead.share(codeBytes+codeBytes*codes.parts/8*(vectors/m.stripVectors), turn, runs*quads) // a strip's scales too
			if each := quads / codes.parts; (quad+1)%each == 0 {
				t.addScaled(scale, quad/each)
			}
		}
		m.advance(imm(len(all)*groupBytes), t.x)
		m.advance(step, position)
	}
	m.loop("group", t.groups, 1, func() {
		if t.square == nil {
			group(nil)
			m.advance(imm(codeBytes), t.weights)
			return
		}
		t.nextSquare()
		for first := 0; first < m.lanes; first += quads / 2 {
			if first > 0 {
				m.op("SUBQ", "$1", t.groups)
				m.op("JEQ", "done")
			}
			group(t.square.vectors[first:])
		}
	})
	if t.square != nil {
		m.label("done")
	}
	t.ahead.save()
}

// narrow reports that totals are kept as two 16-bit halves, which AVX2 adds to faster. They must fit.
func (t integerTile) narrow() bool {
	return t.target == plainAVX2 && t.bits == 4 && 2*t.bias*127*columnGroup/2/t.parts < 1<<15
}

func (t integerTile) inGroup(row, offset int) string { return at((t.first+row)*groupBytes+offset, t.x) }

// offset addresses what takes the bias out of a row's total for a part of the group.
func (t integerTile) offset(row, part int) string {
	if t.parts == 1 {
		return t.inGroup(row, groupOffset)
	}
	return t.inGroup(row, groupHalfOffsets+4*part)
}

// decode sets the weights of four columns.
func (t integerTile) decode(quad int) {
	for v, weight := range t.decoded {
		codes := weight
		if t.words != nil {
			codes = t.words[v]
		}
		if t.words == nil || t.square == nil && quad%2 == 0 {
			t.load(codes, at((quad*t.bits/8*t.stripVectors+v)*t.vectorBytes(), t.weights))
		}
		switch {
		case t.bits == 4:
			if quad%2 == 1 {
				t.do(shiftRight(4), codes, codes)
			}
			if t.do(bitwiseAnd, weight, codes, t.mask); t.fp4 {
				t.do(lookUp, weight, t.extra[0], weight)
			}
		case t.biasOn(t.target) != 0:
			t.do(bitwiseXor, weight, weight, t.mask)
		case !t.onArm():
			t.do(instruction{x86: "VPABSB"}, t.extra[v], weight)
		}
	}
}

// multiply adds the products of four columns to the totals.
func (t integerTile) multiply(quad int) {
	each := quads / t.parts
	t.decode(quad)
	for row, totals := range t.totals {
		if quad%each == 0 && !t.narrow() {
			t.broadcast(totals[0], t.offset(row, quad/each))
			for _, total := range totals[1:] {
				t.move(total, totals[0])
			}
		}
		if address := t.inGroup(row, 4*quad); t.square != nil {
			t.op("VPDPBUSD.BCST", address, t.machine.name(t.decoded[0]), t.machine.name(totals[0]))
			continue
		} else if t.byteDot {
			t.factor(t.input, address)
		} else {
			t.broadcast(t.input, address)
		}
		for v, total := range totals {
			t.dot(total, v, quad%each == 0)
		}
	}
}

func (t integerTile) dot(total vreg, v int, first bool) {
	pairProducts, weight := instruction{x86: "VPMADDUBSW"}, t.decoded[v]
	switch {
	case t.byteDot && t.onArm():
		t.routine.do(sdot(0), total, weight, t.input)
	case t.byteDot:
		t.extended(vpdpbusd, total, weight, t.input)
	case t.onArm():
		upper := t.extra[len(t.extra)-1]
		t.routine.do(smull, t.product, weight, t.input)
		t.routine.do(smull2, upper, weight, t.input)
		t.routine.do(addpHalves, t.product, t.product, upper)
		t.routine.do(sadalp, total, t.product)
	case t.narrow() && first:
		t.do(pairProducts, total, weight, t.input)
	case t.narrow():
		t.do(pairProducts, t.product, weight, t.input)
		t.do(instruction{x86: "VPADDW"}, total, total, t.product)
	default:
		input := t.input
		if t.bits == 8 { // the weights' signs move onto x. Codes stop at ±127, so a pair of products fits.
			t.do(instruction{x86: "VPSIGNB"}, t.product, input, weight)
			weight, input = t.extra[v], t.product
		}
		t.do(pairProducts, t.product, weight, input)
		t.addHalves(t.product)
		t.do(addWords, total, total, t.product)
	}
}

func (t integerTile) addHalves(v vreg) { t.do(instruction{x86: "VPMADDWD"}, v, v, t.word(0x00010001)) }

// addScaled adds each total, times both its scales, to its sum.
func (t integerTile) addScaled(scales string, part int) {
	for v, scale := range t.decoded {
		t.load(scale, at((part*t.stripVectors+v)*t.vectorBytes(), scales))
	}
	t.eachSum(func(row, v int, total vreg, sum string) {
		if t.narrow() {
			t.addHalves(total)
			t.broadcast(t.product, t.offset(row, part))
			t.do(addWords, total, total, t.product)
		}
		if v == 0 {
			t.factor(t.input, t.inGroup(row, groupScale))
		}
		t.do(timesFactor, t.product, t.decoded[v], t.input)
		t.do(toFloats, total, total)
		t.addProductTo(sum, total, t.product)
	})
}

// addProductTo adds a times b to a vector in memory, and may overwrite a.
func (m machine) addProductTo(address string, a, b vreg) {
	if m.onArm() {
		m.load(m.memory, address)
		m.do(multiplyAdd, m.memory, a, b)
		a = m.memory
	} else {
		m.do(instruction{x86: "VFMADD213PS"}, a, b, address)
	}
	m.store(address, a)
}
