package main

import (
	"fmt"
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

func (f *file) op(mnemonic string, operands ...string) {
	fmt.Fprintln(&f.code, "\t"+strings.TrimSpace(mnemonic+" "+strings.Join(operands, ", ")))
}

func (f *file) label(name string) { fmt.Fprintf(&f.code, "\n%s:\n", name) }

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

func imm(value int) string { return fmt.Sprintf("$%d", value) }

func at(offset int, base string) string { return fmt.Sprintf("%d(%s)", offset, base) }

// callRegister points to the kernel's argument struct.
const callRegister = "R13"

// field addresses a field of that struct by its name in go_asm.h.
func field(name string) string { return "(" + name + ")(" + callRegister + ")" }

// frame returns the operands of a signature's arguments and of its result, as go vet names them, and their size.
func frame(signature string) (operands map[string]string, bytes int) {
	list, result, _ := strings.Cut(signature[1:], ")")
	operands = map[string]string{}
	place := func(name string, size int) {
		operands[name] = fmt.Sprintf("%s+%d(FP)", name, (bytes+size-1)/size*size)
		bytes = (bytes+size-1)/size*size + size
	}
	var names []string
	for argument := range strings.SplitSeq(list, ", ") {
		name, kind, typed := strings.Cut(argument, " ")
		if names = append(names, name); !typed {
			continue
		}
		for _, name := range names {
			switch {
			case strings.HasPrefix(kind, "[]"):
				place(name+"_base", 8)
				place(name+"_len", 8)
				place(name+"_cap", 8)
			case strings.HasSuffix(kind, "32"):
				place(name, 4)
			default:
				place(name, 8)
			}
		}
		names = nil
	}
	if result != "" { // a float32
		bytes = (bytes + 7) &^ 7
		place("ret", 4)
	}
	return operands, bytes
}
