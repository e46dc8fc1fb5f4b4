package cpu

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// roundoff is the largest relative error of one float32 operation.
const roundoff = 0x1p-24

var (
	nan, infinity = float32(math.NaN()), float32(math.Inf(1))
	floatFormats  = []quant.Format{quant.F32, quant.F16, quant.BF16}
)

// eachSet names its subtests by instruction set, so that -run /avx512 picks one.
func eachSet(t *testing.T, test func(t *testing.T, set Instructions)) {
	for _, set := range Available() {
		t.Run(string(set), func(t *testing.T) { test(t, set) })
	}
}

func eachKernelSet(t *testing.T, test func(t *testing.T, k *kernelSet)) {
	eachSet(t, func(t *testing.T, set Instructions) { test(t, start(t, set, 1).kernels) })
}

func start(t testing.TB, set Instructions, threads int) *Backend {
	t.Helper()
	b, err := New(Options{Instructions: set, Threads: threads})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(3, 4)) }

// uniform returns values from -1 to 1.
func uniform(random *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = 2*random.Float32() - 1
	}
	return values
}

func encoded(t testing.TB, values []float32, cols int, format quant.Format) quant.Matrix {
	t.Helper()
	m, err := quant.FromFloats(values, cols, format)
	require.NoError(t, err)
	return m
}

// packedMatrices returns values from -1 to 1 in each form that the backend treats differently.
func packedMatrices(t *testing.T, rows, cols int) (all []quant.Matrix) {
	random := seeded()
	source := encoded(t, uniform(random, rows*cols), cols, quant.BF16)
	for _, format := range []quant.Format{quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4} {
		m, err := quant.Quantize(source, quant.QuantizeOptions{Format: format})
		require.NoError(t, err)
		all = append(all, m)
	}
	withZeros, shuffled, inBlocks := all[0], all[0], all[1]
	_, across := withZeros.Blocks()
	for range 4 * ceilDiv(rows, 8) * across {
		withZeros.Zeros = append(withZeros.Zeros, []byte{0x78, 0x87}[random.IntN(2)])
	}
	for _, place := range random.Perm(cols) {
		shuffled.Groups = binary.LittleEndian.AppendUint32(shuffled.Groups, uint32(place/shuffled.Scales.BlockCols))
	}
	inBlocks.Scales.BlockRows, inBlocks.Scales.BlockCols = 8, 128
	down, across := inBlocks.Blocks()
	scales := make([]float32, down*across)
	for i := range scales {
		scales[i] = 0x1p-9 / float32(1+i%5)
	}
	inBlocks.Scales.Data = encoded(t, scales, 1, inBlocks.Scales.Format).Data
	shortBlocks, longBlocks := all[3], all[2] // than their formats usually have
	shortBlocks.Format, longBlocks.Format = quant.MXFP4, quant.NVFP4
	if all = append(all, withZeros, shuffled, inBlocks, shortBlocks, longBlocks); rows%8 == 0 && cols%8 == 0 {
		withZeros.Layout = quant.AWQ
		all = append(all, withZeros)
	}
	return all
}

func expertsOf(t *testing.T, b *Backend, list ...backend.Expert) backend.Experts {
	t.Helper()
	made, err := b.NewExperts(list)
	require.NoError(t, err)
	return made
}

func loaded(t testing.TB, b *Backend, m quant.Matrix, quantize quant.Format) backend.Weight {
	t.Helper()
	w, err := b.Load(m, backend.LoadOptions{Quantize: quantize})
	require.NoError(t, err)
	return w
}

func tensorOf(b *Backend, values []float32, cols int) backend.Tensor {
	tensor := b.Alloc(len(values)/cols, cols)
	b.Write(tensor, values)
	return tensor
}

func valuesOf(t *testing.T, b *Backend, tensor backend.Tensor) []float32 {
	t.Helper()
	values := make([]float32, tensor.Rows*tensor.Cols)
	require.NoError(t, b.Read(t.Context(), tensor, values))
	return values
}

func isNaN(value float32) bool { return math.IsNaN(float64(value)) }

// requireSameBits treats all NaNs as the same.
func requireSameBits(t *testing.T, want, got []float32, what string) {
	t.Helper()
	require.Len(t, got, len(want), what)
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) && (!isNaN(got[i]) || !isNaN(want[i])) {
			t.Fatalf("%s: value %d is %v, not %v", what, i, got[i], want[i])
		}
	}
}
