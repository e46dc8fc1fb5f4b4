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

func TestRoundInt8KernelEqualsTheDefinition(t *testing.T) {
	const size = quant.Int8Group
	random := seeded()
	values := make([]float32, size) // a group of zeros
	for exponent := -149; exponent <= 127; exponent++ {
		for _, value := range uniform(random, size) {
			values = append(values, float32(math.Ldexp(float64(value), exponent)))
		}
	}
	// With a scale of 1, these are all the ties, and the largest is in every place.
	for place := range size {
		for i := range size {
			values = append(values, float32((place*size+i)%254)-126.5)
		}
		values[len(values)-size+place] = float32(127 - 254*(place%2))
	}
	values = append(values, slices.Repeat([]float32{-math.MaxFloat32}, size)...)

	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		groups := make([]int8Group, len(values)/size)
		const bias = 12
		evensFirst := func(codes [size]int8) (sorted [size]int8) {
			for i := range sorted {
				sorted[i] = codes[i/8*8+[]int{0, 2, 4, 6, 1, 3, 5, 7}[i%8]]
			}
			return sorted
		}
		k.roundInt8(groups, values, 1, bias)
		for i, got := range groups {
			codes, scale := quant.RoundInt8((*[size]float32)(values[i*size:]))
			want := int8Group{codes: evensFirst(codes), scale: scale}
			for col, code := range codes {
				want.offset -= bias * int32(code)
				want.halfOffsets[col/(size/2)] -= bias * int32(code)
			}
			require.Equal(t, want, got, "group %d", i)
		}
		k.roundInt4(groups, values, 1, 0)
		for i, got := range groups {
			codes, scale := quant.RoundInt4((*[size]float32)(values[i*size:]))
			require.Equal(t, evensFirst(codes), got.codes, "group %d", i)
			require.Equal(t, scale, got.scale, "group %d", i)
		}
	})
}

func TestRoundInt8KernelShowsValuesThatAreNotFinite(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		for _, bad := range []float32{nan, -nan, infinity, -infinity} {
			for place := range quant.Int8Group {
				values, groups := uniform(seeded(), quant.Int8Group), make([]int8Group, 1)
				values[place] = bad
				k.roundInt8(groups, values, 1, 0)
				requireSameBits(t, []float32{max(bad, -bad)}, []float32{groups[0].scale}, "the scale")
			}
		}
	})
}

// Random codes come nowhere near the sums at which 16-bit arithmetic saturates.
func TestInt8ProductsOfTheLargestCodes(t *testing.T) {
	const cols = 2 * quant.Int8Group
	values := slices.Concat(slices.Repeat([]float32{127}, cols), slices.Repeat([]float32{-127}, cols))
	eachSet(t, func(t *testing.T, set Instructions) {
		b := start(t, set, 1)
		dst, weight := b.Alloc(2, 2), loaded(t, b, encoded(t, values, cols, quant.F32), quant.Int8)
		b.MatMul(tensorOf(b, values, cols), backend.Product{Dst: dst, Weight: weight})
		const sum = 127 * 127 * cols
		require.Equal(t, []float32{sum, -sum, -sum, sum}, valuesOf(t, b, dst))
	})
}

func TestWidenKernelsOnEveryBitPattern(t *testing.T) {
	var data []byte
	for bits := range 1<<16 + 5 { // the last few fill no vector
		data = binary.LittleEndian.AppendUint16(data, uint16(bits))
	}
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		for _, format := range []quant.Format{quant.F16, quant.BF16} {
			want, got := make([]float32, len(data)/2), make([]float32, len(data)/2)
			require.NoError(t, quant.Decode(want, data, format))
			k.widen.of(format)(got, data)
			requireSameBits(t, want, got, string(format))
		}
	})
}

