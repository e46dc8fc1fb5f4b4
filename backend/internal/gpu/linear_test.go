package gpu_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

var kimiLinear = tinyModel{name: "kimi-linear-int4"}

func TestKimiLinearKeepsItsBits(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		plain := kimiLinear.open(t, v.open(t, backend.GPUOptions{NoGraphs: true}))
		var want []fixture.Output
		for _, request := range requests(plain) {
			want = append(want, fixture.Decode(t, plain, speculative.Options{}, request)...)
		}
		b := v.open(t, backend.GPUOptions{})

		t.Run("with a recurrent draft", func(t *testing.T) {
			packed := kimiLinear
			packed.Quantize = quant.MXFP4 // which makes it wrong now and then
			similar, err := draft.NewModel(packed.open(t, b), draft.ModelOptions{})
			require.NoError(t, err)
			got := fixture.Decode(t, kimiLinear.open(t, b), speculative.Options{Draft: similar, DraftTokens: 4, PrefillChunk: 23}, requests(plain)...)
			fixture.RequireSameBits(t, want, got)
			total := got[0].Stats.Accepted + got[1].Stats.Accepted
			require.Positive(t, total)
			require.Less(t, total, got[0].Stats.Drafted+got[1].Stats.Drafted)
		})

		t.Run("with trees", func(t *testing.T) {
			script := spectest.Script{Branch: true, Spoil: func(position int) bool { return position%5 == 0 }}
			for i, request := range requests(plain) {
				script.Texts = append(script.Texts, slices.Concat(request.Prompt, want[i].Tokens))
			}
			got := fixture.Decode(t, kimiLinear.open(t, b), speculative.Options{Draft: script, DraftTokens: 8}, requests(plain)...)
			require.Greater(t, got[0].Stats.Accepted, got[0].Stats.Rounds)
			fixture.RequireSameBits(t, want, got)
		})

		t.Run("with a reused prefix", func(t *testing.T) {
			model, request := kimiLinear.open(t, b), requests(plain)[0]
			require.NoError(t, model.LimitCache(0, 1000))
			for _, reused := range []int{0, 2 * backend.PageSize} {
				got := fixture.Decode(t, model, speculative.Options{PrefillChunk: 7}, request)
				require.Equal(t, reused, got[0].Stats.Reused)
				fixture.RequireSameBits(t, want[:1], got)
			}
			next := speculative.Request{Prompt: slices.Concat(request.Prompt, want[0].Tokens[:10]), MaxTokens: 10}
			got := fixture.Decode(t, model, speculative.Options{}, next)[0]
			require.Positive(t, got.Stats.Reused)
			require.Equal(t, want[0].Logprobs[10:], got.Logprobs)
		})

		t.Run("in the check of targets", func(t *testing.T) {
			require.NoError(t, spectest.CheckTarget(t.Context(), tinyModel{name: "kimi-linear"}.open(t, b)))
		})
	})
}

// The rounds keep more or fewer tokens, and pass a checkpoint.
func TestKimiLinearRoundsReplayGraphs(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const warmUps, rounds, depth = 6, 12, 4
		d := v.standIn(t)
		model := kimiLinear.open(t, v.openOn(t, d, backend.GPUOptions{}))
		require.NoError(t, model.LimitCache(0, 1000))
		request := speculative.Request{Prompt: prompt(model, 20), MaxTokens: 70}
		text := slices.Concat(request.Prompt, fixture.Decode(t, model, speculative.Options{}, request)[0].Tokens)
		script := spectest.Script{Texts: [][]int{text}, Spoil: func(position int) bool { return position%7 == 0 || position%5 == 0 }}
		round, generations := startRounds(t, model, speculative.Options{Draft: script, DraftTokens: depth}, request)
		for range warmUps {
			round()
		}
		calls, before := v.calls(d), generations[0].Stats()
		for range rounds {
			round()
		}
		after := generations[0].Stats()
		require.Equal(t, rounds*depth, after.Drafted-before.Drafted)
		require.Greater(t, after.Accepted-before.Accepted+rounds, backend.PageSize)
		require.Less(t, after.Accepted-before.Accepted, rounds*depth)
		require.Equal(t, rounds, calls(driver.SyncStream))
		require.GreaterOrEqual(t, calls(driver.LaunchGraph), rounds)
		require.Zero(t, calls(driver.Launch)+calls(driver.Instantiate))
	})
}
