package kernels

// A matrix is cut into tiles, and multiplied a step of columns at a time.
const (
	TileRows, StepCols = 16, 64
	// MultiplyWarps is the size of a block, and so the most segments that a row's sum is cut into.
	MultiplyWarps = 8
	// A block of [Tiled] computes so many rows for so many tokens.
	TiledRows, TiledTokens = 128, 128
	MostProducts           = 6
)

var multiplyConstants = map[string]int{
	"TileRows": TileRows, "StepCols": StepCols, "MultiplyWarps": MultiplyWarps, "TiledRows": TiledRows, "TiledTokens": TiledTokens,
	"MostProducts": MostProducts,
}

const (
	MultiplyPlain = firstProduct + iota
	// MultiplyFloats is [Streamed] for BF16, with inputs that have not been arranged.
	MultiplyFloats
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

// IsTiled reports whether a multiplying kernel is one that [Tiled] returns.
func (k Kernel) IsTiled() bool { return k >= firstMultiply+Kernel(len(Layouts)) }

const multiplying = "MultiplyWarps * Lanes"

func multiplyKernels() []Entry {
	all := []Entry{
		MultiplyPlain - firstProduct:  {"multiplyPlain", MultiplyArgs{}, multiplying, "1"},
		MultiplyFloats - firstProduct: {"multiplyFloats", MultiplyArgs{}, multiplying, "2"},
	}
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

// A Product is one result of a multiplication. Of its matrix it has only what multiplying needs,
// which keeps launches short. With Runs, the matrices come from Table instead.
type Product struct {
	Codes                               Ptr[uint32]
	Scales                              Ptr[uint8]
	Rows, Steps                         int32
	Global                              float32
	SegmentShift, ScaleShift, Divide, _ uint8

	Table      Ptr[Matrix]
	Inputs     Ptr[uint32]
	Dst        View
	Bias       Ptr[float32]
	InputSteps int32
	Accumulate Flag
}

// Into returns a product with the matrix, whose inputs are still to be set.
func (m Matrix) Into(dst View) Product {
	return Product{
		Codes: m.Codes, Scales: m.Scales, Rows: m.Rows, Steps: m.Form.Steps, Global: m.Global,
		SegmentShift: uint8(m.SegmentShift), ScaleShift: uint8(m.ScaleShift), Divide: uint8(m.Divide),
		Dst: dst, InputSteps: m.Form.Steps,
	}
}

// Floats are inputs that are read where they lie. Each row has Cols values, and is made of aligned fours.
type Floats struct {
	X       View
	Cols, _ int32
}

// MultiplyArgs is for a grid whose x is a run of tokens, and whose z is the head. Several Heads have one product.
type MultiplyArgs struct {
	// Each product has the grid's y from the end of the last up to its own. Those after the last repeat its end.
	Ends [MostProducts]int32
	// Matrices of another kind are left to another launch.
	Kind             Kind
	Tokens, Heads, _ int32
	Runs             Ptr[Run]
	// Only [MultiplyFloats] reads Floats.
	Floats   Floats
	Products [MostProducts]Product
}

// HeadProducts is a launch of [MultiplyFloats] for heads, as work for some blocks of another kernel.
type HeadProducts struct {
	Product       Product
	Floats        Floats
	Tokens, Heads int32
}
