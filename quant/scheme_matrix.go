package quant

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/safetensors"
)

// A Source holds tensors by name, as a [safetensors.Checkpoint] does.
type Source interface {
	Tensor(name string) (safetensors.Tensor, bool)
}

var errNoSource = errors.New("no source of tensors")

var scaleTypes = map[safetensors.DType]Format{
	safetensors.F32: F32, safetensors.F16: F16, safetensors.BF16: BF16,
	safetensors.F8E4M3: FP8, safetensors.F8E8M0: E8M0, safetensors.U8: E8M0,
}

// Matrix returns a view of the weight of a linear module, such as "model.layers.0.mlp.up_proj", which must have rows
// outputs and cols inputs. An error names the tensor at fault.
//
// It asks the source only for tensors that belong to the weight, and reads neither codes nor scales.
func (s *Scheme) Matrix(source Source, module string, rows, cols int) (Matrix, error) {
	if source == nil {
		return Matrix{}, errNoSource
	}
	r := reader{source: source, prefix: module + "."}
	codes, quantized := r.firstQuantized()
	if !quantized {
		t := r.required("weight", nil, []int{rows, cols})
		return Matrix{Format: floatTypes[t.DType], Rows: rows, Cols: cols, Data: t.Data}, r.err
	}
	st := s.storage(module)
	if st == nil {
		return Matrix{}, fault.Errorf(errors.ErrUnsupported, "tensor %s has type %s, and quantization_config has no rule for it", codes.Name, codes.DType)
	}
	if st.unsupported != nil {
		return Matrix{}, fault.In(st.unsupported, "tensor %s", codes.Name)
	}
	m := Matrix{Format: st.format, Rows: rows, Cols: cols, Layout: st.layout, Scales: Scales{
		BlockRows: cmp.Or(st.blockRows, rows), BlockCols: cmp.Or(st.blockCols, cols), Divide: st.divide,
	}}
	r.readCodes(&m, st)
	r.readScales(&m, st)
	r.optional(r.existing(st.inputScales), floatDTypes, scalarShapes...)
	if r.err != nil {
		return Matrix{}, r.err
	}
	if err := m.Check(); err != nil {
		return Matrix{}, fault.In(err, "tensor %s.%s", module, st.suspect(m))
	}
	return m, nil
}

// suspect names the tensor that can make a matrix invalid once all shapes fit.
func (st *storage) suspect(m Matrix) string {
	if m.Groups != nil {
		return st.groups
	}
	return st.codes
}

// Activations returns the checkpoint's rule for the input of a module whose
// [Scheme.Matrix] is packed. A calibrated scale must exist, and be positive.
func (s *Scheme) Activations(source Source, module string) (Activations, error) {
	if source == nil {
		return Activations{}, errNoSource
	}
	st := s.storage(module)
	if st == nil {
		return Activations{}, nil
	}
	if st.unsupportedActivations != nil {
		return Activations{}, fault.In(st.unsupportedActivations, "the input of tensor %s.%s", module, st.codes)
	}
	a := st.activations
	if a.Format == "" || st.inputScales == nil {
		return a, nil
	}
	r, value := reader{source: source, prefix: module + "."}, []float32{0}
	t := r.required(r.existing(st.inputScales), floatDTypes, scalarShapes...)
	if r.err != nil {
		return Activations{}, r.err
	}
	if err := Decode(value, t.Data, floatTypes[t.DType]); err != nil || !(value[0] > 0 && value[0] <= math.MaxFloat32) {
		return Activations{}, fmt.Errorf("tensor %s is %v, so the module was not calibrated", t.Name, value[0])
	}
	a.Scale, a.Divide = value[0], st.divide
	return a, nil
}

var (
	floatDTypes  = []safetensors.DType{safetensors.F32, safetensors.F16, safetensors.BF16}
	wordDTypes   = []safetensors.DType{safetensors.I32}
	e8m0DTypes   = []safetensors.DType{safetensors.U8, safetensors.F8E8M0}
	scalarShapes = [][]int{{}, {1}}
)

// A reader takes one module's tensors, and keeps the first fault.
type reader struct {
	source Source
	prefix string
	err    error
}

