package kernels

// A matrix is cut into tiles, and multiplied a step of columns at a time.
const (
	TileRows, StepCols = 16, 64
	// MultiplyWarps is the size of a block, and so the most segments that a row's sum is cut into.
	MultiplyWarps = 8
	// A block of [Tiled] computes so many rows for so many tokens.
	TiledRows, TiledTokens = 128, 128
	MostProducts           = 3
)

var multiplyConstants = map[string]int{
	"TileRows": TileRows, "StepCols": StepCols, "MultiplyWarps": MultiplyWarps, "TiledRows": TiledRows, "TiledTokens": TiledTokens,
}

const (
	MultiplyPlain = firstProduct + iota
	firstMultiply
)

// Streamed returns the kernel that multiplies a few tokens as fast as the matrix can be read.
func Streamed(k Kind) Kernel { return firstMultiply + Kernel(k) }

// Tiled returns the kernel that gives the same bits for many tokens. F32 has none, as its tiles are too large.
func Tiled(k Kind) (kernel Kernel, exists bool) {
	kernel = firstMultiply + Kernel(len(Layouts)) + Kernel(k)
	if k > F32 {
		kernel--
	}
	return kernel, k != F32
}

const multiplying = "MultiplyWarps * Lanes"

func multiplyKernels() []Entry {
	all := []Entry{MultiplyPlain - firstProduct: {"multiplyPlain", MultiplyArgs{}, multiplying, "1"}}
	for _, layout := range Layouts {
		all = append(all, Entry{"multiplyStreamed<" + layout.Name + ">", MultiplyArgs{}, multiplying, "2"})
	}
	for kind, layout := range Layouts {
		if _, exists := Tiled(Kind(kind)); exists {
			all = append(all, Entry{"multiplyTiled<" + layout.Name + ">", MultiplyArgs{}, multiplying, "1"})
		}
	}
	return all
}

// A Product is one result of a multiplication. With Runs, its matrices come from Table.
type Product struct {
	Matrix     Matrix
	Table      Ptr[Matrix]
	Inputs     Ptr[uint32]
	Dst        View
	Bias       Ptr[float32]
	InputSteps int32
	Accumulate Flag
}

// MultiplyArgs has a product for each z of the grid. With several Heads there is one, and z is the head.
type MultiplyArgs struct {
	Products [MostProducts]Product
	Runs     Ptr[Run]
	// Matrices of another kind are left to another launch.
	Kind             Kind
	Tokens, Heads, _ int32
}
