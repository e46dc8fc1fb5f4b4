package main

import (
	"fmt"
	"strconv"
	"strings"
)

// A vreg is one of arm64's 32 vector registers.
type vreg uint32

// scalar is its name in Go's loads and stores, whatever their width.
func (v vreg) scalar() string { return fmt.Sprint("F", uint32(v)) }

// An opcode is a NEON instruction with its register fields at zero. Go's assembler
// lacks most vector arithmetic, so all of it is encoded here, in Arm's order of
// operands. In the syntax, D is the destination, N and M are sources, and O follows N.
type opcode struct {
	syntax string
	bits   uint32
}

var (
	fadd   = opcode{"fadd vD.4s, vN.4s, vM.4s", 0x4e20d400}
	faddp  = opcode{"faddp vD.4s, vN.4s, vM.4s", 0x6e20d400}
	fsub   = opcode{"fsub vD.4s, vN.4s, vM.4s", 0x4ea0d400}
	fmul   = opcode{"fmul vD.4s, vN.4s, vM.4s", 0x6e20dc00}
	fdiv   = opcode{"fdiv vD.4s, vN.4s, vM.4s", 0x6e20fc00}
	fmla   = opcode{"fmla vD.4s, vN.4s, vM.4s", 0x4e20cc00}
	fmls   = opcode{"fmls vD.4s, vN.4s, vM.4s", 0x4ea0cc00}
	fmax   = opcode{"fmax vD.4s, vN.4s, vM.4s", 0x4e20f400}
	fmin   = opcode{"fmin vD.4s, vN.4s, vM.4s", 0x4ea0f400}
	fcmgt  = opcode{"fcmgt vD.4s, vN.4s, vM.4s", 0x6ea0e400}
	fmaxv  = opcode{"fmaxv sD, vN.4s", 0x6e30f800}
	fabs   = opcode{"fabs vD.4s, vN.4s", 0x4ea0f800}
	fneg   = opcode{"fneg vD.4s, vN.4s", 0x6ea0f800}
	frintn = opcode{"frintn vD.4s, vN.4s", 0x4e218800}
	fcvtns = opcode{"fcvtns vD.4s, vN.4s", 0x4e21a800}
	scvtf  = opcode{"scvtf vD.4s, vN.4s", 0x4e21d800}
	fcvtl  = opcode{"fcvtl vD.4s, vN.4h", 0x0e217800}
	fcvtl2 = opcode{"fcvtl2 vD.4s, vN.8h", 0x4e217800}
	fcvtn  = opcode{"fcvtn vD.4h, vN.4s", 0x0e216800}

	add        = opcode{"add vD.4s, vN.4s, vM.4s", 0x4ea08400}
	addHalves  = opcode{"add vD.8h, vN.8h, vM.8h", 0x4e608400}
	addp       = opcode{"addp vD.4s, vN.4s, vM.4s", 0x4ea0bc00}
	addpHalves = opcode{"addp vD.8h, vN.8h, vM.8h", 0x4e60bc00}
	addv       = opcode{"addv sD, vN.4s", 0x4eb1b800}
	sub        = opcode{"sub vD.4s, vN.4s, vM.4s", 0x6ea08400}
	mul        = opcode{"mul vD.4s, vN.4s, vM.4s", 0x4ea09c00}
	umax       = opcode{"umax vD.4s, vN.4s, vM.4s", 0x6ea06400}
	umaxv      = opcode{"umaxv sD, vN.4s", 0x6eb0a800}
	ushl       = opcode{"ushl vD.4s, vN.4s, vM.4s", 0x6ea04400}
	smull      = opcode{"smull vD.8h, vN.8b, vM.8b", 0x0e20c000}
	smull2     = opcode{"smull2 vD.8h, vN.16b, vM.16b", 0x4e20c000}
	sadalp     = opcode{"sadalp vD.4s, vN.8h", 0x4e606800}

	movi0 = opcode{"movi vD.2d, #0", 0x6f00e400}
	and   = opcode{"and vD.16b, vN.16b, vM.16b", 0x4e201c00}
	bic   = opcode{"bic vD.16b, vN.16b, vM.16b", 0x4e601c00}
	orr   = opcode{"orr vD.16b, vN.16b, vM.16b", 0x4ea01c00}
	eor   = opcode{"eor vD.16b, vN.16b, vM.16b", 0x6e201c00}

	tbl        = opcode{"tbl vD.16b, {vN.16b}, vM.16b", 0x4e000000}
	tblPair    = opcode{"tbl vD.16b, {vN.16b, vO.16b}, vM.16b", 0x4e002000}
	zip1Halves = opcode{"zip1 vD.8h, vN.8h, vM.8h", 0x4e403800}
	zip2Halves = opcode{"zip2 vD.8h, vN.8h, vM.8h", 0x4e407800}
	uzp1Halves = opcode{"uzp1 vD.8h, vN.8h, vM.8h", 0x4e401800}
	uzp1Bytes  = opcode{"uzp1 vD.16b, vN.16b, vM.16b", 0x4e001800}
	ext8       = opcode{"ext vD.16b, vN.16b, vM.16b, #8", 0x6e004000}

	ushrBytes4 = opcode{"ushr vD.16b, vN.16b, #4", 0x6f0c0400}
	sshll7     = opcode{"sshll vD.8h, vN.8b, #7", 0x0f0fa400}
	// These multiply by the first lane of M.
	fmulFirst = opcode{"fmul vD.4s, vN.4s, vM.s[0]", 0x4f809000}
	fmlaFirst = opcode{"fmla vD.4s, vN.4s, vM.s[0]", 0x4f801000}
)

func sdot(lane uint32) opcode {
	return opcode{fmt.Sprintf("sdot vD.4s, vN.16b, vM.4b[%d]", lane), 0x4f80e000 | lane&1<<21 | lane>>1<<11}
}

func dup(lane uint32) opcode {
	return opcode{fmt.Sprintf("dup vD.4s, vN.s[%d]", lane), 0x4e040400 | lane<<19}
}

func shl(bits uint32) opcode {
	return opcode{fmt.Sprintf("shl vD.4s, vN.4s, #%d", bits), 0x4f005400 | (32+bits)<<16}
}

func ushr(bits uint32) opcode {
	return opcode{fmt.Sprintf("ushr vD.4s, vN.4s, #%d", bits), 0x6f000400 | (64-bits)<<16}
}

// encode returns a WORD with its meaning as a comment, which .ci/arm assembles and compares.
func (o opcode) encode(registers ...vreg) string {
	var names []string
	for i, v := range registers {
		o.bits |= uint32(v) << []int{0, 5, 16}[i]
		names = append(names, "DNM"[i:i+1], strconv.Itoa(int(v)))
		if i == 1 {
			names = append(names, "O", strconv.Itoa(int(v+1)))
		}
	}
	return fmt.Sprintf("WORD $0x%08x // %s", o.bits, strings.NewReplacer(names...).Replace(o.syntax))
}
