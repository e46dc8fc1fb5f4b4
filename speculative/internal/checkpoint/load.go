package checkpoint

import (
	"slices"
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// Load puts a module on the backend to multiply by, packed to the given format unless it is packed already.
func (w *Weights) Load(at placement.Place, l Linear, quantize quant.Format) backend.Weight {
	return w.load(at, l, backend.LoadOptions{Quantize: quantize, Activations: l.Activations, Arithmetic: w.Arithmetic})
}

// LoadUnrounded is Load with float32 arithmetic, whatever the model's.
func (w *Weights) LoadUnrounded(at placement.Place, l Linear, quantize quant.Format) backend.Weight {
	return w.load(at, l, backend.LoadOptions{Quantize: quantize, Activations: l.Activations})
}

// LoadExact puts a module on the backend as it is stored, and leaves its activations alone.
func (w *Weights) LoadExact(at placement.Place, l Linear) backend.Weight {
	return w.load(at, l, backend.LoadOptions{})
}

// LoadVector loads a float tensor as one row. Its shape may have other dimensions of 1.
func (w *Weights) LoadVector(at placement.Place, name string, shape ...int) backend.Weight {
	if stored := w.Shape(name); len(shape) > 1 && slices.Equal(squeezed(stored), squeezed(shape)) {
		shape = stored
	}
	t, values := w.Tensor(name, shape...), 1
	for _, size := range t.Shape {
		values *= size
	}
	t.Shape = []int{values}
	m, err := quant.FromTensor(t)
	w.Fail(err)
	return w.LoadExact(at.AsVector(), Linear{Name: name, Matrix: m})
}

func squeezed(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
}

func (w *Weights) load(at placement.Place, l Linear, opts backend.LoadOptions) backend.Weight {
	if w.Fail(w.loading.Err()); w.Failed() {
		return nil
	}
	w.inPlace++
	copied := sync.OnceFunc(func() { w.inPlace-- })
	opts.Consumed = func(data []byte) {
		if copied(); w.Placement.Grouped() { // and the matrix has counted as passed by then
			w.progress.copy(0)
		} else {
			w.consume(data)
		}
	}
	if l.mapped {
		opts.Evict = w.evict
	}
	weight, err := at.Load(l.Name, l.Matrix, opts)
	w.Hold(weight, err)
	w.progress.pass(l.Matrix)
	return weight
}
