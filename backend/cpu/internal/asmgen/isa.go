package main

import "fmt"

// columnGroup is the number of columns in one turn of a kernel's inner loop.
const columnGroup = 32

const cacheLine = 64

// An isa is an instruction set, with the tile sizes that fill its registers.
type isa struct {
	name, registerPrefix             string
	lanes, registers                 int
	tileRows                         int // of weights, in a dot tile
	dotRows, combineRows, packedRows int // the most rows of activations
}

var (
	avx2   = isa{name: "AVX2", registerPrefix: "Y", lanes: 8, registers: 16, tileRows: 3, dotRows: 4, combineRows: 3, packedRows: 4}
	avx512 = isa{name: "AVX512", registerPrefix: "Z", lanes: 16, registers: 32, tileRows: 4, dotRows: 6, combineRows: 6, packedRows: 6}
	neon   = isa{name: "NEON", lanes: neonLanes, registers: 32}
)

func (s isa) vector(i int) string { return fmt.Sprint(s.registerPrefix, i) }

func (s isa) vectorBytes() int { return 4 * s.lanes }

func (s isa) zero(f *file, register string) { f.op("VXORPS", register, register, register) }

// logical returns the mnemonic of a bitwise operation, which AVX-512 gives a lane size.
func (s isa) logical(mnemonic string) string {
	if s == avx512 {
		return mnemonic + "D"
	}
	return mnemonic
}

type floatFormat struct {
	name  string
	bytes int
}

var (
	f32, f16, bf16 = floatFormat{"F32", 4}, floatFormat{"F16", 2}, floatFormat{"BF16", 2}
	floatFormats   = []floatFormat{f32, f16, bf16}
)

// bf16Shuffle moves eight BF16 values, present in both halves of a register,
// into the high words of its lanes. It takes one operation where widening and
// shifting take two.
func bf16Shuffle(f *file) string {
	words := make([]uint32, 8)
	for i := range uint32(len(words)) {
		words[i] = (2*i+1)<<24 | 2*i<<16 | 0x8080
	}
	return f.table("bf16Shuffle", words...)
}

// load widens one vector of stored values. AVX2 needs the operand of bf16Shuffle for BF16.
func (s isa) load(f *file, format floatFormat, address, shuffle, dst string) {
	switch {
	case format == f32:
		f.op("VMOVUPS", address, dst)
	case format == f16:
		f.op("VCVTPH2PS", address, dst)
	case s.name == avx2.name:
		f.op("VBROADCASTI128", address, dst)
		f.op("VPSHUFB", shuffle, dst, dst)
	default:
		f.op("VPMOVZXWD", address, dst)
		f.op("VPSLLD", "$16", dst, dst)
	}
}

// A lookahead is the Go struct of that name, held in registers.
type lookahead struct {
	strided
	call    string
	streams int
}

// startLookahead takes R15 for a fourth stream, so such a kernel must read no global.
func startLookahead(f *file, call string, streams int) lookahead {
	l := lookahead{strided{"R9", "R15", "R10"}, call, streams}
	f.op("MOVQ", l.field("stride"), l.stride)
	l.start(f, l.field("address"), streams)
	return l
}

func (l lookahead) field(name string) string { return field(l.call + "_ahead+lookahead_" + name) }

// prefetch emits share part of parts of the prefetches for a turn that consumes bytes of weights.
func (l lookahead) prefetch(f *file, bytes, part, parts int) {
	count := (bytes + l.streams*cacheLine - 1) / (l.streams * cacheLine) * l.streams
	for i := part * count / parts; i < (part+1)*count/parts; i++ {
		f.op("PREFETCHT1", l.row(i%l.streams, i/l.streams*cacheLine))
	}
	if part == parts-1 {
		l.advance(f, l.field("step"), l.streams)
	}
}

// save lets the next call go on from here.
func (l lookahead) save(f *file) { f.op("MOVQ", l.base, l.field("address")) }
