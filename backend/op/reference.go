package op

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// An Example is one case of an operation for package backendtest, which fills it with random values.
type Example struct {
	Name string
	// Op is the operation for one token. Its tensors have only Rows and Cols, its cache layer is zero, and
	// its resources are of the three types below. If it fails Validate, it must be a fault.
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
	// Blocks says that a token sees the rest of its block, as in [BlockAttend].
	Blocks bool
	// Same, if set, queues other operations that must give the very bits of o. For a [Windowed]
	// one, that is asked only of tokens whose whole context is in the window, and with Blocks of those that end one.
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

// An ExampleRotary stands for a table of so many pairs.
type ExampleRotary struct {
	Pairs    int
	Adjacent bool
}

// Release implements [backend.Resource].
func (ExampleRotary) Release() {}

// ExampleExperts stands for so many experts with a Gate like that, of which the first Absent are absent.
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
	// With [Example.Blocks], they go on for so many Later tokens.
	Keys, Values [][][]float64
	Later        int
	Cache        backend.CacheLayout
	// MatrixUnits allows the arithmetic that package backend gives for those.
	MatrixUnits bool
}

// A Result is a token's rows in a destination, one after another.
type Result struct {
	// A backend may stray from each of Values by its tolerance. NaN demands NaN.
	Values, Tolerances []float64
}

func shape(rows, cols int) backend.Tensor { return backend.Tensor{Rows: rows, Cols: cols} }
