package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// ReadScheme returns the folder's quantization scheme, or nil if it has none.
func ReadScheme(dir string) (*quant.Scheme, error) {
	for _, name := range []string{ConfigFile, "hf_quant_config.json", "quantize_config.json"} {
		text, err := ReadJSON(dir, name, new(struct{}))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if scheme, err := quant.ParseScheme(text); err != nil {
			return nil, fault.In(err, "%s", filepath.Join(dir, name))
		} else if scheme != nil {
			return scheme, nil
		}
	}
	return nil, nil
}

// counting is a source whose tensors count as used once they are asked for.
type counting struct{ *Weights }

func (c counting) Tensor(name string) (safetensors.Tensor, bool) {
	t, ok := c.files.Tensor(name)
	if ok {
		c.used[t.Name] = true
	}
	if c.Placement.Dry() && strings.HasSuffix(name, "g_idx") {
		t.Data = nil // groups are checked by reading them, and a matrix has the same size without
	}
	return t, ok
}

// calibration is a source of activations' scales. When the planner only measures a model, it reads no data, so any
// positive number stands in.
type calibration struct{ counting }

func (c calibration) Tensor(name string) (safetensors.Tensor, bool) {
	t, ok := c.counting.Tensor(name)
	if c.Placement.Dry() {
		t.Data = bytes.Repeat([]byte{0x3f}, min(len(t.Data), 4))
	}
	return t, ok
}

// A Linear is the weight of a linear module, in the mapped file.
type Linear struct {
	// Name is the tensor's, for errors.
	Name string
	quant.Matrix
	Activations quant.Activations
	mapped      bool // in this checkpoint's own files
	copied      bool // into memory that is to be freed once it is loaded
}

// Unmoved keeps the backend from moving the weight out of its file into a faster form.
func (l Linear) Unmoved() Linear {
	l.mapped = false
	return l
}

// HasLinear reports whether the checkpoint holds a module's weight, in any format.
func (w *Weights) HasLinear(module string) bool { return w.Has(w.weightName(module)) }

func (w *Weights) weightName(module string) string {
	for _, packed := range []string{".weight_packed", ".qweight"} {
		if w.Has(module + packed) {
			return module + packed
		}
	}
	return module + ".weight"
}

// Borrow returns another checkpoint's matrix as a module of this one. Call it before the first load, since it adds
// to the total that Progress reports.
func (w *Weights) Borrow(module string, m quant.Matrix) Linear {
	w.progress.total += sizeOf(m)
	return Linear{Name: module + ".weight (the target's)", Matrix: m}
}

// Linear returns a module that must exist with this shape, in whatever format it is stored.
func (w *Weights) Linear(module string, rows, cols int) Linear {
	var err error
	l := Linear{Name: w.weightName(module), mapped: true}
	if l.Matrix, err = w.scheme.Matrix(counting{w}, module, rows, cols); err == nil && l.Format.Packed() {
		if err = w.checkStoredShape(module, rows, cols); err == nil && w.RoundActivations {
			l.Activations, err = w.scheme.Activations(calibration{counting{w}}, module)
			w.rounding = w.rounding || l.Activations.Format != ""
		}
	}
	w.Fail(err)
	return l
}

// StackedRows returns count rows, from first on, of a float tensor that stacks matrices and must have this shape.
func (w *Weights) StackedRows(name string, shape [3]int, first, count int) Linear {
	t := w.Tensor(name, shape[:]...)
	t.Shape = []int{shape[0] * shape[1], shape[2]}
	m, err := quant.FromTensor(t)
	if w.Fail(err); w.Failed() {
		return Linear{}
	}
	return Linear{Name: name, Matrix: m.Slice(first, first+count), mapped: true}
}

// Rows returns count rows, from first on, of a module that fuses several.
func (w *Weights) Rows(l Linear, first, count int) Linear {
	if w.Failed() {
		return Linear{}
	}
	// The other layouts are stored column by column, so their rows must be copied. The planner needs only their
	// size.
	if l.mapped = l.mapped && l.Layout == quant.RowMajor; l.Layout != quant.RowMajor && w.Placement.Dry() {
		share := func(data []byte) []byte { return data[:int64(len(data))*int64(count)/int64(l.Rows)] }
		l.Data, l.Scales.Data, l.Zeros, l.Rows = share(l.Data), share(l.Scales.Data), share(l.Zeros), count
		return l
	}
	var err error
	if l.Matrix, err = l.Part(first, first+count, 0, l.Cols); err != nil {
		w.Fail(fault.In(err, "tensor %s", l.Name))
	}
	return l
}

// Floats returns a float tensor that must have this shape, as a matrix with a row for each index of its first dimension.
func (w *Weights) Floats(name string, rows int, rest ...int) Linear {
	t, cols := w.Tensor(name, append([]int{rows}, rest...)...), 1
	for _, size := range rest {
		cols *= size
	}
	t.Shape = []int{rows, cols}
	m, err := quant.FromTensor(t)
	w.Fail(err)
	return Linear{Name: name, Matrix: m, mapped: true}
}

// checkStoredShape compares a compressed-tensors weight_shape with the config. Reading each one takes a seek on
// disk, so only the first 1,024 are checked.
func (w *Weights) checkStoredShape(module string, rows, cols int) error {
	const mostRead = 1024
	t, ok := w.files.Tensor(module + ".weight_shape")
	if !ok || !w.used[t.Name] || w.shapesRead == mostRead || w.Placement.Dry() {
		return nil
	}
	w.shapesRead++
	stored := [2]int{int(binary.LittleEndian.Uint32(t.Data)), int(binary.LittleEndian.Uint32(t.Data[len(t.Data)/2:]))}
	if stored != [2]int{rows, cols} {
		return fmt.Errorf("tensor %s holds %v, but %s implies [%d %d]", t.Name, stored, ConfigFile, rows, cols)
	}
	return nil
}

// isIdleBias recognises the zeros that AutoGPTQ saved for every module without a bias.
func (w *Weights) isIdleBias(name string) bool {
	module, isBias := strings.CutSuffix(name, ".bias")
	t, _ := w.files.Tensor(name)
	return isBias && w.used[module+".qweight"] && (w.Placement.Dry() || bytes.Count(t.Data, []byte{0}) == len(t.Data))
}

func (w *Weights) consume(data []byte, cols, pitch int) {
	w.consumed = append(w.consumed, safetensors.Tensor{Data: data})
	w.evict(data)
	w.progress.copy(withoutGaps(int64(len(data)), cols, pitch))
}

// evict may be called from any goroutine.
func (w *Weights) evict(data []byte) { w.files.Evict(safetensors.Tensor{Data: data}) }
