package cpu

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

func TestInterleavedExpertsAreReadAsOneMatrixWithTheSameBits(t *testing.T) {
	const hidden, width, count = 160, 70, 3
	packed := func(w *workload, rows, cols int) quant.Matrix {
		m, err := quant.FromFloats(valuesOf(t, w.b, w.tensor(rows, cols)), cols, quant.BF16)
		require.NoError(t, err)
		m, err = quant.Quantize(m, quant.QuantizeOptions{Format: quant.MXFP4})
		require.NoError(t, err)
		return m
	}
	eachSet(t, func(t *testing.T, set Instructions) {
		for _, arithmetic := range []backend.Arithmetic{backend.ArithmeticF32, backend.ArithmeticAuto} {
			// The last expert has its up first, and so stays in two parts.
			mix := func(opts backend.LoadOptions, wantJoined bool) (results []float32) {
				w := &workload{t: t, b: start(t, set, 2), random: seeded()}
				opts.Arithmetic, w.b.repacker.atOnce = arithmetic, true
				load := func(m quant.Matrix, err error) backend.Weight {
					require.NoError(t, err)
					weight, err := w.b.Load(m, opts)
					require.NoError(t, err)
					return weight
				}
				var experts []backend.Expert
				for i := range count {
					both, gate := packed(w, width, 2*hidden), i/(count-1)*hidden
					experts = append(experts, backend.Expert{
						Gate: load(both.Part(0, width, gate, gate+hidden)), Up: load(both.Part(0, width, hidden-gate, 2*hidden-gate)), Down: load(packed(w, hidden, width), nil),
					})
				}
				list := expertsOf(t, w.b, experts...).(*expertList)
				for i, e := range list.experts {
					require.Equal(t, wantJoined && i < count-1, e.gateUp != nil)
				}
				for _, tokens := range []int{1, 2, 30} {
					dst, choices := w.tensor(tokens, hidden), backend.Choices{Experts: w.b.Alloc(tokens, 2), Weights: w.b.Alloc(tokens, 2)}
					w.b.Route(choices, w.tensor(tokens, count), nil, backend.Routing{Chosen: 2, Scale: 1})
					w.b.MixExperts(dst, w.tensor(tokens, hidden), list, choices)
					results = append(results, valuesOf(t, w.b, dst)...)
				}
				list.Release()
				for _, e := range experts {
					e.Gate.Release()
					e.Up.Release()
					e.Down.Release()
				}
				require.Empty(t, w.b.arena.regions)
				require.Zero(t, w.b.repacker.total)
				return results
			}
			want := mix(backend.LoadOptions{Copy: true}, false)
			requireSameBits(t, want, mix(backend.LoadOptions{}, true), fmt.Sprint("in place under ", arithmetic))
			requireSameBits(t, want, mix(backend.LoadOptions{Evict: func([]byte) {}}, true), fmt.Sprint("repacked under ", arithmetic))
		}
	})
}
