package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A file collects one assembly file. Operands are in Go's order, the destination last.
type file struct {
	code, data   strings.Builder
	declarations *strings.Builder
	constants    map[string]bool
}

func newFile(declarations *strings.Builder) *file {
	return &file{declarations: declarations, constants: map[string]bool{}}
}

// function starts a function without a frame, whose arguments and results take argumentBytes.
func (f *file) function(name, signature string, argumentBytes int) {
	fmt.Fprintf(f.declarations, "//go:noescape\nfunc %s%s\n\n", name, signature)
	fmt.Fprintf(&f.code, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, argumentBytes)
}

func (f *file) op(mnemonic string, operands ...string) {
	fmt.Fprintln(&f.code, "\t"+strings.TrimSpace(mnemonic+" "+strings.Join(operands, ", ")))
}

func (f *file) label(name string) { fmt.Fprintf(&f.code, "\n%s:\n", name) }

// repeat jumps back to label until counter, lowered by step, is no longer positive.
func (f *file) repeat(label, counter string, step int) {
	f.op("SUBQ", imm(step), counter)
	f.op("JGT", label)
}

func (f *file) ret() {
	f.op("VZEROUPPER")
	f.op("RET")
}

// table returns the operand of a read-only table of 32-bit words.
func (f *file) table(name string, words ...uint32) string {
	if !f.constants[name] {
		f.constants[name] = true
		f.data.WriteString("\n")
		for i := 0; i < len(words); i += 2 {
			fmt.Fprintf(&f.data, "DATA %s<>+%d(SB)/8, $0x%08x%08x\n", name, 4*i, words[i+1], words[i])
		}
		fmt.Fprintf(&f.data, "GLOBL %s<>(SB), RODATA|NOPTR, $%d\n", name, 4*len(words))
	}
	return name + "<>(SB)"
}

// splat returns the operand of a 256-bit vector with word in every lane.
func (f *file) splat(name string, word uint32) string {
	return f.table(name, slices.Repeat([]uint32{word}, 8)...)
}

func (f *file) splatFloat(name string, value float32) string {
	return f.splat(name, math.Float32bits(value))
}

func imm(value int) string { return fmt.Sprintf("$%d", value) }

func at(offset int, base string) string { return fmt.Sprintf("%d(%s)", offset, base) }

// callRegister points to the kernel's argument struct.
const callRegister = "R13"

// field addresses a field of that struct by its name in go_asm.h.
func field(name string) string { return "(" + name + ")(" + callRegister + ")" }

// strided addresses up to six rows. Rows from the fourth on use a second base register.
type strided struct{ base, fourth, stride string }

func (s strided) row(i, offset int) string {
	base := s.base
	if i >= 3 {
		base, i = s.fourth, i-3
	}
	if i == 0 {
		return at(offset, base)
	}
	return fmt.Sprintf("%s(%s*%d)", at(offset, base), s.stride, i)
}

// start points at the rows that begin at address.
func (s strided) start(f *file, address string, rows int) {
	if address != s.base {
		f.op("MOVQ", address, s.base)
	}
	if rows > 3 {
		f.op("LEAQ", s.row(2, 0), s.fourth)
		f.op("ADDQ", s.stride, s.fourth)
	}
}

func (s strided) advance(f *file, bytes string, rows int) {
	f.op("ADDQ", bytes, s.base)
	if rows > 3 {
		f.op("ADDQ", bytes, s.fourth)
	}
}

// loadFloatStride sets the stride from a field that counts float32 values.
func (s strided) loadFloatStride(f *file, name string) {
	f.op("MOVQ", field(name), s.stride)
	f.op("SHLQ", "$2", s.stride)
}
