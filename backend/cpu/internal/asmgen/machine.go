package main

import (
	"fmt"
	"math/bits"
	"strings"
)

// A target is an instruction set with its extensions, and the tiles that fill its registers.
type target struct {
	isa
	suffix  string // of its kernels' names
	byteDot bool   // it has dot products of four bytes
	// A tile is one strip, of so many vectors, times at most so many rows of x.
	stripVectors, stripInputs int
}

var (
	plainAVX2  = target{isa: avx2, suffix: "AVX2", stripVectors: 2, stripInputs: 5}
	avxVNNI    = target{isa: avx2, suffix: "AVXVNNI", byteDot: true, stripVectors: 2, stripInputs: 5}
	avx512Dots = target{isa: avx512, suffix: "AVX512", byteDot: true, stripVectors: 2, stripInputs: 12}
	plainNEON  = target{isa: neon, suffix: "NEON", stripVectors: 4, stripInputs: 4}
	neonSDOT   = target{isa: neon, suffix: "SDOT", byteDot: true, stripVectors: 4, stripInputs: 5}
	neonBFDOT  = target{isa: neon, suffix: "BFDOT", stripVectors: 4, stripInputs: 6}
)

func (t target) stripRows() int { return t.stripVectors * t.lanes }

// A routine is the code of one function so far, with the registers that it has handed out.
type routine struct {
	file
	prologue  file // loads the constants
	general   []string
	vectors   vreg
	constants map[string]vreg
	arguments map[string]string // the operands of a sliceKernel, by name
	cursors   []cursor
}

// A machine emits one function for any target, so that a kernel is described once.
// Its methods take the destination first.
type machine struct {
	*routine
	target
	file    *file
	memory  vreg    // on NEON, takes each operand that x86 would read from memory
	shuffle operand // on AVX2, is bf16Shuffle if a register holds that
}

// kernel emits a function without a frame, and returns its name.
func (f *file) kernel(t target, name, signature string, argumentBytes int, body func(m machine)) string {
	m := machine{routine: &routine{constants: map[string]vreg{}}, target: t, file: f}
	// On Arm, R18 is the platform's, and those from R27 on are Go's.
	m.general = strings.Fields(m.either("BX CX DX SI DI R8 R9 R10 R11 R12 R14",
		"R1 R2 R3 R4 R5 R6 R7 R8 R9 R10 R11 R12 R14 R15 R16 R17 R19 R20 R21 R22 R23 R24 R25 R26"))
	if m.onArm() {
		m.memory = m.vector()
	}
	if body(m); int(m.vectors) > t.registers {
		panic(name + " is out of vector registers")
	}
	if !m.onArm() {
		m.op("VZEROUPPER")
	}
	m.op("RET")
	fmt.Fprintf(f.declarations, "//go:noescape\nfunc %s%s\n\n", name, signature)
	fmt.Fprintf(&f.code, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n%s%s", name, argumentBytes, &m.prologue.code, &m.code)
	return name
}

// sliceKernel emits a function whose body finds its arguments by name.
func (f *file) sliceKernel(t target, kind, signature string, body func(m machine)) string {
	arguments, bytes := frame(signature)
	return f.kernel(t, kind+t.suffix, signature, bytes, func(m machine) {
		m.arguments = arguments
		body(m)
	})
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
func (m machine) scratch() string { return m.either("AX", "R0") }

func (m machine) register() string {
	register := m.general[0]
	m.general = m.general[1:]
	return register
}

// useEveryRegister gives up the scratch register. A kernel that also needs x86's last, R15, must read no global.
func (m machine) useEveryRegister() {
	m.general = append(m.general, strings.Fields(m.either("AX R15", "R0"))...)
}

// copy moves 64 bits between general registers, memory and immediates.
func (m machine) copy(dst, src string) { m.op(m.either("MOVQ", "MOVD"), src, dst) }

func (m machine) loaded(operand string) string {
	register := m.register()
	m.copy(register, operand)
	return register
}

// resident returns an operand that general arithmetic can read. On x86 it stays in memory.
func (m machine) resident(address string) string {
	if m.onArm() {
		return m.loaded(address)
	}
	return address
}

// product sets a register to a field of the call times a power of two, and times any further fields.
func (m machine) product(dst, name string, factor int, others ...string) string {
	if m.copy(dst, field(name)); factor > 1 {
		m.op(m.either("SHLQ", "LSL"), imm(bits.TrailingZeros(uint(factor))), dst)
	}
	for _, other := range others {
		m.op(m.either("IMULQ", "MUL"), m.resident(field(other)), dst)
	}
	return dst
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
	m.countDown(counter, step, "GT", label)
}

// countDown lowers counter, and jumps if it then compares so with zero.
func (m machine) countDown(counter string, step int, condition, label string) {
	m.op(m.either("SUBQ", "SUBS"), imm(step), counter)
	m.jump(condition, label)
}

func (m machine) jump(condition, label string) { m.op(m.either("J", "B")+condition, label) }

func (m machine) jumpIfEqual(a, b, label string) {
	m.op(m.either("CMPQ", "CMP"), a, b)
	m.jump("EQ", label)
}

// unless runs body unless the bits of a register under a mask compare so with zero.
func (m machine) unless(register string, mask int, condition, label string, body func()) {
	m.op(m.either("TESTQ", "TST"), imm(mask), register)
	m.jump(condition, label)
	body()
	m.label(label)
}

func (m machine) prefetch(address string) { m.prefetchTo(2, address) }

func (m machine) prefetchTo(level int, address string) {
	if m.onArm() {
		m.op("PRFM", address, fmt.Sprintf("PLDL%dKEEP", level))
	} else {
		m.op(fmt.Sprint("PREFETCHT", level-1), address)
	}
}
