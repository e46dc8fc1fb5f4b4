package cpu

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// bellShaped returns a BF16 matrix that compresses, with a few values that need patches.
func bellShaped(t *testing.T, rows, cols int) quant.Matrix {
	random, values := seeded(), make([]float32, rows*cols)
	for i := range values {
		if values[i] = float32(random.NormFloat64()); random.IntN(2000) == 0 {
			values[i] = []float32{0, 1e-20, -3e6}[random.IntN(3)]
		}
	}
	return encoded(t, values, cols, quant.BF16)
}

// roomy starts a backend that repacks whatever the machine has free.
func roomy(t *testing.T, set Instructions, threads int) *Backend {
	b := start(t, set, threads)
	b.repacker.available, b.repacker.atOnce = func() (int64, bool) { return math.MaxInt64, true }, true
	return b
}

func loadedAuto(t *testing.T, b *Backend, m quant.Matrix, evict func([]byte)) *weight {
	t.Helper()
	w, err := b.Load(m, backend.LoadOptions{Arithmetic: backend.ArithmeticAuto, Evict: evict})
	require.NoError(t, err)
	return w.(*weight)
}

func multiplied(t *testing.T, b *Backend, x []float32, w *weight) []float32 {
	t.Helper()
	dst := b.Alloc(len(x)/w.cols, w.rows)
	b.MatMul(tensorOf(b, x, w.cols), backend.Product{Dst: dst, Weight: w})
	return valuesOf(t, b, dst)
}

// roundedFor returns a token as the documentation says that a weight rounds it.
func roundedFor(t *testing.T, w *weight, token []float32) []float32 {
	switch {
	case w.dots == nil:
		return token
	case w.format == quant.BF16 || w.format == quant.FP8:
		rounded, err := encoded(t, token, len(token), quant.BF16).Floats()
		require.NoError(t, err)
		return rounded
	}
	order, rounded := w.packed.order, make([]float32, len(token))
	column := func(i int) int {
		if order != nil {
			return order[i]
		}
		return i
	}
	for first := 0; first < len(token); first += quant.Int8Group {
		var group [quant.Int8Group]float32
		count := min(len(group), len(token)-first)
		for i := range count {
			group[i] = token[column(first+i)]
		}
		codes, scale := quant.RoundInt8(&group)
		for i := range count {
			rounded[column(first+i)] = float32(codes[i]) * scale
		}
	}
	return rounded
}

// Rounding the activations is all that differs from exact arithmetic, so the tolerance is float32's.
func TestAutoRoundsOnlyTheActivations(t *testing.T) {
	eachSet(t, func(t *testing.T, set Instructions) {
		b := roomy(t, set, 2)
		for _, shape := range [][2]int{{1, 16}, {33, 45}, {72, 288}, {40, 1120}} {
			rows, cols := shape[0], shape[1]
			for kind, m := range append(packedMatrices(t, rows, cols), bellShaped(t, rows, cols)) {
				weights, err := m.Floats()
				require.NoError(t, err)
				w := loadedAuto(t, b, m, nil)
				x := uniform(seeded(), 14*cols)
				got := multiplied(t, b, x, w)
				for token := range len(x) / cols {
					rounded := roundedFor(t, w, x[token*cols:][:cols])
					for row := range rows {
						var want, size float64
						for col, value := range rounded {
							product := float64(value) * float64(weights[row*cols+col])
							want, size = want+product, size+math.Abs(product)
						}
						if !(math.Abs(float64(got[token*rows+row])-want) <= float64(cols)*roundoff*size) {
							t.Fatalf("matrix %d of %v, token %d, row %d: %v, not %v", kind, shape, token, row, got[token*rows+row], want)
						}
					}
				}
			}
		}
	})
}

func TestRepackingChangesNoBit(t *testing.T) {
	eachSet(t, func(t *testing.T, set Instructions) {
		b, repacked := roomy(t, set, 3), map[quant.Format]bool{}
		for _, shape := range [][2]int{{32, 32}, {104, 288}, {70, 1120}} {
			for kind, m := range append(packedMatrices(t, shape[0], shape[1]), bellShaped(t, shape[0], shape[1])) {
				evicted := 0
				inPlace, moved := loadedAuto(t, b, m, nil), loadedAuto(t, b, m, func(data []byte) { evicted += len(data) })
				x := uniform(seeded(), 27*m.Cols)
				want := multiplied(t, b, x, inPlace)
				for _, tokens := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 27} {
					what := fmt.Sprintf("matrix %d of %v, %d tokens", kind, shape, tokens)
					requireSameBits(t, want[:tokens*m.Rows], multiplied(t, b, x[:tokens*m.Cols], moved), what)
					requireSameBits(t, want[:tokens*m.Rows], multiplied(t, b, x[:tokens*m.Cols], inPlace), what+", in place")
				}
				if require.Nil(t, inPlace.strips); moved.strips != nil {
					require.Equal(t, len(m.Data)+len(m.Scales.Data), evicted)
					repacked[m.Format] = true
				}
			}
		}
		require.Equal(t, set == AVX512BF16 || set == NEONBF16, repacked[quant.BF16])
		require.Equal(t, set == AVX512BF16, repacked[quant.FP8])
		for _, format := range []quant.Format{quant.Int4, quant.MXFP4, quant.NVFP4} {
			require.Equal(t, set != Portable, repacked[format], format)
		}
	})
}

