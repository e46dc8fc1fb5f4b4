package quant_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

// readBack exports m, and reads it as a checkpoint.
func readBack(t *testing.T, m quant.Matrix) quant.Matrix {
	config, err := quant.Config(m.Format, nil)
	require.NoError(t, err)
	scheme, err := quant.ParseScheme(fmt.Appendf(nil, `{"quantization_config": %s}`, config))
	require.NoError(t, err)
	tensors, err := quant.Tensors("layer", m)
	require.NoError(t, err)
	stored := fixture.Tensors{}
	for _, tensor := range tensors {
		stored[tensor.Name] = tensor
	}
	m, err = scheme.Matrix(stored, "layer", m.Rows, m.Cols)
	require.NoError(t, err)
	return m
}

func TestTensorsAndConfigAreReadBack(t *testing.T) {
	const rows, cols = 5, 96
	for format := range gaussianErrors {
		for _, from := range []quant.Format{quant.F32, quant.F16, quant.BF16} {
			want := quantizeValues(t, gaussianWeights(rows*cols), cols, from, quant.QuantizeOptions{Format: format})
			require.Equal(t, want, readBack(t, want), "%s from %s", format, from)
		}
	}
}

func TestConfigListsWhatIsIgnored(t *testing.T) {
	for want, ignore := range map[string][]string{`"ignore":[]`: nil, `"ignore":["lm_head"]`: {"lm_head"}} {
		config, err := quant.Config(quant.Int4, ignore)
		require.NoError(t, err)
		require.Contains(t, string(config), want)
	}
}

func TestOnlyFP8IsExportedWithRaggedColumns(t *testing.T) {
	for format := range gaussianErrors {
		_, err := quant.Tensors("layer", quantizeValues(t, gaussianWeights(40), 40, quant.BF16, quant.QuantizeOptions{Format: format}))
		if format == quant.FP8 {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "layer has 40 columns")
		}
	}
}

func TestExportRefusals(t *testing.T) {
	_, err := quant.Config(quant.Int8, nil)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = quant.Tensors("layer", quant.Matrix{Format: quant.F32, Rows: 1, Cols: 1, Data: make([]byte, 4)})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	for _, name := range []string{"awq", "gptq", "modelopt-nvfp4", "deepseek-fp8", "ct-int4-actorder"} {
		foreign, err := readCase(t, name).matrix()
		require.NoError(t, err)
		_, err = quant.Tensors("layer", foreign)
		require.ErrorContains(t, err, "not laid out as Quantize does it", name)
	}
}
