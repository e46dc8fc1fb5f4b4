package gpu_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// eachFamily has Kimi K3, Qwen3.5 and gpt-oss with their drafts.
func eachFamily(t *testing.T, test func(t *testing.T, m wideModel)) {
	const qwen = "qwen3.5-moe"
	for _, m := range []wideModel{withEarlyTaps(t, "kimi-k3"), {family: qwen, dir: fixture.Path(qwen)}, withEarlyTaps(t, "gpt-oss")} {
		t.Run(string(m.family), func(t *testing.T) { test(t, m) })
	}
}

// The prompt passes every window. Decoding alone takes it whole, and so through the experts' separate kernels.
func (m wideModel) requireDraftKeepsBits(t *testing.T, reference, b backend.Backend) {
	plain, model := m.open(t, reference), m.open(t, b)
	requests := wideRequests(model)
	requests[0] = speculative.Request{Prompt: prompt(model, 70), MaxTokens: 12}
	got := fixture.Decode(t, model, m.drafting(t, b, model), requests...)
	fixture.RequireSameBits(t, fixture.Decode(t, plain, speculative.Options{}, requests...), got)
	accepted := got[0].Stats.Accepted + got[1].Stats.Accepted
	require.Positive(t, accepted)
	require.Less(t, accepted, got[0].Stats.Drafted+got[1].Stats.Drafted)
}

func TestFamiliesKeepTheirBitsOnOneCard(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		graphed, direct := v.open(t, backend.GPUOptions{}), v.open(t, backend.GPUOptions{NoGraphs: true})
		eachFamily(t, func(t *testing.T, m wideModel) {
			m.requireDraftKeepsBits(t, direct, graphed)
			model := m.open(t, graphed)
			require.NoError(t, model.LimitCache(0, 1024)) // so that prefixes are reused
			require.NoError(t, spectest.CheckTarget(t.Context(), model))
		})
	})
}

func TestFamiliesOnTwoCards(t *testing.T) {
	eachPair(t, func(t *testing.T, p pair) {
		for _, layout := range []parallel.Layout{byTensor, byExpert, byStage} {
			t.Run(fmt.Sprint(layout, " keeps its bits"), func(t *testing.T) {
				b := fixture.Group(t, parallel.Options{Layout: layout, PieceTokens: 8}, p.ranks(t, overNCCL)...)
				reference := b
				if layout.Pipeline > 1 {
					reference = p.alone(t)
				}
				eachFamily(t, func(t *testing.T, m wideModel) { m.requireDraftKeepsBits(t, reference, b) })
			})
		}
		t.Run("agrees with the CPU", func(t *testing.T) {
			ranks := p.ranks(t, overNCCL)
			leader := &routed{fullBackend: ranks[0].Backend.(fullBackend), t: t}
			ranks[0].Backend = leader
			b := fixture.Group(t, parallel.Options{Layout: byTensor}, ranks...)
			eachFamily(t, func(t *testing.T, m wideModel) {
				leader.ids, leader.weights = nil, nil
				tinyModel{name: string(m.family)}.requireAgrees(t, b, leader)
			})
		})
	})
}

func TestARoundOfEachFamilyIsOneGraphAndOneWait(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		b := v.openOn(t, d, backend.GPUOptions{})
		eachFamily(t, func(t *testing.T, m wideModel) {
			const warmUps, rounds = 10, 6
			model := m.open(t, b)
			round, generations := startRounds(t, model, m.drafting(t, b, model), speculative.Request{Prompt: prompt(model, 5)})
			for range warmUps {
				round()
			}
			calls := v.calls(d)
			for range rounds {
				round()
			}
			require.False(t, generations[0].Done(), generations[0].Err())
			require.Equal(t, [3]int{rounds, rounds, 0}, [3]int{calls(driver.SyncStream), calls(driver.LaunchGraph), calls(driver.Launch)})
		})
	})
}
