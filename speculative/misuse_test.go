package speculative_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/stretchr/testify/require"
)

func TestHandMadeSamplersAndScoresAreRefused(t *testing.T) {
	var query speculative.Query
	_, _, err := query.Sampler.Draw([]float32{1}, nil, nil)
	require.ErrorIs(t, err, speculative.ErrInvalid)
	_, ok := query.Sampler.Rule(nil)
	require.False(t, ok)
	require.Zero(t, query.Sampler.Settings())
	_, err = speculative.Gumbel{}.Verify(t.Context(), speculative.Proposal{}, &speculative.Scores{})
	require.ErrorIs(t, err, speculative.ErrInvalid)
}

type samplesFrom []float64

func (samplesFrom) Info() speculative.VerifierInfo { return speculative.VerifierInfo{} }

func (p samplesFrom) Verify(_ context.Context, _ speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	token, err := target.Sample(p)
	return speculative.Verdict{Next: token}, err
}

type appliesWith func(bias []float32) error

func (f appliesWith) Apply(bias []float32) error { return f(bias) }
func (appliesWith) Accept(int) bool              { return true }
func (appliesWith) Rewind(int)                   {}

func TestAPartsMistakeIsNamed(t *testing.T) {
	run := func(target speculative.Target, verifier speculative.Verifier, mask speculative.Mask) error {
		decoder, err := speculative.NewDecoder(target, speculative.Options{Verifier: verifier})
		require.NoError(t, err)
		generation, err := decoder.Start(t.Context(), speculative.Request{Prompt: []int{1}, MaxTokens: 2, Mask: mask})
		if err != nil {
			return err
		}
		for !generation.Done() {
			decoder.Round(t.Context(), generation)
		}
		return generation.Err()
	}
	for _, probabilities := range []samplesFrom{nil, {0.2, 0.3}, {2, -1}, {1, math.NaN()}} {
		require.ErrorContains(t, run(&spectest.Target{}, probabilities, nil), "must sum to 1")
	}
	require.ErrorContains(t, run(&spectest.Target{}, nil, appliesWith(func([]float32) error { return errors.New("lost") })), "mask failed: lost")
	require.ErrorContains(t, run(&spectest.Target{}, nil, appliesWith(func(bias []float32) error {
		bias[3] = float32(math.Inf(1))
		return nil
	})), "a ban is -Inf")
	for want, session := range map[string]speculative.Session{"NewSession returned no session": nil, "Append returned 10 logits": counter{}} {
		target := speculative.SessionTarget{Vocabulary: 5, MaxContext: 9, NewSession: func(context.Context) (speculative.Session, error) { return session, nil }}
		require.ErrorContains(t, run(target, nil, nil), want)
	}
}

// Elsewhere a path lists nodes, so a draft may well pass Root.
func TestASamplerRefusesAPathThatHoldsNoTokens(t *testing.T) {
	for _, sampling := range []speculative.Sampling{{}, {RepetitionPenalty: 2}} {
		draft := speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
			_, _, err := query.Sampler.Draw([]float32{1, 2}, nil, []int{speculative.Root})
			return speculative.Proposal{Err: err}
		})
		decoder, err := speculative.NewDecoder(&spectest.Target{}, speculative.Options{Draft: draft, DraftTokens: 2})
		require.NoError(t, err)
		generation, err := decoder.Start(t.Context(), speculative.Request{Prompt: []int{1}, MaxTokens: 5, Sampling: sampling})
		require.NoError(t, err)
		for !generation.Done() {
			decoder.Round(t.Context(), generation)
		}
		require.ErrorIs(t, generation.Err(), speculative.ErrInvalid)
		require.ErrorContains(t, generation.Err(), "path token -1")
	}
}
