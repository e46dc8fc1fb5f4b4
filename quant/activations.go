package quant

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
)

// Activations is a checkpoint's rule for rounding the input of a matrix. Each token is rounded by itself, so the
// result does not depend on the batch. The zero value rounds nothing.
//
// MXFP4 gives each 32 values a power of two as their scale, by the rule that Quark calls even. NVFP4 gives each 16
// values an FP8 scale. FP8 has either one static scale, or dynamic scales of the largest magnitude over 448.
type Activations struct {
	// Format is MXFP4, NVFP4 or FP8.
	Format Format
	// Scale comes from calibration. For NVFP4 it is the global scale. For FP8 it is the static scale, or 0 if the
	// scales are dynamic.
	Scale float32
	// Divide is as in [Scales].
	Divide bool
	// Group is how many values share a dynamic FP8 scale. With 0, the whole token does.
	Group int
	// MinScale is the least dynamic FP8 scale.
	MinScale float32
	// PowerOfTwo rounds each dynamic FP8 scale up to a power of two.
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

// Round rounds one token's values in place. A group that holds NaN or infinity still does afterwards. If the rule
// fails Check, every value becomes NaN.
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
