package checkpoint

import (
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// LoadVector loads a float tensor as one row. Its shape may have other dimensions of 1.
func (w *Weights) LoadVector(at placement.Place, name string, shape ...int) backend.Weight {
	return w.LoadAsVector(at, w.vector(name, shape...))
}

// LoadAsVector loads the rows of a float matrix side by side.
func (w *Weights) LoadAsVector(at placement.Place, l Linear) backend.Weight {
	l.Rows, l.Cols, l.mapped = 1, l.Rows*l.Cols, false
	return w.LoadExact(at.AsVector(), l)
}

// LoadPaddedVector loads the start of a vector that was padded with zeros to length stored. Its shape is as for
// LoadVector.
func (w *Weights) LoadPaddedVector(at placement.Place, name string, values, stored int) backend.Weight {
	shape := []int{max(stored, values)}
	if found := w.Shape(name); slices.Equal(squeezed(found), squeezed(shape)) && found != nil {
		shape = found
	}
	l := w.vector(name, shape...)
	if w.Failed() {
		return nil
	}
	if stored > values && slices.ContainsFunc(w.valuesOf(l)[values:], func(value float32) bool { return value != 0 }) {
		w.Fail(fmt.Errorf("tensor %s must hold only zeros after its first %d values", name, values))
	}
	l.Cols, l.Data = values, l.Data[:values*l.Format.FloatBytes()]
	return w.LoadAsVector(at, l)
}

// LoadShiftedVector loads a vector with shift added to each value, in float32.
func (w *Weights) LoadShiftedVector(at placement.Place, name string, size int, shift float32) backend.Weight {
	l := w.vector(name, size)
	if w.Failed() {
		return nil
	}
	values := w.valuesOf(l)
	for i := range values {
		values[i] += shift
	}
	shifted, err := quant.FromFloats(values, size, quant.F32)
	w.Fail(err)
	return w.LoadAsVector(at, Linear{Name: name, Matrix: shifted})
}

// valuesOf returns a vector's values, or zeros if the planner is only measuring the model.
func (w *Weights) valuesOf(l Linear) []float32 {
	values := make([]float32, l.Cols)
	if !w.Placement.Dry() {
		l.Row(values, 0)
	}
	return values
}

func (w *Weights) vector(name string, shape ...int) Linear {
	if stored := w.Shape(name); len(shape) > 1 && stored != nil && slices.Equal(squeezed(stored), squeezed(shape)) {
		shape = stored
	}
	t, values := w.Tensor(name, shape...), 1
	for _, size := range t.Shape {
		values *= size
	}
	t.Shape = []int{values}
	m, err := quant.FromTensor(t)
	w.Fail(err)
	return Linear{Name: name, Matrix: m}
}

func squeezed(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
}
