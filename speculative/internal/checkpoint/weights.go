package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// Weights puts a checkpoint's tensors on a backend, and accounts for each one.
// After the first fault its methods return nil, and Finish reports that fault,
// so model code can name its tensors without checking each.
type Weights struct {
	Options
	Placement *placement.Model

	loading  context.Context // ends loading early; unused after Finish
	files    *safetensors.Checkpoint
	borrowed bool // the files are another's to close
	scheme   *quant.Scheme
	used     map[string]bool
	consumed []safetensors.Tensor // parts that the backend has copied
	inPlace  int                  // counts the weights of which it has copied nothing
	// detached is set once all the weights are on cards, which never read the files again.
	detached   bool
	progress   progress
	resources  []backend.Resource
	shapesRead int
	rounding   bool
	err        error
	attachment backend.Resource
}

// Options says where weights go, and how.
type Options struct {
	Backend backend.Backend
	// Layers is the number of the model's layers, which the stages of a pipeline share.
	Layers int
	// Quantize packs the matrices that are stored as floats.
	Quantize quant.Format
	// RoundActivations applies the checkpoint's own rule to the inputs of its quantized matrices.
	RoundActivations bool
	// Arithmetic is that of every weight that is not loaded exactly.
	Arithmetic backend.Arithmetic
	// Draft puts all the layers on the last stage of a sharded backend. Layers whose heads the ranks cannot divide
	// stay whole.
	Draft bool
	// Progress, if set, is told how many bytes have been loaded, while the backend copies weights.
	Progress func(done, total int64)
}

// Open maps the tensors in dir.
func Open(ctx context.Context, dir string, opts Options) (*Weights, error) {
	if opts.Backend == nil {
		return nil, errors.New("no backend was given")
	}
	if err := opts.Arithmetic.Check(); err != nil {
		return nil, err
	}
	scheme, err := ReadScheme(dir)
	if err != nil {
		return nil, err
	}
	files, err := safetensors.Open(dir)
	if err != nil {
		return nil, err
	}
	w := &Weights{Options: opts, loading: ctx, files: files, scheme: scheme, used: make(map[string]bool)}
	w.Placement, err = placement.NewModel(opts.Backend, placement.ModelOptions{
		Layers: opts.Layers, Draft: opts.Draft, Quantize: opts.Quantize, RoundsActivations: opts.RoundActivations, Reordered: scheme.Reordered(),
	})
	if err == nil {
		w.attachment, err = w.Placement.Attach(dir, files)
	}
	if err != nil {
		return nil, errors.Join(err, files.Close())
	}
	if w.progress.report = opts.Progress; opts.Progress != nil {
		w.Restrict(func(string) bool { return true })
	}
	return w, nil
}

// Reserve counts tensors as used, for a [Weights.Part] to load.
func (w *Weights) Reserve(names []string) {
	for _, name := range names {
		w.used[name] = true
	}
}

// Part returns empty weights over the same files, for a part of the model that is loaded later, such as a vision
// tower. The part is placed like a draft, is never packed, and keeps its own errors. Close it before w.
func (w *Weights) Part(ctx context.Context) *Weights {
	opts := Options{Backend: w.Backend, Arithmetic: w.Arithmetic, Draft: true}
	part := &Weights{Options: opts, loading: ctx, files: w.files, borrowed: true, scheme: w.scheme, used: make(map[string]bool)}
	part.Placement, part.err = placement.NewModel(w.Backend, placement.ModelOptions{Layers: 1, Draft: true, Reordered: w.scheme.Reordered()})
	return part
}

// Restrict chooses the tensors that Progress counts, and reports whether there are any. Call it before the first
// load.
func (w *Weights) Restrict(counts func(name string) bool) bool {
	names := slices.DeleteFunc(w.files.Names(), func(name string) bool { return !counts(name) })
	w.progress.total = 0
	for _, name := range names {
		t, _ := w.files.Tensor(name)
		w.progress.total += int64(len(t.Data))
	}
	return len(names) > 0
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

// Rounding reports whether any module that was loaded rounds its activations by the checkpoint's rule.
func (w *Weights) Rounding() bool { return w.rounding }

// Fail records err, unless it is nil or another fault came first.
func (w *Weights) Fail(err error) { w.err = cmp.Or(w.err, err) }

// Failed reports whether there has been a fault.
func (w *Weights) Failed() bool { return w.err != nil }

// Hold takes the results of a backend's constructor. It records the error, or keeps the resource for Close to
// release.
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

// Finish waits for the backend, which may still be copying. It returns the first
// fault, or names a tensor that was neither used nor is ignorable.
func (w *Weights) Finish(ignorable func(name string) bool) error {
	w.Fail(w.Backend.Sync(w.loading))
	for _, part := range w.consumed { // again, as reading a tensor maps its neighbours back in
		w.files.Evict(part)
	}
	w.loading, w.consumed = context.Background(), nil
	w.Fail(w.scheme.Check())
	unused := slices.DeleteFunc(w.files.Names(), func(name string) bool { return w.used[name] || ignorable(name) || w.isIdleBias(name) })
	if len(unused) > 0 {
		w.Fail(fmt.Errorf("tensor %s is not part of the model that %s describes (1 of %d such tensors)", unused[0], ConfigFile, len(unused)))
	}
	err := cmp.Or(w.files.Check(), w.err)
	if err == nil {
		w.progress.finish()
		w.detached = w.inPlace == 0 && placement.OnCards(w.Backend)
	}
	return err
}

// Sync waits for the backend. A file that was cut short is the error even if the
// backend saw nothing wrong, because the end of its last page reads as zeros.
func (w *Weights) Sync(ctx context.Context) error {
	return w.checkFiles(w.Backend.Sync(ctx))
}

// Read is [backend.Backend.Read], with the check of Sync.
func (w *Weights) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	return w.checkFiles(w.Backend.Read(ctx, src, values))
}

// checkFiles prefers the error of a truncated file to err. It takes a system call for each file, so it is skipped
// once the weights are on GPUs, which would sit idle meanwhile.
func (w *Weights) checkFiles(err error) error {
	if w.detached {
		return err
	}
	return cmp.Or(w.files.Check(), err)
}

// Close releases all that was loaded or held, and only then unmaps the files, which a backend may read until then.
func (w *Weights) Close() error {
	for _, resource := range w.resources {
		resource.Release()
	}
	if w.resources = nil; w.attachment != nil {
		w.attachment.Release()
	}
	if w.borrowed {
		return nil
	}
	return w.files.Close()
}
