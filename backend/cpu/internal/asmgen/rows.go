package main

import "fmt"

// strided addresses rows that lie a stride apart. A base register serves one on Arm, and three on x86.
type strided struct {
	m            machine
	bases        []string
	stride       string
	rows, toBase int
}

func (m machine) strided(rows int, stride string) strided {
	s := strided{m: m, stride: stride, rows: rows, toBase: 3}
	if m.onArm() {
		s.toBase = 1
	}
	for range (rows + s.toBase - 1) / s.toBase {
		s.bases = append(s.bases, m.register())
	}
	return s
}

// row returns the function that addresses an offset in a row.
func (s strided) row(i int) func(offset int) string {
	if i%s.toBase == 0 {
		return from(s.bases[i/s.toBase])
	}
	return func(offset int) string {
		return fmt.Sprintf("%s(%s*%d)", at(offset, s.bases[i/s.toBase]), s.stride, i%s.toBase)
	}
}

// start points at the rows that begin at an operand's address.
func (s strided) start(address string) {
	if address != s.bases[0] {
		s.m.copy(s.bases[0], address)
	}
	for i, base := range s.bases[1:] {
		if s.m.onArm() {
			s.m.op("ADD", s.stride, s.bases[i], base)
		} else {
			s.m.op("LEAQ", s.row(3*i+2)(0), base)
			s.m.advance(s.stride, base)
		}
	}
}

func (s strided) advance(bytes string) { s.m.advance(bytes, s.bases...) }

// A prefetcher is the lookahead of a call, held in registers.
type prefetcher struct {
	streams    strided
	call, step string
}

// prefetcher takes a lookahead of one stream.
func (m machine) prefetcher(call string) prefetcher { return m.prefetcherOf(call, 1) }

func (m machine) prefetcherOf(call string, streams int) prefetcher {
	p := prefetcher{streams: m.strided(streams, ""), call: call}
	if streams == 1 {
		p.step = m.loaded(p.field("step"))
	} else {
		p.streams.stride, p.step = m.loaded(p.field("stride")), m.resident(p.field("step"))
	}
	p.streams.start(p.field("address"))
	return p
}

func (p prefetcher) field(name string) string { return field(p.call + "_ahead+lookahead_" + name) }

// share emits one of so many parts of the prefetches for a turn, which takes at most so many bytes.
func (p prefetcher) share(bytes, part, parts int) {
	s := p.streams
	lines := (bytes + s.rows*cacheLine - 1) / (s.rows * cacheLine) * s.rows
	for line := part * lines / parts; line < (part+1)*lines/parts; line++ {
		s.m.prefetch(s.row(line % s.rows)(line / s.rows * cacheLine))
	}
	if part == parts-1 {
		s.advance(p.step)
	}
}

// save lets the next call go on from here.
func (p prefetcher) save() { p.streams.m.copy(p.field("address"), p.streams.bases[0]) }

// A cursor is the place in a slice that [machine.each] has reached.
type cursor struct {
	register   string
	valueBytes int
}

// cursor returns the address of a slice argument's current values, for the next loop.
func (m machine) cursor(name string, valueBytes int) string {
	return at(0, m.cursorRegister(name, valueBytes))
}

func (m machine) cursorRegister(name string, valueBytes int) string {
	register := m.loaded(m.arguments[name+"_base"])
	m.cursors = append(m.cursors, cursor{register, valueBytes})
	return register
}

func (m machine) floats(name string) string { return m.cursor(name, 4) }

// each runs body for every so many vectors of a slice, which may be empty. Lengths count in vectors
// of eight, so AVX-512 may have half a turn left. It runs any of between, and then body as AVX2.
func (m machine) each(slice string, vectors int, body func(m machine), between ...func()) {
	count, step := m.loaded(m.arguments[slice+"_len"]), vectors*m.lanes
	label := "each" + count
	m.op("JMP", label+"Test")
	m.label(label)
	body(m)
	for _, c := range m.cursors {
		m.advance(imm(step*c.valueBytes), c.register)
	}
	m.label(label + "Test")
	m.countDown(count, step, "GE", label)
	if m.cursors = nil; m.lanes > 8 {
		for _, emit := range between {
			emit()
		}
		m.unless(count, step/2, "EQ", label+"Done", func() { body(m.atMost(8)) })
	}
}

// reduce is each for a body that adds to a total by an instruction. It then folds the total.
func (m machine) reduce(slice string, i instruction, total, spare vreg, body func(m machine)) {
	m.each(slice, 1, body, func() { m.fold(i, total, spare, 8) })
	m.atMost(8).fold(i, total, spare, 1)
}

// fill sets each vector of the argument dst to what compute leaves in v.
func (m machine) fill(compute func(m machine, v vreg, dst string)) {
	dst, v := m.floats("dst"), m.vector()
	m.each("dst", 1, func(m machine) {
		compute(m, v, dst)
		m.store(dst, v)
	})
}
