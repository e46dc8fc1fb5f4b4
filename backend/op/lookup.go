package op

import (
	"errors"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// Lookup is [backend.Backend.Embed] for ids that are on the device, as a [backend.Picker] leaves them.
// The table's first row is for the id First. An id that has no row gives a row of −0, which changes
// no bit of a sum, so ranks that each hold some rows can add up their results.
type Lookup struct {
	Dst backend.Tensor `op:"dst"`
	// IDs has one column of whole numbers.
	IDs   backend.Tensor
	Table backend.Weight `op:"sparse"`
	First int
}

// Validate implements [Op].
func (l Lookup) Validate(Sizes) error {
	const mostExact = 1 << 24
	switch rows, cols := l.Table.Shape(); {
	case l.IDs.Rows != l.Dst.Rows || l.IDs.Cols != 1 || l.Dst.Cols != cols:
		return errors.New("the ids or the destination do not fit the table")
	case l.First < 0 || l.First > mostExact-rows:
		return errors.New("the table's ids are not all from 0 to 2²⁴")
	}
	return nil
}

// Reference implements [Basic]. It allows no error.
func (l Lookup) Reference(t Token) []Result {
	table, row := t.Weights[l.Table], t.Tensors[l.IDs][0][0]-float64(l.First)
	r := Result{slices.Repeat([]float64{math.Copysign(0, -1)}, l.Dst.Cols), make([]float64, l.Dst.Cols)}
	if row >= 0 && row < float64(len(table)) {
		r.Values = table[int(row)]
	}
	return []Result{r}
}

// Examples implements [Op].
func (Lookup) Examples() []Example {
	table := ExampleWeight{Rows: 19, Cols: 70}
	return []Example{
		{Name: "a whole table", Op: Lookup{shape(1, 70), shape(1, 1), table, 0}, IDs: 20},
		{Name: "a rank's rows", Op: Lookup{shape(1, 70), shape(1, 1), table, 12}, IDs: 40},
		{Name: "two columns of ids", Op: Lookup{shape(1, 70), shape(1, 2), table, 0}},
		{Name: "a negative first id", Op: Lookup{shape(1, 70), shape(1, 1), table, -1}},
	}
}
