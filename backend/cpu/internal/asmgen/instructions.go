package main

import "fmt"

// An instruction does the same on x86 and on Arm. Shuffles and packs work within each 16 bytes.
type instruction struct {
	x86       string
	arm       opcode
	immediate string // of x86
	swapped   bool   // Arm takes the sources in the other order
}

var (
	addFloats        = instruction{x86: "VADDPS", arm: binary("fadd", "4s", 0x4e20d400)}
	addNeighbours    = instruction{x86: "VHADDPS", arm: binary("faddp", "4s", 0x6e20d400)}
	subtractFloats   = instruction{x86: "VSUBPS", arm: binary("fsub", "4s", 0x4ea0d400)}
	multiplyFloats   = instruction{x86: "VMULPS", arm: binary("fmul", "4s", 0x6e20dc00)}
	divideFloats     = instruction{x86: "VDIVPS", arm: binary("fdiv", "4s", 0x6e20fc00)}
	multiplyAdd      = instruction{x86: "VFMADD231PS", arm: binary("fmla", "4s", 0x4e20cc00)}
	multiplySubtract = instruction{x86: "VFNMADD231PS", arm: binary("fmls", "4s", 0x4ea0cc00)}
	// These pass on a NaN in their last operand. One in the first is lost on x86.
	largerFloats  = instruction{x86: "VMAXPS", arm: binary("fmax", "4s", 0x4e20f400)}
	smallerFloats = instruction{x86: "VMINPS", arm: binary("fmin", "4s", 0x4ea0f400)}
	// These take their last operand from [machine.factor].
	timesFactor    = instruction{x86: "VMULPS", arm: opcode{"fmul vD.4s, vN.4s, vM.s[0]", 0x4f809000}}
	addTimesFactor = instruction{x86: "VFMADD231PS", arm: opcode{"fmla vD.4s, vN.4s, vM.s[0]", 0x4f801000}}
	// These are for [machine.compare].
	less  = instruction{x86: "VCMPPS", immediate: "$1", arm: binary("fcmgt", "4s", 0x6ea0e400), swapped: true}
	equal = instruction{x86: "VCMPPS", immediate: "$0", arm: binary("fcmeq", "4s", 0x4e20e400)}

	toFloats = instruction{x86: "VCVTDQ2PS", arm: opcode{"scvtf vD.4s, vN.4s", 0x4e21d800}}
	// toIntegers rounds ties to even.
	toIntegers = instruction{x86: "VCVTPS2DQ", arm: opcode{"fcvtns vD.4s, vN.4s", 0x4e21a800}}

	addWords       = instruction{x86: "VPADDD", arm: binary("add", "4s", 0x4ea08400)}
	addShorts      = instruction{x86: "VPADDW", arm: binary("add", "8h", 0x4e608400)}
	subtractWords  = instruction{x86: "VPSUBD", arm: binary("sub", "4s", 0x6ea08400)}
	multiplyWords  = instruction{x86: "VPMULLD", arm: binary("mul", "4s", 0x4ea09c00)}
	largerUnsigned = instruction{x86: "VPMAXUD", arm: binary("umax", "4s", 0x6ea06400)}
	shiftLeftBy    = instruction{x86: "VPSLLVD", arm: binary("ushl", "4s", 0x6ea04400)}

	bitwiseAnd = instruction{x86: "VANDPS", arm: binary("and", "16b", 0x4e201c00)}
	bitwiseOr  = instruction{x86: "VORPS", arm: binary("orr", "16b", 0x4ea01c00)}
	bitwiseXor = instruction{x86: "VXORPS", arm: binary("eor", "16b", 0x6e201c00)}
	// clearBits takes the mask first.
	clearBits = instruction{x86: "VANDNPS", arm: binary("bic", "16b", 0x4e601c00), swapped: true}

	// lookUp takes a table of 16 bytes, and indices below 16.
	lookUp         = instruction{x86: "VPSHUFB", arm: opcode{"tbl vD.16b, {vN.16b}, vM.16b", 0x4e000000}}
	swapNeighbours = instruction{x86: "VPSHUFD", immediate: "$0xb1", arm: opcode{"rev64 vD.4s, vN.4s", 0x4ea00800}}
	// These treat bytes as unsigned. The difference stops at 0.
	subtractBytes = instruction{x86: "VPSUBUSB", arm: binary("uqsub", "16b", 0x6e202c00)}
	smallerBytes  = instruction{x86: "VPMINUB", arm: binary("umin", "16b", 0x6e206c00)}
	// packBytes takes the 16-bit values of both operands, which are below 256. It undoes interleave(1).
	packBytes = instruction{x86: "VPACKUSWB", arm: binary("uzp1", "16b", 0x4e001800)}
	// These take signed values, which must fit.
	packSignedBytes = instruction{x86: "VPACKSSWB", arm: packBytes.arm}
	packShorts      = instruction{x86: "VPACKSSDW", arm: binary("uzp1", "8h", 0x4e401800)}
)

func shiftLeft(bits int) instruction {
	return instruction{x86: "VPSLLD", immediate: imm(bits), arm: opcode{fmt.Sprint("shl vD.4s, vN.4s, #", bits), 0x4f005400 | uint32(32+bits)<<16}}
}

func shiftRight(bits int) instruction {
	return instruction{x86: "VPSRLD", immediate: imm(bits), arm: opcode{fmt.Sprint("ushr vD.4s, vN.4s, #", bits), 0x6f000400 | uint32(64-bits)<<16}}
}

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

// extended encodes an instruction on registers, with its meaning as a comment, which .ci/encodings assembles and compares.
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
