package quant_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

func TestFromTensorViewsTheData(t *testing.T) {
	data := make([]byte, 24)
	for _, test := range []struct {
		dtype safetensors.DType
		shape []int
		want  quant.Matrix
	}{
		{safetensors.F32, []int{2, 3}, quant.Matrix{Format: quant.F32, Rows: 2, Cols: 3, Data: data}},
		{safetensors.F16, []int{12, 1}, quant.Matrix{Format: quant.F16, Rows: 12, Cols: 1, Data: data}},
		{safetensors.BF16, []int{12}, quant.Matrix{Format: quant.BF16, Rows: 1, Cols: 12, Data: data}},
	} {
		m, err := quant.FromTensor(safetensors.Tensor{DType: test.dtype, Shape: test.shape, Data: data})
		require.NoError(t, err)
		require.Equal(t, test.want, m)
		require.Same(t, &data[0], &m.Data[0])
		require.NoError(t, m.Check())
	}
}

func TestFromTensorNamesWhatItRefuses(t *testing.T) {
	_, err := quant.FromTensor(safetensors.Tensor{Name: "lm_head", DType: safetensors.I64, Shape: []int{1}})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "lm_head")
	for _, shape := range [][]int{nil, {1, 2, 3}} {
		_, err := quant.FromTensor(safetensors.Tensor{Name: "lm_head", DType: safetensors.F32, Shape: shape})
		require.ErrorContains(t, err, "lm_head has shape")
	}
}

func TestFromFloatsAndBack(t *testing.T) {
	m, err := quant.FromFloats([]float32{1, -2, math.Pi}, 1, quant.BF16)
	require.NoError(t, err)
	require.Equal(t, quant.Matrix{Format: quant.BF16, Rows: 3, Cols: 1, Data: []byte{0x80, 0x3f, 0, 0xc0, 0x49, 0x40}}, m)
	values, err := m.Floats()
	require.NoError(t, err)
	require.Equal(t, []float32{1, -2, 3.140625}, values)
}

func TestFromFloatsErrors(t *testing.T) {
	for _, cols := range []int{-1, 0, 2, 4} {
		_, err := quant.FromFloats(make([]float32, 3), cols, quant.F32)
		require.ErrorContains(t, err, "do not form rows")
	}
	_, err := quant.FromFloats(make([]float32, 3), 3, quant.Int8)
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestMisshapenMatrices(t *testing.T) {
	data := make([]byte, 16)
	for name, m := range map[string]quant.Matrix{
		"empty":          {Format: quant.F32},
		"no columns":     {Format: quant.F32, Rows: 1},
		"negative":       {Format: quant.F32, Rows: -2, Cols: -2, Data: data},
		"short":          {Format: quant.F32, Rows: 2, Cols: 3, Data: data},
		"long":           {Format: quant.F16, Rows: 2, Cols: 3, Data: data},
		"half a value":   {Format: quant.F16, Rows: 1, Cols: 7, Data: data[:15]},
		"wraps around":   {Format: quant.F32, Rows: math.MaxInt/2 + 2, Cols: 4, Data: data},
		"unknown format": {Rows: 2, Cols: 2, Data: data},
	} {
		require.Error(t, m.Check(), name)
		_, err := m.Floats()
		require.Error(t, err, name)
	}
}
