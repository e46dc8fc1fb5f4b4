package main

import (
	"fmt"
	"math"
	"slices"
)

const neonLanes, neonBytes = 4, 16

// neonKernels emits all that arm64 has.
func neonKernels(f *file) {
	neonTiles(f)
	strips(f, plainNEON, plainNEON)
	strips(f, neonSDOT, plainNEON)
	neonPacked(f)
	neonElementwise(f)
	neonDelta(f)
	neonRounding(f)
}

// A routine is the body of one arm64 function. It hands out registers, and
// panics if they run out.
type routine struct {
	file
	prologue  file // loads the constants
	general   []string
	vectors   vreg
	constants map[[neonLanes]uint32]vreg
}

// temporary belongs to no value for longer than a few instructions.
const temporary = "R0"

// routine emits a function, and returns its name.
func (f *file) routine(name, signature string, argumentBytes int, body func(r *routine)) string {
	f.function(name, signature, argumentBytes)
	f.body(body)
	return name
}

func (f *file) body(emit func(r *routine)) {
	r := &routine{constants: map[[neonLanes]uint32]vreg{}}
	for i := 1; i <= 26; i++ { // R18 is the platform's, and those from R27 on are Go's
		if name := fmt.Sprint("R", i); name != "R18" && name != callRegister {
			r.general = append(r.general, name)
		}
	}
	emit(r)
	r.op("RET")
	f.code.WriteString(r.prologue.code.String() + r.code.String())
}

func (r *routine) registers(count int) []string {
	taken := slices.Clone(r.general[:count])
	r.general = r.general[count:]
	return taken
}

func (r *routine) register() string { return r.registers(1)[0] }

// loaded returns a new register that holds an operand.
func (r *routine) loaded(operand string) string {
	register := r.register()
	r.op("MOVD", operand, register)
	return register
}

// vector returns the register after the last one taken.
func (r *routine) vector() vreg {
	if r.vectors++; r.vectors > 32 {
		panic("out of vector registers")
	}
	return r.vectors - 1
}

func (r *routine) bank(count int) []vreg {
	bank := make([]vreg, count)
	for i := range bank {
		bank[i] = r.vector()
	}
	return bank
}

func (r *routine) grid(rows, cols int) [][]vreg {
	return slices.Collect(slices.Chunk(r.bank(rows*cols), cols))
}

// constant returns a register that holds words throughout the function.
func (r *routine) constant(words [neonLanes]uint32) vreg {
	v, ok := r.constants[words]
	if !ok {
		v = r.vector()
		r.constants[words] = v
		r.prologue.setVector(v, words)
	}
	return v
}

func (f *file) setVector(v vreg, words [neonLanes]uint32) {
	f.op("VMOVQ", fmt.Sprintf("$0x%08x%08x, $0x%08x%08x, V%d", words[1], words[0], words[3], words[2], v))
}

func (r *routine) word(w uint32) vreg { return r.constant([neonLanes]uint32{w, w, w, w}) }

func (r *routine) float(value float32) vreg { return r.word(math.Float32bits(value)) }

// do emits vector arithmetic, the destination first.
func (r *routine) do(o opcode, registers ...vreg) { r.op(o.encode(registers...)) }

func (r *routine) move(dst, src vreg) { r.do(orr, dst, src, src) }

func floatMove(bytes int) string { return map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}[bytes] }

// load fills the low bytes of v, and clears the others.
func (r *routine) load(v vreg, bytes int, address string) {
	r.op(floatMove(bytes), address, v.scalar())
}

func (r *routine) store(v vreg, bytes int, address string) {
	r.op(floatMove(bytes), v.scalar(), address)
}

// loadBank and storeBank move an even number of whole registers.
func (r *routine) loadBank(bank []vreg, base string) {
	for i := 0; i < len(bank); i += 2 {
		r.op("FLDPQ", at(i*neonBytes, base), pair(bank[i:]))
	}
}

func (r *routine) storeBank(bank []vreg, base string) {
	for i := 0; i < len(bank); i += 2 {
		r.op("FSTPQ", pair(bank[i:]), at(i*neonBytes, base))
	}
}

func pair(bank []vreg) string { return "(" + bank[0].scalar() + ", " + bank[1].scalar() + ")" }

func (r *routine) broadcast(v vreg, address string) {
	r.load(v, 4, address)
	r.do(dup(0), v, v)
}

// widen loads one vector of stored values. BF16 is interleaved with zeros, since
// Neoverse cores shift on only half of their pipes.
func (r *routine) widen(v vreg, format floatFormat, address string) {
	r.load(v, neonLanes*format.bytes, address)
	switch format {
	case f16:
		r.do(fcvtl, v, v)
	case bf16:
		r.do(zip1Halves, v, r.word(0), v)
	}
}

// scaled returns a new register that holds a field of the call times a factor.
func (r *routine) scaled(name, factor string) string {
	register := r.loaded(field(name))
	r.op("MOVD", factor, temporary)
	r.op("MUL", temporary, register)
	return register
}

// point aims registers at the rows that begin at an operand's address.
func (r *routine) point(rows []string, first, stride string) {
	r.op("MOVD", first, rows[0])
	for i := 1; i < len(rows); i++ {
		r.op("ADD", stride, rows[i-1], rows[i])
	}
}

func (r *routine) advance(bytes string, registers ...string) {
	for _, register := range registers {
		r.op("ADD", bytes, register)
	}
}

// loop jumps back to label until counter, lowered by step, is no longer positive.
func (r *routine) loop(label, counter string, step int) {
	r.op("SUBS", imm(step), counter)
	r.op("BGT", label)
}

// lookahead holds the call's struct of that name in registers. It returns the
// emitters of one turn's prefetches, and of the store that lets the next call go on.
func (r *routine) lookahead(call string, streams, turnBytes int) (prefetch, save func()) {
	member, places := lookahead{call: call}.field, r.registers(streams)
	r.op("MOVD", member("stride"), temporary)
	r.point(places, member("address"), temporary)
	step := r.loaded(member("step"))
	prefetch = func() {
		for _, place := range places {
			for offset := 0; offset*streams < turnBytes; offset += cacheLine {
				r.op("PRFM", at(offset, place), "PLDL2KEEP")
			}
		}
		r.advance(step, places...)
	}
	return prefetch, func() { r.op("MOVD", places[0], member("address")) }
}

// each runs body for every step of a length, which may be zero.
func (r *routine) each(label, length string, step int, body func()) {
	count := r.loaded(length)
	r.op("CBZ", count, label+"Done")
	r.label(label)
	body()
	r.loop(label, count, step)
	r.label(label + "Done")
}
