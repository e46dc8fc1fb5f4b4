package op

import "github.com/eaglet/eaglet/backend"

// An Example is one case of an operation for package backendtest, which fills it with random values.
type Example struct {
	Name string
	// Op is the operation for one token. Its tensors have only Rows and Cols, its weights need only
	// their Shape, and its cache layer is zero. If it fails Validate, it must be a fault.
	Op Op
	// Cache gives the Heads, KeyDim, ValueDim and Latent of its cache, if it has one.
	Cache backend.CacheLayout
	// InPlace makes the first destination and the first source one tensor.
	InPlace bool
	// Same, if set, queues other operations that must give the very bits of o. For a [Windowed]
	// one, that is asked only of tokens whose whole context is in the window.
	Same func(b backend.Backend, o Op)
}

// A Token holds the values of one token's operands, on the host.
type Token struct {
	// Tensors has the token's rows as they were before the operation, and Weights has all of theirs.
	Tensors map[backend.Tensor][][]float64
	Weights map[backend.Weight][][]float64
	// Keys and Values are what the cache holds of the token's ancestors and itself, by head and then by position.
	Keys, Values [][][]float64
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