// An infinite scale could give a logit of −∞, which would pass for a banned token.
func TestWideningE8M0KeepsNaN(t *testing.T) {
	codes, got := make([]byte, 256), make([]float32, 256)
	for i := range codes {
		codes[i] = byte(i)
	}
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		k.widenE8M0(got, codes)
		for code, value := range got[:255] {
			require.Equal(t, math.Ldexp(1, code-127), float64(value))
		}
		require.True(t, math.IsNaN(float64(got[255])))
	})
}

func TestNarrowKernelsRoundAsEncodeDoes(t *testing.T) {
	// Every F16 and BF16 tie is a multiple of 1<<12, and these steps visit both kinds.
	var values []float32
	for bits := uint64(0); bits < 1<<32; bits += 29 << 12 {
		for _, near := range []uint64{bits - 1, bits, bits + 1} {
			values = append(values, math.Float32frombits(uint32(near)))
		}
	}
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		for _, format := range floatFormats {
			m := encoded(t, values, 1, format)
			want, err := m.Floats()
			require.NoError(t, err)
			clear(m.Data)
			k.narrow.of(format)(m.Data, values)
			got, err := m.Floats()
			require.NoError(t, err)
			requireSameBits(t, want, got, string(format))
		}
	})
}

// exponentiated gives the kernel the room that it may overwrite, full of NaN.
func exponentiated(k *kernelSet, scale float32, x ...float32) (results []float32, sum float32) {
	results = slices.Concat(x, slices.Repeat([]float32{nan}, 7))[:len(x)]
	return results, k.exponentiate(results, scale)
}

func TestExponentiateIsAccurate(t *testing.T) {
	const twoUnitsInTheLastPlace = 4 * roundoff
	var x []float32
	for value := float32(0); value > -59; value -= 0.00137 {
		x = append(x, value)
	}
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		results, _ := exponentiated(k, 1, x...)
		require.Equal(t, float32(1), results[0])
		for i, got := range results {
			if want := math.Exp(float64(x[i])); !(math.Abs(float64(got)-want) <= twoUnitsInTheLastPlace*want) {
				t.Fatalf("exp(%v) is %v, not %v", x[i], got, want)
			}
		}
	})
}

func TestExponentiateSubtractsTheLargestWhereverItIs(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		for length := 1; length <= 41; length++ {
			for place := range length {
				x := slices.Repeat([]float32{-1004}, length)
				x[place] = -1000
				results, sum := exponentiated(k, 0.25, x...)
				require.Equal(t, float32(1), results[place])
				require.InEpsilon(t, 1+float64(length-1)/math.E, sum, sumTolerance(length, 1))
			}
		}
	})
}

func TestExponentiateAtTheExtremes(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		results, sum := exponentiated(k, 2, 0, -31, -44, -52, -1e3, -1e10, -math.MaxFloat32, -infinity)
		require.Equal(t, float32(1), sum)
		for _, tiny := range results[1:4] {
			require.True(t, tiny >= 0 && tiny < 2e-27, "%v", tiny)
		}
		require.Equal(t, make([]float32, 4), results[4:])

		for _, bad := range []float32{nan, infinity} {
			for place := range 19 {
				x := uniform(seeded(), 19)
				x[place] = bad
				_, sum := exponentiated(k, 1, x...)
				require.True(t, isNaN(sum), "%v at %d gave the sum %v", bad, place, sum)
			}
		}
		_, sum = exponentiated(k, 1, -infinity, -infinity)
		require.True(t, isNaN(sum), "no finite score gave the sum %v", sum)
	})
}

func TestSwiGLUAtTheExtremes(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		for _, test := range []struct{ gate, want float32 }{
			{100, 100}, {math.MaxFloat32, math.MaxFloat32}, {infinity, infinity}, {nan, nan},
			{-200, 0}, {-1e30, 0}, {-math.MaxFloat32, 0}, {-infinity, nan},
		} {
			const length = 9 // a vector and a remainder
			got := slices.Repeat([]float32{test.gate}, length)
			k.swiGLU(got, got, slices.Repeat([]float32{1}, length))
			for _, value := range got {
				require.True(t, value == test.want || isNaN(value) && isNaN(test.want), "silu(%v) is %v", test.gate, value)
			}
		}
	})
}

