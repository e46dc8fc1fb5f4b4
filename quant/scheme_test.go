package quant_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// A makersCase is one module named "layer", stored by its format's makers, with what their code computes from it.
type makersCase struct {
	scheme           *quant.Scheme
	stored, expected fixture.Tensors
	weight           quant.Matrix // dequantized
}

func readCase(t *testing.T, name string) makersCase {
	config, err := os.ReadFile(fixture.Path("quant", name, "config.json"))
	require.NoError(t, err)
	c := makersCase{
		stored:   fixture.ReadTensors(t, fixture.Path("quant", name, "model.safetensors")),
		expected: fixture.ReadTensors(t, fixture.Path("quant", name, "expected.safetensors")),
	}
	c.scheme, err = quant.ParseScheme(config)
	require.NoError(t, err)
	c.weight = matrix(t, c.expected["weight"])
	return c
}

func (c makersCase) matrix() (quant.Matrix, error) {
	return c.scheme.Matrix(c.stored, "layer", c.weight.Rows, c.weight.Cols)
}

func eachCase(t *testing.T, with string, least int, test func(t *testing.T, c makersCase)) {
	configs, err := filepath.Glob(fixture.Path("quant", "*", "config.json"))
	require.NoError(t, err)
	for _, config := range configs {
		name := filepath.Base(filepath.Dir(config))
		if c := readCase(t, name); c.expected[with].Data != nil {
			least--
			t.Run(name, func(t *testing.T) { test(t, c) })
		}
	}
	require.LessOrEqual(t, least, 0, "cases are missing")
}

func matrix(t *testing.T, tensor safetensors.Tensor) quant.Matrix {
	m, err := quant.FromTensor(tensor)
	require.NoError(t, err)
	return m
}

func floats(t *testing.T, m quant.Matrix) []float32 {
	values, err := m.Floats()
	require.NoError(t, err)
	return values
}

// requireSameValues rounds got to the type of want. The zeros of both signs are equal.
func requireSameValues(t *testing.T, want quant.Matrix, got []float32) {
	t.Helper()
	rounded, err := quant.FromFloats(got, want.Cols, want.Format)
	require.NoError(t, err)
	got = floats(t, rounded)
	require.Len(t, got, want.Rows*want.Cols)
	for i, value := range floats(t, want) {
		require.True(t, value == got[i], "row %d, column %d: want %v, got %v", i/want.Cols, i%want.Cols, value, got[i])
	}
}

func TestWeightsEqualTheMakers(t *testing.T) {
	eachCase(t, "weight", 19, func(t *testing.T, c makersCase) {
		m, err := c.matrix()
		require.NoError(t, err)
		require.True(t, m.Format.Packed())
		requireSameValues(t, c.weight, floats(t, m))
	})
}

func TestSlicesAreRowsOfTheWhole(t *testing.T) {
	eachCase(t, "weight", 19, func(t *testing.T, c makersCase) {
		m, err := c.matrix()
		require.NoError(t, err)
		from := max(8, m.Scales.BlockRows) % m.Rows
		whole := floats(t, m.Slice(0, m.Rows))
		require.Equal(t, whole[from*m.Cols:(m.Rows-1)*m.Cols], floats(t, m.Slice(from, m.Rows-1)))
	})
}

func TestActivationsEqualTheMakers(t *testing.T) {
	eachCase(t, "input", 9, func(t *testing.T, c makersCase) {
		rule, err := c.scheme.Activations(c.stored, "layer")
		require.NoError(t, err)
		require.NoError(t, rule.Check())
		values := floats(t, matrix(t, c.expected["input"]))
		for token := range slices.Chunk(values, c.weight.Cols) {
			rule.Round(token)
		}
		requireSameValues(t, matrix(t, c.expected["rounded"]), values)

		for _, bad := range []float32{nan, infinity, -infinity} {
			token := append(make([]float32, c.weight.Cols-1), bad)
			rule.Round(token)
			require.True(t, math.IsNaN(float64(token[len(token)-1])), "%v became %v", bad, token[len(token)-1])
		}
	})
}

func TestQuantizeEqualsTheMakers(t *testing.T) {
	eachCase(t, "source", 5, func(t *testing.T, c makersCase) {
		stored, err := c.matrix()
		require.NoError(t, err)
		source, err := quant.FromFloats(floats(t, matrix(t, c.expected["source"])), stored.Cols, quant.F32)
		require.NoError(t, err)
		m, err := quant.Quantize(source, quant.QuantizeOptions{Format: stored.Format})
		require.NoError(t, err)
		requireSameValues(t, c.weight, floats(t, m))
	})
}

func TestSmallFloatsEqualTheirTables(t *testing.T) {
	tables := fixture.JSON[map[string][]uint32](t, fixture.Path("quant", "scalars.json"))
	for name, format := range map[string]quant.Format{"e4m3": quant.FP8, "e8m0": quant.E8M0} {
		require.Len(t, tables[name], 256)
		for code, bits := range tables[name] {
			got := []float32{0}
			require.NoError(t, quant.Decode(got, []byte{byte(code)}, format))
			if math.IsNaN(float64(math.Float32frombits(bits))) {
				require.True(t, math.IsNaN(float64(got[0])), "%s %#x", name, code)
			} else {
				require.Equal(t, bits, math.Float32bits(got[0]), "%s %#x", name, code)
			}
		}
	}
	codes := quant.Matrix{
		Format: quant.MXFP4, Rows: 1, Cols: 16, Data: []byte{0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe},
		Scales: quant.Scales{Format: quant.E8M0, BlockRows: 1, BlockCols: 32, Data: []byte{127}},
	}
	for code, value := range floats(t, codes) {
		require.Equal(t, tables["e2m1"][code], math.Float32bits(value))
	}
}
