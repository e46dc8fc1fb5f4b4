package main

import (
	"fmt"
	"strconv"
	"strings"
)

// An opcode is a NEON instruction with its register fields at zero. Go's assembler
// lacks most vector arithmetic, so all of it is encoded here, in Arm's order of
// operands. In the syntax, D is the destination, N and M are sources, and O follows N.
type opcode struct {
	syntax string
	bits   uint32
}

func binary(mnemonic, lanes string, bits uint32) opcode {
	return opcode{fmt.Sprintf("%s vD.%s, vN.%[2]s, vM.%[2]s", mnemonic, lanes), bits}
}

// These have no like on x86.
var (
	fcvtl      = opcode{"fcvtl vD.4s, vN.4h", 0x0e217800}
	fcvtl2     = opcode{"fcvtl2 vD.4s, vN.8h", 0x4e217800}
	fcvtn      = opcode{"fcvtn vD.4h, vN.4s", 0x0e216800}
	addpHalves = binary("addp", "8h", 0x4e60bc00)
	smull      = opcode{"smull vD.8h, vN.8b, vM.8b", 0x0e20c000}
	smull2     = opcode{"smull2 vD.8h, vN.16b, vM.16b", 0x4e20c000}
	sadalp     = opcode{"sadalp vD.4s, vN.8h", 0x4e606800}
	movi0      = opcode{"movi vD.2d, #0", 0x6f00e400}
	dup0       = opcode{"dup vD.4s, vN.s[0]", 0x4e040400}
	tblPair    = opcode{"tbl vD.16b, {vN.16b, vO.16b}, vM.16b", 0x4e002000}
	ext8       = opcode{"ext vD.16b, vN.16b, vM.16b, #8", 0x6e004000}
	ushrBytes4 = opcode{"ushr vD.16b, vN.16b, #4", 0x6f0c0400}
	sshll7     = opcode{"sshll vD.8h, vN.8b, #7", 0x0f0fa400}
	bfcvtn     = opcode{"bfcvtn vD.4h, vN.4s", 0x0ea16800}
	bfcvtn2    = opcode{"bfcvtn2 vD.8h, vN.4s", 0x4ea16800}
	// bfdot adds the two products to each other first, and rounds each sum to odd.
	bfdot = opcode{"bfdot vD.4s, vN.8h, vM.2h[0]", 0x4f40f000}
)

func sdot(lane uint32) opcode {
	return opcode{fmt.Sprintf("sdot vD.4s, vN.16b, vM.4b[%d]", lane), 0x4f80e000 | lane&1<<21 | lane>>1<<11}
}

// do emits a WORD with its meaning as a comment, which .ci/encodings assembles and compares.
func (r *routine) do(o opcode, registers ...vreg) {
	var names []string
	for i, v := range registers {
		o.bits |= uint32(v) << []int{0, 5, 16}[i]
		names = append(names, "DNM"[i:i+1], strconv.Itoa(int(v)))
		if i == 1 {
			names = append(names, "O", strconv.Itoa(int(v+1)))
		}
	}
	r.op(fmt.Sprintf("WORD $0x%08x // %s", o.bits, strings.NewReplacer(names...).Replace(o.syntax)))
}