// Each row has one code among zeros, in another column, and the expected values are E4M3's definition.
func TestAutoKeepsEveryFP8Value(t *testing.T) {
	const codes = 256
	m := quant.Matrix{Format: quant.FP8, Rows: codes, Cols: codes, Data: make([]byte, codes*codes)}
	m.Scales = quant.Scales{Format: quant.F32, BlockRows: codes, BlockCols: codes, Data: asBytes([]float32{1})}
	for code := range codes {
		m.Data[code*codes+code] = byte(code)
	}
	eachSet(t, func(t *testing.T, set Instructions) {
		b := roomy(t, set, 2)
		for code, got := range multiplied(t, b, slices.Repeat([]float32{1}, codes), loadedAuto(t, b, m, nil)) {
			exponent, fraction := code>>3&15, float64(code&7)/8
			want := math.Ldexp(1+fraction, exponent-7)
			if exponent == 0 {
				want = math.Ldexp(fraction, -6)
			}
			if code&0x7f == 0x7f {
				require.True(t, math.IsNaN(float64(got)), "code %#x is %v", code, got)
			} else {
				require.Equal(t, math.Copysign(want, float64(127-code)), float64(got), "code %#x", code)
			}
		}
	})
}

// Each product with a row of the identity is one column of weights.
func TestCompressionKeepsEveryValue(t *testing.T) {
	const rows, cols = 512, 256
	identity := make([]float32, cols*cols)
	for i := range cols {
		identity[i*cols+i] = 1
	}
	eachSet(t, func(t *testing.T, set Instructions) {
		b, m := roomy(t, set, 2), bellShaped(t, rows, cols)
		stripRows, perStrip := b.kernels.stripRows, b.kernels.stripRows/2
		put := func(row, col int, bits uint16) { binary.LittleEndian.PutUint16(m.Data[2*(row*cols+col):], bits) }
		for place := range 128 { // every place in a block, and both ends of a strip
			put(place/perStrip*stripRows+place%stripRows, place/stripRows%4+(cols-4)*(place/perStrip%2), uint16(0x0180+place*0xf3)|uint16(place%2)<<15)
		}
		for row := range stripRows { // too many for one strip, and between the runs that are sampled
			for col := range 3 {
				put(rows-stripRows+row|1, col, 0)
			}
		}
		want, err := m.Floats()
		require.NoError(t, err)
		w := loadedAuto(t, b, m, func([]byte) {})
		for i, got := range multiplied(t, b, identity, w) {
			if row, col := i%rows, i/rows; got != want[row*cols+col] {
				t.Fatalf("row %d, column %d is %v, not %v", row, col, got, want[row*cols+col])
			}
		}
		if w.dots != nil {
			require.Len(t, w.strips.data, len(m.Data)*3/4)
			require.Greater(t, len(w.strips.patches[0]), perStrip)
			require.Nil(t, w.strips.patches[rows/stripRows-1])
		}
	})
}

func TestRepackingWaitsForTimeAndNeedsRoom(t *testing.T) {
	const rows, cols = 64, 256
	if Available()[0] == Portable {
		t.Skip("the portable kernels repack nothing")
	}
	m, x := packedMatrices(t, rows, cols)[2], uniform(seeded(), cols)
	for _, test := range []struct {
		name  string
		free  int64
		known bool
		moves bool
	}{
		{"room for both weights twice", 4 * m.Size(), true, true},
		{"a byte less", 4*m.Size() - 1, true, false},
		{"unknown room", math.MaxInt64, false, false},
	} {
		b := start(t, "", 1)
		b.repacker.available = func() (int64, bool) { return test.free, test.known }
		w := loadedAuto(t, b, m, func([]byte) {})
		loadedAuto(t, b, m, func([]byte) {})
		loadedAuto(t, b, m, func([]byte) {}).Release()
		multiplied(t, b, x, w)
		require.Equal(t, test.moves, w.strips != nil, test.name)
	}

	b := roomy(t, "", 1)
	w := loadedAuto(t, b, m, func([]byte) {})
	b.repacker.spent, b.repacker.atOnce = repackAllowance, false
	for range 100 {
		b.MatMul(tensorOf(b, x, cols), backend.Product{Dst: b.Alloc(1, rows), Weight: w})
		require.NoError(t, b.Sync(t.Context()))
	}
	require.Nil(t, w.strips, "what the chunks of a prompt earn waits for its logits")
	for w.strips == nil {
		multiplied(t, b, x, w)
	}
	w.Release()
	require.Empty(t, b.arena.regions)
	require.Zero(t, b.repacker.total)
	require.Zero(t, b.repacker.pending)
}
