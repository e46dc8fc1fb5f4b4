package main

import (
	"fmt"
	"math"
	"slices"
)

// A vreg is a vector register.
type vreg uint32

// An operand is a vreg, or a string that addresses a vector.
type operand any

// vector returns the register after the last one taken.
func (m machine) vector() vreg {
	m.vectors++
	return m.vectors - 1
}

func (m machine) bank(count int) []vreg {
	bank := make([]vreg, count)
	for i := range bank {
		bank[i] = m.vector()
	}
	return bank
}

func (m machine) grid(rows, cols int) [][]vreg {
	return slices.Collect(slices.Chunk(m.bank(rows*cols), cols))
}

// atMost returns a machine that works on the first 4 or 8 lanes of the same registers, and clears the others.
func (m machine) atMost(lanes int) machine {
	if m.lanes > lanes {
		m.isa = map[int]isa{4: {registerPrefix: "X", lanes: 4}, 8: avx2}[lanes]
	}
	return m
}

// name spells an operand for x86, and for Arm's loads and stores.
func (m machine) name(o operand) string {
	if v, ok := o.(vreg); ok {
		return fmt.Sprint(m.either(m.registerPrefix, "F"), v)
	}
	return o.(string)
}

// do emits vector arithmetic. Only the last source may be in memory.
func (m machine) do(i instruction, dst vreg, sources ...operand) {
	if m.onArm() {
		registers := []vreg{dst}
		for _, source := range sources {
			if address, ok := source.(string); ok {
				m.load(m.memory, address)
				source = m.memory
			}
			registers = append(registers, source.(vreg))
		}
		if i.swapped {
			slices.Reverse(registers[1:])
		}
		m.routine.do(i.arm, registers...)
		return
	}
	names := []string{m.name(dst)}
	for _, source := range sources {
		names = append(names, m.name(source))
	}
	if i.immediate != "" {
		names = append(names, i.immediate)
	}
	slices.Reverse(names)
	m.op(i.x86, names...)
}

// compare sets all the bits of the lanes where a relation holds, and clears the others.
func (m machine) compare(relation instruction, dst, a vreg, b operand) {
	if m.isa != avx512 {
		m.do(relation, dst, a, b)
		return
	}
	m.op(relation.x86, relation.immediate, m.name(b), m.name(a), "K1")
	m.op("VPMOVM2D", "K1", m.name(dst))
}

func (m machine) zero(v vreg) {
	if m.onArm() {
		m.routine.do(movi0, v)
	} else {
		m.do(bitwiseXor, v, v, v)
	}
}

func (m machine) move(dst vreg, src operand) {
	switch address, inMemory := src.(string); {
	case inMemory:
		m.load(dst, address)
	case m.onArm():
		m.do(bitwiseOr, dst, src, src)
	default:
		m.do(instruction{x86: "VMOVAPS"}, dst, src)
	}
}

func (m machine) load(v vreg, address string) { m.op(m.either("VMOVUPS", "FMOVQ"), address, m.name(v)) }

func (m machine) store(address string, v vreg) {
	m.op(m.either("VMOVUPS", "FMOVQ"), m.name(v), address)
}

// storeFirst stores 4 or 8 bytes.
func (m machine) storeFirst(bytes int, address string, v vreg) {
	m.op(map[int]string{4: m.either("VMOVSS", "FMOVS"), 8: m.either("VMOVQ", "FMOVD")}[bytes], m.atMost(4).name(v), address)
}

// loadBank and storeBank move an even number of vectors. Arm takes two at once.
func (m machine) loadBank(bank []vreg, address func(offset int) string) {
	for i, v := range bank {
		if !m.onArm() {
			m.load(v, address(i*m.vectorBytes()))
		} else if i%2 == 0 {
			m.op("FLDPQ", address(i*m.vectorBytes()), pair(bank[i:]))
		}
	}
}

func (m machine) storeBank(address func(offset int) string, bank []vreg) {
	for i, v := range bank {
		if !m.onArm() {
			m.store(address(i*m.vectorBytes()), v)
		} else if i%2 == 0 {
			m.op("FSTPQ", pair(bank[i:]), address(i*m.vectorBytes()))
		}
	}
}

func pair(bank []vreg) string { return fmt.Sprintf("(F%d, F%d)", bank[0], bank[1]) }

func from(base string) func(offset int) string {
	return func(offset int) string { return at(offset, base) }
}

// factor loads a 32-bit word for the instructions that take one; on NEON they read only the first lane.
func (m machine) factor(v vreg, address string) {
	m.op(m.either("VBROADCASTSS", "FMOVS"), address, m.name(v))
}

// broadcast fills v with a 32-bit word.
func (m machine) broadcast(v vreg, address string) {
	if m.factor(v, address); m.onArm() {
		m.routine.do(dup0, v, v)
	}
}

