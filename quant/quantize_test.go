package quant_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/quant"
)

// gaussianErrors are the relative errors that the makers' quantizers leave on Gaussian weights.
var gaussianErrors = map[quant.Format]float64{quant.FP8: 0.026, quant.Int4: 0.095, quant.NVFP4: 0.095, quant.MXFP4: 0.113}

func gaussianWeights(count int) []float32 {
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, count)
	for i := range values {
		values[i] = float32(0.02 * random.NormFloat64())
	}
	return values
}

func quantizeValues(t *testing.T, values []float32, cols int, from quant.Format, opts quant.QuantizeOptions) quant.Matrix {
	source, err := quant.FromFloats(values, cols, from)
	require.NoError(t, err)
	m, err := quant.Quantize(source, opts)
	require.NoError(t, err)
	return m
}

func TestQuantizeErrsAsTheMakersDo(t *testing.T) {
	values := gaussianWeights(64 * 1024)
	for format, want := range gaussianErrors {
		for _, from := range []quant.Format{quant.F32, quant.F16, quant.BF16} {
			var difference, size float64
			for i, got := range floats(t, quantizeValues(t, values, 1024, from, quant.QuantizeOptions{Format: format})) {
				difference, size = math.Hypot(difference, float64(got-values[i])), math.Hypot(size, float64(values[i]))
			}
			require.InEpsilon(t, want, difference/size, 0.04, "%s from %s", format, from)
		}
	}
}

func TestQuantizeTreatsAShortBlockAsPadded(t *testing.T) {
	const cols, paddedCols = 37, 64
	values, padding := gaussianWeights(2*cols), make([]float32, paddedCols-cols)
	for format := range gaussianErrors {
		opts := quant.QuantizeOptions{Format: format}
		padded := floats(t, quantizeValues(t, slices.Concat(values[:cols], padding, values[cols:], padding), paddedCols, quant.BF16, opts))
		require.Equal(t, slices.Concat(padded[:cols], padded[paddedCols:][:cols]), floats(t, quantizeValues(t, values, cols, quant.BF16, opts)), format)
	}
}

func TestQuantizeOfNearlyNothing(t *testing.T) {
	for format := range gaussianErrors {
		for _, value := range []float32{0, 1e-40, 1e-38, 1e-36} {
			values := make([]float32, 32)
			values[3] = value
			for _, got := range floats(t, quantizeValues(t, values, 32, quant.BF16, quant.QuantizeOptions{Format: format})) {
				require.True(t, got >= 0 && got <= 2*value, "%s made %g of %g", format, got, value)
			}
		}
	}
}

func TestQuantizeShowsValuesThatAreNotFinite(t *testing.T) {
	for format := range gaussianErrors {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			values := gaussianWeights(128)
			values[70] = float32(bad)
			got := float64(floats(t, quantizeValues(t, values, 64, quant.BF16, quant.QuantizeOptions{Format: format}))[70])
			require.True(t, math.IsNaN(got) || math.IsInf(got, 0), "%s made %g of %g", format, got, bad)
		}
	}
}

func TestLargestMakesPartsAgreeWithTheWhole(t *testing.T) {
	values := gaussianWeights(128)
	values[100] = -0.7
	whole := quantizeValues(t, values, 64, quant.F32, quant.QuantizeOptions{Format: quant.NVFP4})
	part := quantizeValues(t, values[:64], 64, quant.F32, quant.QuantizeOptions{Format: quant.NVFP4, Largest: 0.7})
	require.Equal(t, floats(t, whole)[:64], floats(t, part))
}

func TestQuantizeRefusals(t *testing.T) {
	opts := quant.QuantizeOptions{Format: quant.FP8}
	_, err := quant.Quantize(quantizeValues(t, gaussianWeights(32), 32, quant.F32, opts), opts)
	require.ErrorContains(t, err, "already in fp8")
	source := quant.Matrix{Format: quant.F32, Rows: 1, Cols: 32, Data: make([]byte, 128)}
	_, err = quant.Quantize(source, quant.QuantizeOptions{Format: quant.Int8})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	source.Rows++
	_, err = quant.Quantize(source, opts)
	require.EqualError(t, err, source.Check().Error())
}
