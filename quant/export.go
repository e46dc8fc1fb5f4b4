package quant

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/safetensors"
)

// exported returns the compressed-tensors group that describes the results of [Quantize].
func exported(format Format) (compressedGroup, error) {
	args := &compressedArgs{Bits: 4, Type: "float", Strategy: "group", Symmetric: new(true), Dynamic: false}
	switch format {
	case MXFP4:
		args.GroupSize, args.ScaleType = mxfp4Group, "torch.uint8"
	case NVFP4:
		args.GroupSize, args.ScaleType, args.Strategy = nvfp4Group, "torch.float8_e4m3fn", "tensor_group"
	case FP8:
		args.Bits, args.Strategy = 8, "channel"
	case Int4:
		args.GroupSize, args.Type = int4Group, "int"
	default:
		return compressedGroup{}, fault.Unsupported("format %q; the choices are mxfp4, nvfp4, fp8 and int4", format)
	}
	return compressedGroup{Targets: []string{"Linear"}, Format: compressedFormats[format], Weights: args}, nil
}

// Config returns the quantization_config of a compressed-tensors checkpoint whose linear modules were stored by
// [Tensors] in this format. ignore names the linear modules that were not quantized.
func Config(format Format, ignore []string) (json.RawMessage, error) {
	group, err := exported(format)
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]any{
		"quant_method": "compressed-tensors", "quantization_status": "compressed", "format": group.Format,
		"config_groups": map[string]any{"group_0": group}, "ignore": append([]string{}, ignore...),
	})
}

// Tensors returns the tensors that store a module's matrix, which must be a result of [Quantize] or a part of one.
// Other programs read only whole blocks, so it returns [errors.ErrUnsupported] if a row's last block is short.
func Tensors(module string, m Matrix) ([]safetensors.Tensor, error) {
	group, err := exported(m.Format)
	if err = errors.Join(err, m.Check()); err != nil {
		return nil, err
	}
	if m.Pitch != 0 {
		m = m.compacted()
	}
	st, s := group.storage(group.Format), m.Scales
	if st.blockCols == 0 { // a part keeps the block of the whole row
		s.BlockCols = min(s.BlockCols, m.Cols)
	}
	if s.BlockRows != 1 || s.BlockCols != cmp.Or(st.blockCols, m.Cols) || s.Divide != st.divide || (s.Global != nil) != (st.global != "") || m.Zeros != nil || m.Groups != nil {
		return nil, fmt.Errorf("%s is not laid out as Quantize does it", module)
	}
	if m.Cols%s.BlockCols != 0 {
		return nil, fault.Errorf(errors.ErrUnsupported, "%s has %d columns, which is no multiple of %d", module, m.Cols, s.BlockCols)
	}
	dtype, shape := m.codeTensor()
	scaleType := map[Format]safetensors.DType{F32: safetensors.F32, F16: safetensors.F16, BF16: safetensors.BF16, FP8: safetensors.F8E4M3, E8M0: safetensors.U8}
	tensors := []safetensors.Tensor{
		{Name: module + "." + st.codes, DType: dtype, Shape: shape, Data: m.Data},
		{Name: module + "." + st.scales[0], DType: scaleType[s.Format], Shape: []int{m.Rows, m.Cols / s.BlockCols}, Data: s.Data},
	}
	if st.global != "" {
		tensors = append(tensors, safetensors.Tensor{Name: module + "." + st.global, DType: safetensors.F32, Shape: []int{1}, Data: s.Global})
	}
	if st.shape != "" {
		data := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(m.Rows)), uint64(m.Cols))
		tensors = append(tensors, safetensors.Tensor{Name: module + "." + st.shape, DType: safetensors.I64, Shape: []int{2}, Data: data})
	}
	return tensors, nil
}
