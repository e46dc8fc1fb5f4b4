package main

import "fmt"

// An instruction does the same on x86 and on Arm. Byte shuffles work within each 16 bytes.
type instruction struct {
	x86       string
	arm       opcode
	immediate string // of x86
}

var (
	addFloats      = instruction{x86: "VADDPS", arm: fadd}
	multiplyFloats = instruction{x86: "VMULPS", arm: fmul}
	multiplyAdd    = instruction{x86: "VFMADD231PS", arm: fmla}
	// timesFactor takes its last operand from [machine.factor].
	timesFactor = instruction{x86: "VMULPS", arm: fmulFirst}
	toFloats    = instruction{x86: "VCVTDQ2PS", arm: scvtf}
	addWords    = instruction{x86: "VPADDD", arm: add}

	bitwiseAnd = instruction{x86: "VANDPS", arm: and}
	bitwiseOr  = instruction{x86: "VORPS", arm: orr}
	bitwiseXor = instruction{x86: "VXORPS", arm: eor}

	// lookUp takes a table of 16 bytes, and indices below 16.
	lookUp = instruction{x86: "VPSHUFB", arm: tbl}
	// These treat bytes as unsigned. The difference stops at 0.
	subtractBytes = instruction{x86: "VPSUBUSB", arm: opcode{"uqsub vD.16b, vN.16b, vM.16b", 0x6e202c00}}
	smallerBytes  = instruction{x86: "VPMINUB", arm: opcode{"umin vD.16b, vN.16b, vM.16b", 0x6e206c00}}
	// packBytes takes the 16-bit values of both operands, which are below 256. It undoes interleave(1).
	packBytes = instruction{x86: "VPACKUSWB", arm: uzp1Bytes}
)

func shiftLeft(bits int) instruction { return instruction{"VPSLLD", shl(uint32(bits)), imm(bits)} }

func shiftRight(bits int) instruction { return instruction{"VPSRLD", ushr(uint32(bits)), imm(bits)} }

// interleave returns the instructions that alternate the low elements, and the high ones, of two operands.
func interleave(elementBytes int) (halves [2]instruction) {
	size := map[int]struct {
		x86, arm string
		bits     uint32
	}{1: {"BW", "16b", 0}, 2: {"WD", "8h", 1}, 4: {"DQ", "4s", 2}, 8: {"QDQ", "2d", 3}}[elementBytes]
	for half := range uint32(2) {
		syntax := fmt.Sprintf("zip%d vD.%[2]s, vN.%[2]s, vM.%[2]s", half+1, size.arm)
		halves[half] = instruction{x86: "VPUNPCK" + "LH"[half:half+1] + size.x86, arm: opcode{syntax, 0x4e003800 | size.bits<<22 | half<<14}}
	}
	return halves
}

// deinterleaveBlocks returns the instructions that take the even blocks of 16 bytes, and the odd ones, of two x86 operands.
func (m machine) deinterleaveBlocks() [2]instruction {
	if m.isa == avx2 {
		return [2]instruction{{x86: "VPERM2F128", immediate: "$0x20"}, {x86: "VPERM2F128", immediate: "$0x31"}}
	}
	return [2]instruction{{x86: "VSHUFI32X4", immediate: "$0x88"}, {x86: "VSHUFI32X4", immediate: "$0xdd"}}
}

// An extension is an x86 instruction of the 0F38 map that Go's assembler lacks.
type extension struct {
	mnemonic       string
	prefix, opcode byte // the prefix is 1 for 66, 2 for F3 and 3 for F2
}

var (
	vpdpbusd       = extension{"vpdpbusd", 1, 0x50}
	vdpbf16ps      = extension{"vdpbf16ps", 2, 0x52}
	vcvtne2ps2bf16 = extension{"vcvtne2ps2bf16", 3, 0x72}
)

// extended encodes an instruction on registers, with its meaning as a comment, which .ci/run assembles and compares.
func (m machine) extended(e extension, dst, a, b vreg) {
	inverted := func(v vreg, bit, place int) byte { return byte(^v>>bit&1) << place }
	operands, modRM := byte(^a&15)<<3|e.prefix, 0xc0|byte(dst&7)<<3|byte(b&7)
	if m.isa == avx2 {
		m.op(fmt.Sprintf("LONG $0x%02x%02x%02xc4; BYTE $0x%02x // {vex} %s ymm%d, ymm%d, ymm%d",
			e.opcode, operands|4, inverted(dst, 3, 7)|0x40|inverted(b, 3, 5)|2, modRM, e.mnemonic, dst, a, b))
		return
	}
	high := inverted(dst, 3, 7) | inverted(b, 4, 6) | inverted(b, 3, 5) | inverted(dst, 4, 4) | 2
	m.op(fmt.Sprintf("LONG $0x%02x%02x%02x62; WORD $0x%02x%02x // %s zmm%d, zmm%d, zmm%d",
		0x40|inverted(a, 4, 3), operands|4, high, modRM, e.opcode, e.mnemonic, dst, a, b))
}
