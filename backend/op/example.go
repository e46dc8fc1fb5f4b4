package op

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// An Example is one case of an operation for package backendtest, which fills it with random values.
type Example struct {
	// Name identifies the example in the names of the check's parts.
	Name string
	// Op is the operation for one token. Its tensors have only Rows and Cols, and its cache layer is zero. Its
	// resources are [ExampleWeight], [ExampleRotary] and [ExampleExperts]. If it fails Validate, the backend must report a fault.
	Op Op
	// Cache gives the Heads, KeyDim, ValueDim and Latent of its cache, if it has one.
	Cache backend.CacheLayout
	// InPlace makes the first destination and the first source one tensor.
	InPlace bool
	// IDs, if set, fills the first source with whole numbers from -1 up to IDs.
	IDs int
	// Choices, if set, fills each row of the first source with ascending ids below it, and never with NaN.
	Choices int
	// Sparse makes most values of the first destination −∞.
	Sparse bool
	// Blocks says that a token sees the rest of its block, as with [Attention.Ahead].
	Blocks bool
	// Same, if set, queues other operations that must give exactly the same bits as o. For a [Windowed] operation, only
	// tokens whose whole context is in the window are compared. With Blocks, only the last token of each block is.
	Same func(b backend.Backend, o Op)
}

// An ExampleWeight stands for a weight of random values. The default Format is BF16.
type ExampleWeight struct {
	Rows, Cols int
	Format     quant.Format
}

// Shape implements [backend.Weight].
func (w ExampleWeight) Shape() (rows, cols int) { return w.Rows, w.Cols }

// Release implements [backend.Resource].
func (ExampleWeight) Release() {}

// An ExampleRotary stands for a rotary table with Pairs frequencies. Adjacent is as in [backend.RotaryTable].
type ExampleRotary struct {
	Pairs    int
	Adjacent bool
}

// Release implements [backend.Resource].
func (ExampleRotary) Release() {}

// ExampleExperts stands for Count experts, of which the first Absent are absent. Gate gives their shape and format.
type ExampleExperts struct {
	Count, Absent int
	Gate          ExampleWeight
}

// Release implements [backend.Resource].
func (ExampleExperts) Release() {}

// A Token holds the values of one token's operands, on the host.
type Token struct {
	// Tensors has the token's rows as they were before the operation, and Weights has all of theirs.
	Tensors map[backend.Tensor][][]float64
	Weights map[backend.Weight][][]float64
	// Experts has the matrices of each list. Those of an absent expert are nil.
	Experts map[backend.Experts][]struct{ Gate, Up, Down [][]float64 }
	// Keys and Values are what the cache holds of the token's ancestors and itself, by head and then by position.
	// With [Example.Blocks], they also hold the Later tokens of its block.
	Keys, Values [][][]float64
	Later        int
	// Cache is the layout of that cache.
	Cache backend.CacheLayout
	// MatrixUnits says that the backend uses a GPU's matrix units, so tolerances must allow for their rounding.
	MatrixUnits bool
}

// A Result is a token's rows in a destination, one after another.
type Result struct {
	// A backend may differ from each of Values by the tolerance at the same index. Where a value is NaN, it must give NaN.
	Values, Tolerances []float64
}

func shape(rows, cols int) backend.Tensor { return backend.Tensor{Rows: rows, Cols: cols} }
