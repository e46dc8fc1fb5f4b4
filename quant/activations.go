package quant

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
)

// Activations is a checkpoint's rule for rounding the input of a matrix. Each token
// is rounded by itself. The zero value rounds nothing.
type Activations struct {
	// Format is MXFP4, NVFP4 or FP8.
	Format Format
	// Scale was found by calibration. It is NVFP4's global scale, with Divide as in
	// [Scales]. For FP8 it is the only scale, or 0 if scales follow the values.
	Scale  float32
	Divide bool
	// These shape FP8 scales that follow the values: each covers Group values, or with
	// 0 the token; is at least MinScale; and may be raised to a power of two.
	Group      int
	MinScale   float32
	PowerOfTwo bool
}

// Check returns an error if the rule cannot be applied.
func (a Activations) Check() error {
	switch {
	case a.Format != "" && a.Format != MXFP4 && a.Format != NVFP4 && a.Format != FP8:
		return fault.Unsupported("activations in %q", a.Format)
	case a.Group < 0 || !(a.Scale >= 0 && a.Scale <= math.MaxFloat32) || a.Format == NVFP4 && a.Scale == 0:
		return fmt.Errorf("activations cannot have a scale of %v and groups of %d", a.Scale, a.Group)
	}
	return nil
}

// Round replaces one token's values by those that their codes stand for. A group
// that holds NaN or infinity still does afterwards. A rule that fails Check makes all NaN.
func (a Activations) Round(token []float32) {
	if a.Format == "" || len(token) == 0 {
		return
	}
	if a.Check() != nil {
		for i := range token {
			token[i] = float32(math.NaN())
		}
		return
	}
	for group := range slices.Chunk(token, a.groupSize(len(token))) {
		scale := a.scale(largestMagnitude(group))
		for i, value := range group {
			if a.Format == FP8 {
				group[i] = e4m3Values[e4m3Code(value/scale)] * scale
			} else {
				group[i] = e2m1Values[e2m1Code(value/scale)] * scale
			}
		}
	}
}

func (a Activations) groupSize(values int) int {
	switch a.Format {
	case MXFP4:
		return mxfp4Group
	case NVFP4:
		return nvfp4Group
	}
	return cmp.Or(a.Group, values)
}

func (a Activations) scale(largest float32) float32 {
	switch {
	case a.Format == MXFP4:
		return e8m0Value(mxfp4Scale(largest))
	case a.Format == NVFP4:
		return withGlobal(e4m3Values[nvfp4Scale(largest, a.Scale, a.Divide)], a.Scale, a.Divide)
	case a.Scale != 0:
		return a.Scale
	}
	scale := cmp.Or(max(largest/e4m3Largest, a.MinScale), zeroBlockScale)
	if a.PowerOfTwo {
		const mantissa = 1<<mantissaBits - 1
		return math.Float32frombits((math.Float32bits(scale) + mantissa) &^ mantissa)
	}
	return scale
}
