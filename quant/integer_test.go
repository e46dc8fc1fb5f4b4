package quant_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/quant"
)

type (
	group = [quant.Int8Group]float32
	codes = [quant.Int8Group]int8
)

func TestRoundInt8KnownGroups(t *testing.T) {
	for name, test := range map[string]struct {
		values group
		codes  codes
		scale  float32
	}{
		"ties go to even":  {group{127, 0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 125.5}, codes{127, 0, 2, 2, 0, -2, 126, 126}, 1},
		"negative largest": {group{3, 100.9, 101.1, 31: -254}, codes{2, 50, 51, 31: -127}, 2},
		"largest float":    {group{math.MaxFloat32, -math.MaxFloat32 / 4, 1}, codes{127, -32}, math.MaxFloat32 / 127},
	} {
		got, scale := quant.RoundInt8(&test.values)
		require.Equal(t, test.codes, got, name)
		require.Equal(t, test.scale, scale, name)
	}
}

func TestRoundInt8OfNearlyNothing(t *testing.T) {
	for _, values := range []group{{}, {math.SmallestNonzeroFloat32, -1e-38}} {
		got, scale := quant.RoundInt8(&values)
		require.Zero(t, got)
		require.True(t, scale >= 0 && scale < 1e-30, "the scale is %v", scale)
	}
}

func TestRoundInt8ErrsByHalfAStepAtMost(t *testing.T) {
	// The scale, its reciprocal and the product each round once, on codes up to 127.
	const halfStep = 0.5 + 3*127*0x1p-24
	random := rand.New(rand.NewPCG(1, 2))
	for exponent := -90; exponent <= 120; exponent++ {
		var values group
		for i := range values {
			values[i] = float32(math.Ldexp(random.NormFloat64(), exponent))
		}
		got, scale := quant.RoundInt8(&values)
		largest := 0.0
		for i, code := range got {
			require.InDelta(t, float64(values[i])/float64(scale), float64(code), halfStep)
			largest = max(largest, math.Abs(float64(code)))
		}
		require.Equal(t, 127.0, largest)
	}
}

func TestRoundInt8ShowsValuesThatAreNotFinite(t *testing.T) {
	for _, bad := range []float32{nan, -nan, infinity, -infinity} {
		for place := range quant.Int8Group {
			values := group{5, 31: -math.MaxFloat32}
			values[place] = bad
			_, scale := quant.RoundInt8(&values)
			require.True(t, math.IsNaN(float64(scale)) || scale == infinity, "%v at %d gave the scale %v", bad, place, scale)
		}
	}
}

func TestRoundInt4KnownGroups(t *testing.T) {
	for name, test := range map[string]struct {
		values group
		codes  codes
		scale  float32
	}{
		"exact":            {group{-16, 14, 2}, codes{-8, 7, 1}, 2},
		"positive extreme": {group{16, -14, 2}, codes{-8, 7, -1}, -2},
		"fitted":           {group{-8, 7.75, 2.5, 0.5}, codes{-8, 7, 2, 0}, (64 + 7*7.75 + 2*2.5) / (64 + 49 + 4)},
		"zeros":            {},
	} {
		got, scale := quant.RoundInt4(&test.values)
		require.Equal(t, test.codes, got, name)
		require.Equal(t, test.scale, scale, name)
	}
	for _, bad := range []float32{nan, infinity, -infinity} {
		_, scale := quant.RoundInt4(&group{1, bad})
		require.False(t, math.Abs(float64(scale)) <= math.MaxFloat32, "%v gave the scale %v", bad, scale)
	}
}
