package target_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

const kimiK3 = "kimi-k3"

func TestKimiK3MatchesMLX(t *testing.T) {
	onEveryCPU(t, func(t *testing.T, b backend.Backend) {
		requireLinearOracle(t, fixture.Path(kimiK3), b, oracleCases(t, kimiK3)...)
	})
}

// One pass serves a sequence of each stream, with the state after the last layer too.
func TestKimiK3GivesBothStreamsOfTaps(t *testing.T) {
	type tappedCase struct {
		oracleCase
		Mixed map[string][]float32
	}
	cases := fixture.JSON[struct{ Cases []tappedCase }](t, fixture.Path(kimiK3, "expected.json")).Cases
	onEveryCPU(t, func(t *testing.T, b backend.Backend) {
		m := open(t, fixture.Path(kimiK3), target.Options{Backend: b, CacheType: quant.F32})
		var steps []speculative.Step
		var wants [][]float32
		for _, c := range cases {
			for mixed, states := range map[bool]map[string][]float32{false: c.Hidden, true: c.Mixed} {
				taps, want := speculative.Chain(0, m.Info().Layers+1), []float32{}
				for _, tap := range taps {
					want = append(want, states[strconv.Itoa(tap)]...)
				}
				sequence, _, err := m.Open(t.Context(), speculative.SequenceOptions{Taps: taps, MixedTaps: mixed})
				require.NoError(t, err)
				steps = append(steps, speculative.Step{Sequence: sequence, Tokens: c.Prompt, Parents: speculative.Chain(speculative.Root, len(c.Prompt)), Outputs: 1})
				wants = append(wants, want)
			}
		}
		for i, result := range m.Forward(t.Context(), steps) {
			require.NoError(t, result.Err)
			require.InDeltaSlice(t, wants[i], lastRow(t, result.Hidden), tolerance)
			require.InDeltaSlice(t, cases[i/2].LastLogits, lastRow(t, result.Logits), tolerance)
		}
	})
}
