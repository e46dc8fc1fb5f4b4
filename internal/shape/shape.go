// Package shape checks the weights that a block is given.
package shape

import "fmt"

// Check returns an error with the given name unless the weight exists and has this shape.
func Check(name string, w interface{ Shape() (rows, cols int) }, rows, cols int) error {
	if w == nil {
		return fmt.Errorf("weight %s is missing", name)
	}
	if gotRows, gotCols := w.Shape(); gotRows != rows || gotCols != cols {
		return fmt.Errorf("weight %s is %d by %d, not %d by %d", name, gotRows, gotCols, rows, cols)
	}
	return nil
}
