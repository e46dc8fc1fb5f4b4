package cpu

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// BenchmarkRecurPrompt runs a chunk of a prompt through one layer of Qwen3.5-4B's gated delta rule, on one thread.
func BenchmarkRecurPrompt(b *testing.B) {
	const tokens = 256
	layout := backend.StateLayout{Layers: 1, Heads: 32, KeyDim: 128, ValueDim: 128, Taps: 4}
	variant := backend.DeltaVariant{HeadsPerKey: 2, HeadDecay: true, SiLUGate: true}
	keys, decays := variant.Columns(layout)
	values := layout.Heads * layout.ValueDim
	for _, set := range Available() {
		b.Run(string(set), func(b *testing.B) {
			device, random := start(b, set, 1), seeded()
			rows := func(cols int) backend.Tensor { return tensorOf(device, uniform(random, tokens*cols), cols) }
			vector := func(size int) backend.Weight {
				return loaded(b, device, encoded(b, uniform(random, size), size, quant.F32), quant.None)
			}
			weights := backend.DeltaWeights{
				QueryTaps: vector(keys * layout.Taps), KeyTaps: vector(keys * layout.Taps), ValueTaps: vector(values * layout.Taps),
				Rate: vector(layout.Heads), Bias: vector(decays), Norm: vector(layout.ValueDim), Epsilon: 1e-6, Variant: variant,
			}
			inputs := backend.DeltaInputs{
				Query: rows(keys), Key: rows(keys), Value: rows(values),
				Decay: rows(decays), Strength: rows(layout.Heads), Gate: rows(values),
			}
			states, err := device.NewStates(layout)
			require.NoError(b, err)
			script := slices.Repeat(backend.Script{{Action: backend.Advance, Slot: backend.NoSlot}}, 1+tokens)
			script[0].Action = backend.Restore
			plan, dst := device.PlanStates(states, []backend.Script{script}), device.Alloc(tokens, values)
			for b.Loop() {
				device.Recur(plan, 0, dst, inputs, weights)
			}
			require.NoError(b, device.Sync(b.Context()))
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tokens*layout.Heads), "ns/head-token")
		})
	}
}