// firstQuantized returns the module's codes under any scheme's name for them.
func (r *reader) firstQuantized() (safetensors.Tensor, bool) {
	for _, name := range []string{"weight", "weight_packed", "qweight"} {
		if t, ok := r.source.Tensor(r.prefix + name); ok {
			return t, name != "weight" || floatTypes[t.DType] == ""
		}
	}
	return safetensors.Tensor{}, false
}

// existing returns the first of the names that the module has, or else the first of all.
func (r *reader) existing(names []string) string {
	for i := 0; len(names) > 1 && i < len(names); i++ {
		if _, exists := r.source.Tensor(r.prefix + names[i]); exists {
			return names[i]
		}
	}
	return cmp.Or(names...)
}

// optional checks a tensor's type, unless types is nil, and its shape, if it exists.
func (r *reader) optional(name string, types []safetensors.DType, shapes ...[]int) (t safetensors.Tensor, exists bool) {
	if name == "" || r.err != nil {
		return t, false
	}
	switch t, exists = r.source.Tensor(r.prefix + name); {
	case !exists:
	case types != nil && !slices.Contains(types, t.DType):
		r.err = fmt.Errorf("tensor %s has type %s, but the config implies %s", t.Name, t.DType, types[0])
	case !slices.ContainsFunc(shapes, func(shape []int) bool { return slices.Equal(shape, t.Shape) }):
		r.err = fmt.Errorf("tensor %s has shape %v, but the config implies %v", t.Name, t.Shape, shapes[0])
	}
	return t, exists
}

func (r *reader) required(name string, types []safetensors.DType, shapes ...[]int) safetensors.Tensor {
	t, exists := r.optional(name, types, shapes...)
	if !exists && name != "" && r.err == nil {
		r.err = fmt.Errorf("tensor %s is missing", r.prefix+name)
	}
	return t
}

func (r *reader) readCodes(m *Matrix, st *storage) {
	dtype, shape := m.codeTensor()
	m.Data = r.required(st.codes, []safetensors.DType{dtype}, shape).Data
	groups, _ := r.optional(st.groups, wordDTypes, []int{m.Cols})
	m.Groups = groups.Data
	r.optional(st.shape, []safetensors.DType{safetensors.I64, safetensors.I32}, []int{2})
}

func (m Matrix) codeTensor() (safetensors.DType, []int) {
	switch {
	case m.Format == FP8:
		return safetensors.F8E4M3, []int{m.Rows, m.Cols}
	case m.Format != Int4:
		return safetensors.U8, []int{m.Rows, m.RowBytes()}
	case m.Layout == RowMajor:
		return safetensors.I32, []int{m.Rows, ceilDiv(m.Cols, wordCodes)}
	case m.Layout == AWQ:
		return safetensors.I32, []int{m.Cols, m.Rows / wordCodes}
	}
	return safetensors.I32, []int{m.Cols / wordCodes, m.Rows}
}

func (r *reader) readScales(m *Matrix, st *storage) {
	down, across := m.Blocks()
	shapes, zeros := [][]int{{down, across}}, []int{ceilDiv(down, wordCodes), across}
	if m.Layout != RowMajor {
		slices.Reverse(shapes[0])
		slices.Reverse(zeros)
	}
	if across == 1 {
		shapes = append(shapes, []int{down})
	}
	if down*across == 1 {
		shapes = append(shapes, []int{})
	}
	types := floatDTypes
	switch m.Format {
	case MXFP4:
		types = e8m0DTypes
	case NVFP4:
		types = []safetensors.DType{safetensors.F8E4M3}
	case FP8:
		types = append(slices.Clip(types), safetensors.F8E8M0)
		shapes = append(shapes, []int{down, 1, across, 1}) // as ModelOpt stores blocks
	}
	scales := r.required(r.existing(st.scales), types, shapes...)
	m.Scales.Format, m.Scales.Data = scaleTypes[scales.DType], scales.Data
	m.Scales.Global = r.required(st.global, []safetensors.DType{safetensors.F32}, scalarShapes...).Data
	m.Zeros = r.required(st.zeros, wordDTypes, zeros).Data
}