// The lengths end in every way: with whole vectors, half of one, and single values.
func TestRowKernelsEqualTheirPortableTwins(t *testing.T) {
	const room = 80
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		for name, run := range map[string]func(k *kernelSet, dst, x, y []float32, n int){
			"add": func(k *kernelSet, dst, x, _ []float32, n int) { k.add(dst[:n], x) },
			"addRows": func(k *kernelSet, dst, x, _ []float32, n int) {
				k.addRows(matrix{dst, 2, n, room}, matrix{x, 2, n, 3}, 0.3)
			},
			"scaleRows": func(k *kernelSet, dst, x, _ []float32, n int) {
				k.scaleRows(matrix{dst, 2, n, room}, matrix{x, 2, n, 3}, 0.3)
			},
			"scaleEach":      func(k *kernelSet, dst, x, y []float32, n int) { k.scaleEach(dst[:n], x, y, 0.3) },
			"rotate":         func(k *kernelSet, dst, x, y []float32, n int) { k.rotate(dst[:n], dst[room:], x, y) },
			"rotateAdjacent": func(k *kernelSet, dst, x, _ []float32, n int) { k.rotateAdjacent(dst[:2*n], x) },
			"zeroOffsets":    func(k *kernelSet, dst, x, y []float32, n int) { k.zeroOffsets(dst[:n], x, asBytes(y), n%8*4) },
			"widenF32":       func(k *kernelSet, dst, x, _ []float32, n int) { k.widen.f32(dst[:n], asBytes(x)) },
			"widenF16":       func(k *kernelSet, dst, x, _ []float32, n int) { k.widen.f16(dst[:n], asBytes(x)) },
			"widenBF16":      func(k *kernelSet, dst, x, _ []float32, n int) { k.widen.bf16(dst[:n], asBytes(x)) },
			"widenFP8":       func(k *kernelSet, dst, x, _ []float32, n int) { k.widenFP8(dst[:n], asBytes(x), 0.3) },
			"narrowF16":      func(k *kernelSet, dst, x, _ []float32, n int) { k.narrow.f16(asBytes(dst), x[:n]) },
			"narrowBF16":     func(k *kernelSet, dst, x, _ []float32, n int) { k.narrow.bf16(asBytes(dst), x[:n]) },
			"sumOfProducts": func(k *kernelSet, dst, x, y []float32, n int) {
				for i := range x { // so that every order of sums is exact
					x[i], y[i] = float32(int(100*x[i])), float32(int(100*y[i]))
				}
				dst[0] = k.sumOfProducts(x[:n], y)
			},
		} {
			for n := range room {
				results := func(k *kernelSet) []float32 {
					random := seeded()
					dst := uniform(random, 2*room)
					run(k, dst, uniform(random, 2*room), uniform(random, 2*room), n)
					return dst
				}
				requireSameBits(t, results(portableKernels()), results(k), fmt.Sprint(name, " of ", n))
			}
		}
	})
}

func TestNarrowingToBF16KeepsNaNAndInfinity(t *testing.T) {
	var values []float32
	for _, bits := range []uint32{0x7f800000, 0x7f800001, 0x7f807fff, 0x7fc00000, 0x7fff8000, 0x7fffffff, 0x7f7fffff, 0x7f7f7fff} {
		values = append(values, math.Float32frombits(bits), math.Float32frombits(bits|1<<31))
	}
	values = append(values, values[4:12]...)
	eachKernelSet(t, func(t *testing.T, k *kernelSet) {
		got := make([]byte, 2*len(values))
		k.narrow.bf16(got, values)
		require.Equal(t, encoded(t, values, 1, quant.BF16).Data, got)
	})
}
