package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// Weights puts a checkpoint's tensors on a backend, and accounts for each one.
// After the first fault its methods return nil, and Finish reports that fault,
// so model code can name its tensors without checking each.
type Weights struct {
	Backend backend.Backend

	loading   context.Context // ends loading early; unused after Finish
	files     *safetensors.Checkpoint
	quantize  quant.Format
	used      map[string]bool
	consumed  []safetensors.Tensor // parts that the backend has copied
	resources []backend.Resource
	err       error
}

// Open maps the tensors in dir. Matrices will be packed as quantize says.
func Open(ctx context.Context, dir string, b backend.Backend, quantize quant.Format) (*Weights, error) {
	if b == nil {
		return nil, errors.New("no backend was given")
	}
	files, err := safetensors.Open(dir)
	if err != nil {
		return nil, err
	}
	return &Weights{Backend: b, loading: ctx, files: files, quantize: quantize, used: make(map[string]bool)}, nil
}

// Has reports whether the checkpoint holds a tensor.
func (w *Weights) Has(name string) bool {
	_, ok := w.files.Tensor(name)
	return ok
}

// Shape returns a tensor's shape, or nil if there is no such tensor.
func (w *Weights) Shape(name string) []int {
	t, _ := w.files.Tensor(name)
	return t.Shape
}

// CheckFiles returns an error if a file has been cut short since Open.
func (w *Weights) CheckFiles() error { return w.files.Check() }

// Fail records err, unless it is nil or another fault came first.
func (w *Weights) Fail(err error) { w.err = cmp.Or(w.err, err) }

// Failed reports whether there has been a fault.
func (w *Weights) Failed() bool { return w.err != nil }

// Hold takes the results of a backend's constructor: Close releases the resource.
func (w *Weights) Hold(resource backend.Resource, err error) backend.Resource {
	if w.Fail(err); err == nil {
		w.resources = append(w.resources, resource)
	}
	return resource
}

// Tensor returns a tensor that must exist with this shape, and counts it as used.
func (w *Weights) Tensor(name string, shape ...int) safetensors.Tensor {
	t, ok := w.files.Tensor(name)
	w.used[name] = true
	switch {
	case !ok:
		w.Fail(fmt.Errorf("tensor %s is missing", name))
	case !slices.Equal(t.Shape, shape):
		w.Fail(fmt.Errorf("tensor %s has shape %v, but %s implies %v", name, t.Shape, ConfigFile, shape))
	}
	return t
}

// Host returns a matrix or vector in the mapped file.
func (w *Weights) Host(name string, shape ...int) quant.Matrix {
	m, err := quant.FromTensor(w.Tensor(name, shape...))
	w.Fail(err)
	return m
}

// Matrix loads a matrix to multiply by, packed if that was asked for.
func (w *Weights) Matrix(name string, rows, cols int) backend.Weight {
	return w.Load(w.Host(name, rows, cols), true)
}

// Exact loads a matrix or vector as it is stored.
func (w *Weights) Exact(name string, shape ...int) backend.Weight {
	return w.Load(w.Host(name, shape...), false)
}

// Load puts a host matrix on the backend, packed if it is packable and that was asked for.
func (w *Weights) Load(m quant.Matrix, packable bool) backend.Weight {
	if w.Fail(w.loading.Err()); w.Failed() {
		return nil
	}
	opts := backend.LoadOptions{Consumed: func(data []byte) {
		w.consumed = append(w.consumed, safetensors.Tensor{Data: data})
		w.files.Evict(safetensors.Tensor{Data: data})
	}}
	if packable {
		opts.Quantize = w.quantize
	}
	weight, err := w.Backend.Load(m, opts)
	w.Hold(weight, err)
	return weight
}

// Finish returns the first fault, or names a tensor that was neither used nor is ignorable.
func (w *Weights) Finish(ignorable func(name string) bool) error {
	for _, part := range w.consumed { // again, as reading a tensor maps its neighbours back in
		w.files.Evict(part)
	}
	w.loading, w.consumed = context.Background(), nil
	unused := slices.DeleteFunc(w.files.Names(), func(name string) bool { return w.used[name] || ignorable(name) })
	if len(unused) > 0 {
		w.Fail(fmt.Errorf("tensor %s is not part of the model that %s describes (unexpected tensors: %d)", unused[0], ConfigFile, len(unused)))
	}
	return cmp.Or(w.files.Check(), w.err)
}

// Sync waits for the backend. A file that was cut short is the error even if the
// backend saw nothing wrong, because the end of its last page reads as zeros.
func (w *Weights) Sync(ctx context.Context) error {
	err := w.Backend.Sync(ctx)
	return cmp.Or(w.files.Check(), err)
}

// Close releases all that was loaded or held, and unmaps the files.
func (w *Weights) Close() error {
	for _, resource := range w.resources {
		resource.Release()
	}
	w.resources = nil
	return w.files.Close()
}
