package checkpoint

import (
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// Load puts a module on the backend for matrix products. It packs the module to the given format, unless it is
// packed already.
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

func (w *Weights) load(at placement.Place, l Linear, opts backend.LoadOptions) backend.Weight {
	if w.Fail(w.loading.Err()); w.Failed() {
		return nil
	}
	w.inPlace++
	opts.Copy = l.copied
	cols, pitch := l.Cols, l.Pitch
	copied := sync.OnceFunc(func() { w.inPlace-- })
	opts.Consumed = func(data []byte) {
		if copied(); w.Placement.Grouped() || opts.Copy { // progress.pass counts the whole matrix instead
			w.progress.copy(0)
		} else {
			w.consume(data, cols, pitch)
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
