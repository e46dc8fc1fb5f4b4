package gpu_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// A product's inputs are arranged by the launch that makes them, unless that gives single values and their form needs more.
func TestALaunchArrangesItsResultForTheNextProduct(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const tokens, heads, taps = 3, 4, 2
		r := newProductRig(t, v)
		input := func(rows, cols int) backend.Tensor { return r.input(r.values(rows*cols), cols, 0) }
		vector := func(cols int) backend.Weight { return r.weight(1, cols, backend.LoadOptions{}) }
		gate := func(x backend.Tensor) func() {
			dim := x.Cols / heads
			o := op.SigmoidGate{Dst: x.Reshape(dim), Src: input(tokens*heads, dim), Gate: input(tokens*heads, dim)}
			return func() { op.Run(r.Backend, o) }
		}
		residuals := func(x backend.Tensor) func() {
			o := op.MixResiduals{Dst: x, Src: input(tokens, 3*x.Cols), Query: vector(x.Cols), KeyNorm: vector(x.Cols), Norm: vector(x.Cols)}
			return func() { op.Run(r.Backend, o) }
		}
		recur := func(x backend.Tensor) func() {
			b, dim := r.Backend.(backend.Recurrent), x.Cols/heads
			states, err := b.NewStates(backend.StateLayout{Layers: 1, Heads: heads, KeyDim: dim, ValueDim: dim, Taps: taps})
			require.NoError(t, err)
			script := backend.Script{{Action: backend.Restore, Slot: backend.NoSlot}}
			for range tokens {
				script = append(script, backend.StateMove{Action: backend.Advance, Slot: backend.NoSlot})
			}
			plan, each, ofTaps := b.PlanStates(states, []backend.Script{script}), input(tokens, x.Cols), vector(x.Cols*taps)
			in := backend.DeltaInputs{Query: each, Key: each, Value: each, Decay: each, Strength: input(tokens, heads), Gate: each}
			weights := backend.DeltaWeights{QueryTaps: ofTaps, KeyTaps: ofTaps, ValueTaps: ofTaps, Rate: vector(heads), Bias: vector(x.Cols), Norm: vector(dim)}
			return func() { b.Recur(plan, 0, x, in, weights) }
		}
		packed := backend.LoadOptions{Quantize: quant.MXFP4}
		rounding := backend.LoadOptions{Quantize: quant.MXFP4, Activations: quant.Activations{Format: quant.MXFP4}}
		for name, c := range map[string]struct {
			prepare func(x backend.Tensor) (work func())
			cols    int
			backend.LoadOptions
			launches int
		}{
			"a gate of heads":                   {gate, 128, packed, 2},
			"a gate of heads before padding":    {gate, 96, packed, 3},
			"a gate of heads before a rounding": {gate, 128, rounding, 3},
			"residuals":                         {residuals, 96, rounding, 2},
			"a recurrence":                      {recur, 128, packed, 4},
			"a recurrence before padding":       {recur, 96, packed, 5},
			"a recurrence before a rounding":    {recur, 128, rounding, 5},
		} {
			x, p := r.Alloc(tokens, c.cols), backend.Product{Dst: r.Alloc(tokens, 20), Weight: r.weight(20, c.cols, c.LoadOptions)}
			work := c.prepare(x)
			work() // which also expands the vectors
			require.Equal(t, c.launches, r.launches(func() { work(); r.MatMul(x, p) }), name)
			got := read(t, r, p.Dst)
			require.Equal(t, 2, r.launches(func() { r.MatMul(x, p) }), name)
			require.Equal(t, read(t, r, p.Dst), got, name)
		}
	})
}