// widen loads one vector of stored values as float32.
func (m machine) widen(v vreg, format floatFormat, address string) {
	switch {
	case format == f32:
		m.load(v, address)
	case m.onArm():
		m.op("FMOVD", address, m.name(v))
		m.widenHalf(0, v, format, v)
	case format == f16:
		m.op("VCVTPH2PS", address, m.name(v))
	case m.isa == avx2:
		m.op("VBROADCASTI128", address, m.name(v))
		m.do(lookUp, v, v, m.bf16Shuffle())
	default:
		m.op("VPMOVZXWD", address, m.name(v))
		m.do(shiftLeft(16), v, v)
	}
}

// bf16Shuffle moves eight BF16 values, present in both halves of a register,
// into the high words of its lanes. It takes one operation where widening and
// shifting take two.
func (m machine) bf16Shuffle() operand {
	if m.shuffle != nil {
		return m.shuffle
	}
	words := make([]uint32, 8)
	for i := range uint32(len(words)) {
		words[i] = (2*i+1)<<24 | 2*i<<16 | 0x8080
	}
	return m.file.table("bf16Shuffle", words...)
}

// widenHalf converts half of a register of F16, or on NEON of BF16. That is interleaved
// with zeros, since Neoverse cores shift on only half of their pipes.
func (m machine) widenHalf(half int, dst vreg, format floatFormat, src vreg) {
	switch {
	case format == bf16:
		m.do(interleave(2)[half], dst, m.word(0), src)
	case m.onArm():
		m.routine.do([]opcode{fcvtl, fcvtl2}[half], dst, src)
	case half == 1:
		m.widenHalf(0, dst, format, m.upperHalf(dst, src))
	default:
		m.op("VCVTPH2PS", m.atMost(m.lanes/2).name(src), m.name(dst))
	}
}

// upperHalf returns dst, whose first lanes it sets to the last of an x86 vector.
func (m machine) upperHalf(dst, src vreg) vreg {
	m.op(map[int]string{8: "VEXTRACTF128", 16: "VEXTRACTF64X4"}[m.lanes], "$1", m.name(src), m.atMost(m.lanes/2).name(dst))
	return dst
}

// fold combines the halves of v until so many lanes are left, and repeats those through the first four.
func (m machine) fold(i instruction, v, spare vreg, left int) {
	for lanes := m.lanes; lanes > left; lanes /= 2 {
		switch {
		case lanes > 4:
			m.upperHalf(spare, v)
			m = m.atMost(lanes / 2)
		case lanes == 2:
			m.do(swapNeighbours, spare, v)
		case m.onArm():
			m.routine.do(ext8, spare, v, v)
		default:
			m.do(instruction{x86: "VPSHUFD", immediate: "$0x4e"}, spare, v)
		}
		m.do(i, v, v, spare)
	}
}

// spread fills a vector with the value that is in its first four lanes.
func (m machine) spread(v vreg) {
	if !m.onArm() {
		m.op("VBROADCASTSS", m.atMost(4).name(v), m.name(v))
	}
}

// preloaded returns a register that the function loads once, at its start.
func (m machine) preloaded(mnemonic, source string) vreg {
	v, ok := m.constants[source]
	if !ok {
		v = m.vector()
		m.constants[source] = v
		m.prologue.op(mnemonic, source, m.either(m.name(v), fmt.Sprint("V", v)))
	}
	return v
}

// constant returns a register that repeats four words throughout the function.
func (m machine) constant(words [4]uint32) vreg {
	if m.onArm() {
		return m.preloaded("VMOVQ", fmt.Sprintf("$0x%08x%08x, $0x%08x%08x", words[1], words[0], words[3], words[2]))
	}
	return m.preloaded("VMOVUPS", m.name(m.pattern(words)))
}

// pattern is constant, but on x86 it lies in memory, so it must be the last operand.
func (m machine) pattern(words [4]uint32) operand {
	if m.onArm() {
		return m.constant(words)
	}
	name := fmt.Sprintf("words%x_%x_%x_%x", words[0], words[1], words[2], words[3])
	if words == same(words[0]) {
		name = fmt.Sprintf("word%x", words[0])
	}
	return m.file.table(name+m.registerPrefix, slices.Repeat(words[:], m.lanes/4)...)
}

func same(w uint32) [4]uint32 { return [4]uint32{w, w, w, w} }

func (m machine) word(w uint32) operand { return m.pattern(same(w)) }

func (m machine) float(value float32) operand { return m.word(math.Float32bits(value)) }

func (m machine) heldFloat(value float32) vreg { return m.constant(same(math.Float32bits(value))) }

// held returns a register that has the operand from here on.
func (m machine) held(o operand) vreg {
	if v, ok := o.(vreg); ok {
		return v
	}
	v := m.vector()
	m.move(v, o)
	return v
}
