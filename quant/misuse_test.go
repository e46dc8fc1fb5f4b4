package quant_test

import (
	"math"
	"testing"

	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/stretchr/testify/require"
)

func TestUnusableArgumentsGiveErrorsOrNaN(t *testing.T) {
	_, err := quant.FromTensor(safetensors.Tensor{})
	require.ErrorContains(t, err, "not found")
	_, err = (*quant.Scheme)(nil).Matrix(nil, "m", 1, 1)
	require.ErrorContains(t, err, "no source")
	require.True(t, math.IsNaN(float64(quant.Matrix{}.Largest())))
	for _, rule := range []quant.Activations{{Format: quant.Int4}, {Format: quant.FP8, Group: -1}} {
		token := []float32{1}
		rule.Round(token)
		require.True(t, math.IsNaN(float64(token[0])), "%+v", rule)
	}
}
