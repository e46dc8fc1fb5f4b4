package quant

import (
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/safetensors"
)

// stackedMXFP4 is the quant_method of gpt-oss. It packs stacks of experts, and no linear module.
const stackedMXFP4 = "mxfp4"

// Stack returns a view of count matrices that a checkpoint packs together, as gpt-oss packs its experts. Their
// tensors are name+"_blocks" and name+"_scales". Each matrix is rows by cols, so the result has count×rows rows. An
// error names the tensor at fault. Stack reads no tensor's data.
func (s *Scheme) Stack(source Source, name string, count, rows, cols int) (Matrix, error) {
	switch {
	case source == nil:
		return Matrix{}, errNoSource
	case s == nil || s.method != stackedMXFP4:
		return Matrix{}, fault.Errorf(errors.ErrUnsupported, "tensor %s_blocks needs a quantization_config whose quant_method is %s", name, stackedMXFP4)
	case cols%mxfp4Group != 0:
		return Matrix{}, fmt.Errorf("tensor %s_blocks cannot hold rows of %d values, which are not whole groups of %d", name, cols, mxfp4Group)
	}
	r, groups := reader{source: source, prefix: name + "_"}, []int{count, rows, cols / mxfp4Group}
	m := Matrix{Format: MXFP4, Rows: count * rows, Cols: cols, Scales: Scales{Format: E8M0, BlockRows: 1, BlockCols: mxfp4Group}}
	m.Data = r.required("blocks", []safetensors.DType{safetensors.U8}, slices.Concat(groups, []int{mxfp4Group / 2})).Data
	m.Scales.Data = r.required("scales", e8m0DTypes, groups).Data
	if r.err != nil {
		return Matrix{}, r.err
	}
	if err := m.Check(); err != nil {
		return Matrix{}, fault.In(err, "tensor %s_blocks", name)
	}
	return m, nil
}
