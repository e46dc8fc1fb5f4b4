package main

import (
	"fmt"
	"math"
	"slices"
)

// A target is an instruction set with its extensions, and the tiles that fill its registers.
type target struct {
	isa
	suffix           string // of its kernels' names
	byteDot, pairDot bool   // it has dot products of four bytes, and of two BF16 values
	// A tile is one strip, of so many vectors, times at most so many rows of x.
	stripVectors, stripInputs int
}

var (
	plainAVX2  = target{isa: avx2, suffix: "AVX2", stripVectors: 2, stripInputs: 5}
	avxVNNI    = target{isa: avx2, suffix: "AVXVNNI", byteDot: true, stripVectors: 2, stripInputs: 5}
	avx512Dots = target{isa: avx512, suffix: "AVX512", byteDot: true, pairDot: true, stripVectors: 2, stripInputs: 12}
	plainNEON  = target{isa: neon, suffix: "NEON", stripVectors: 4, stripInputs: 4}
	neonSDOT   = target{isa: neon, suffix: "SDOT", byteDot: true, stripVectors: 4, stripInputs: 5}
)

func (t target) stripRows() int { return t.stripVectors * t.lanes }

// A machine emits one function for any target, so that a kernel is described once.
// Its methods take the destination first.
type machine struct {
	*routine
	target
	file   *file
	memory vreg // on NEON, takes each operand that x86 would read from memory
}

// An operand is a vreg, or a string that addresses a vector.
type operand any

// kernel emits a function, and returns its name.
func (f *file) kernel(t target, name, signature string, argumentBytes int, body func(m machine)) string {
	f.function(name, signature, argumentBytes)
	if t.isa == neon {
		f.body(func(r *routine) { body(machine{r, t, f, r.vector()}) })
		return name
	}
	r := &routine{general: []string{"BX", "CX", "DX", "SI", "DI", "R8", "R9", "R10", "R11", "R12", "R14"}}
	body(machine{routine: r, target: t, file: f})
	if int(r.vectors) > t.isa.registers {
		panic(name + " is out of vector registers")
	}
	f.code.WriteString(r.code.String())
	f.ret()
	return name
}

// callKernel emits a function whose argument points to a struct, which [field] then addresses.
func (f *file) callKernel(t target, name, call string, body func(m machine)) string {
	return f.kernel(t, name, "(call *"+call+")", 8, func(m machine) {
		m.copy(callRegister, "call+0(FP)")
		body(m)
	})
}

func (m machine) onArm() bool { return m.isa == neon }

// either picks by the architecture.
func (m machine) either(x86, arm string) string {
	if m.onArm() {
		return arm
	}
	return x86
}

// scratch returns the general register that belongs to no value for longer than a few instructions.
func (m machine) scratch() string { return m.either("AX", temporary) }

// copy moves 64 bits between general registers, memory and immediates.
func (m machine) copy(dst, src string) { m.op(m.either("MOVQ", "MOVD"), src, dst) }

func (m machine) loaded(operand string) string {
	register := m.register()
	m.copy(register, operand)
	return register
}

// advance adds a register or an immediate to registers.
func (m machine) advance(bytes string, registers ...string) {
	for _, register := range registers {
		m.op(m.either("ADDQ", "ADD"), bytes, register)
	}
}

// loop runs body once, and again until counter, lowered by step, is no longer positive.
func (m machine) loop(label, counter string, step int, body func()) {
	m.label(label)
	body()
	m.op(m.either("SUBQ", "SUBS"), imm(step), counter)
	m.op(m.either("JGT", "BGT"), label)
}

func (m machine) jumpIfEqual(a, b, label string) {
	m.op(m.either("CMPQ", "CMP"), a, b)
	m.op(m.either("JEQ", "BEQ"), label)
}

func (m machine) prefetch(address string) {
	if m.onArm() {
		m.op("PRFM", address, "PLDL2KEEP")
	} else {
		m.op("PREFETCHT1", address)
	}
}

func (m machine) vector() vreg { return m.routine.vector() }

// name spells an operand for x86.
func (m machine) name(o operand) string {
	if v, ok := o.(vreg); ok {
		return m.isa.vector(int(v))
	}
	return o.(string)
}

func (m machine) load(v vreg, address string) {
	m.op(m.either("VMOVUPS", "FMOVQ"), address, m.either(m.name(v), v.scalar()))
}

func (m machine) store(address string, v vreg) {
	m.op(m.either("VMOVUPS", "FMOVQ"), m.either(m.name(v), v.scalar()), address)
}

// broadcast fills v with a 32-bit word.
func (m machine) broadcast(v vreg, address string) {
	if m.onArm() {
		m.routine.broadcast(v, address)
	} else {
		m.op("VBROADCASTSS", address, m.name(v))
	}
}

// factor loads a 32-bit word for the instructions that take one; on NEON they read only the first lane.
func (m machine) factor(v vreg, address string) {
	if m.onArm() {
		m.routine.load(v, 4, address)
	} else {
		m.broadcast(v, address)
	}
}

// widen loads one vector of stored values as float32.
func (m machine) widen(v vreg, format floatFormat, address string) {
	switch {
	case m.onArm():
		m.routine.widen(v, format, address)
	case m.isa == avx2 && format == bf16:
		m.isa.load(&m.routine.file, format, address, bf16Shuffle(m.file), m.name(v))
	default:
		m.isa.load(&m.routine.file, format, address, "", m.name(v))
	}
}

// pattern returns a constant that repeats four words. On x86 it lies in memory, so it must be the last operand.
func (m machine) pattern(words [4]uint32) operand {
	if m.onArm() {
		return m.constant(words)
	}
	name := fmt.Sprintf("words%x_%x_%x_%x", words[0], words[1], words[2], words[3])
	if words == [4]uint32{words[0], words[0], words[0], words[0]} {
		name = fmt.Sprintf("word%x", words[0])
	}
	return m.file.table(name, slices.Repeat(words[:], m.lanes/4)...)
}

func (m machine) word(w uint32) operand { return m.pattern([4]uint32{w, w, w, w}) }

func (m machine) float(value float32) operand { return m.word(math.Float32bits(value)) }

// held returns a register that has the operand from here on.
func (m machine) held(o operand) vreg {
	if v, ok := o.(vreg); ok {
		return v
	}
	v := m.vector()
	m.load(v, o.(string))
	return v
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

// A prefetcher is the lookahead of a call, held in registers.
type prefetcher struct {
	machine
	call, address, step string
}

func (m machine) prefetcher(call string) prefetcher {
	p := prefetcher{machine: m, call: call}
	p.address, p.step = m.loaded(p.field("address")), m.loaded(p.field("step"))
	return p
}

func (p prefetcher) field(name string) string { return lookahead{call: p.call}.field(name) }

// share emits one of so many parts of the prefetches for a turn, which takes at most so many bytes.
func (p prefetcher) share(bytes, part, parts int) {
	lines := (bytes + cacheLine - 1) / cacheLine
	for line := part * lines / parts; line < (part+1)*lines/parts; line++ {
		p.prefetch(at(line*cacheLine, p.address))
	}
	if part == parts-1 {
		p.advance(p.step, p.address)
	}
}

// save lets the next call go on from here.
func (p prefetcher) save() { p.copy(p.field("address"), p.address) }
