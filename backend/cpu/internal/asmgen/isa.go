package main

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
	neon   = isa{name: "NEON", lanes: 4, registers: 32, tileRows: 4, dotRows: 6, combineRows: 6, packedRows: 6}
)

func (s isa) vectorBytes() int { return 4 * s.lanes }

type floatFormat struct {
	name  string
	bytes int
}

var (
	f32, f16, bf16 = floatFormat{"F32", 4}, floatFormat{"F16", 2}, floatFormat{"BF16", 2}
	floatFormats   = []floatFormat{f32, f16, bf16}
)
