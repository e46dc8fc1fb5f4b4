package speculative_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func formRequest(free int, sampling speculative.Sampling) (speculative.Request, *fixture.Form) {
	form := &fixture.Form{Vocabulary: 100, Free: free}
	return speculative.Request{Prompt: []int{4, 2}, MaxTokens: 80, Sampling: sampling, Mask: form}, form
}

// The oracle is the same mask without its further methods. Free text and filters meet only in the last case.
func TestAGrammarGivesTheTextOfAPlainMaskWithAnyDraft(t *testing.T) {
	suffix, err := draft.NewSuffix(draft.SuffixOptions{MinMatch: 1})
	require.NoError(t, err)
	for i, c := range []struct {
		free     int
		sampling speculative.Sampling
	}{
		{9, speculative.Sampling{}}, {10, speculative.Sampling{Temperature: 2, Seed: 1}}, {11, speculative.Sampling{RepetitionPenalty: 1.4}},
		{0, speculative.Sampling{Temperature: 2, TopK: 5, Seed: 2}}, {0, speculative.Sampling{Temperature: 2, TopP: 0.5, Seed: 3}},
		{0, speculative.Sampling{Temperature: 2, MinP: 0.5, Seed: 4}}, {12, speculative.Sampling{Temperature: 2, TopP: 0.9, Bias: map[int]float32{0: 3}}},
	} {
		request, _ := formRequest(c.free, c.sampling)
		if i < 6 {
			request.Mask = struct{ speculative.Mask }{request.Mask}
		}
		want := ids(run(t, &spectest.Target{}, speculative.Options{}, request))
		script := spectest.Script{Texts: [][]int{slices.Concat(request.Prompt, want)}, Spoil: func(i int) bool { return i%11 == 0 }, Branch: true}
		for name, opts := range map[string]speculative.Options{
			"plain": {}, "script": drafting(script, 8), "random": drafting(spectest.Random{Vocabulary: 100, Branch: true}, 5),
			"model": drafting(modelDraft(t), 7), "priced": {Draft: modelDraft(t)}, "suffix": {Draft: suffix}, "short": drafting(suffix, 2),
		} {
			request, form := formRequest(c.free, c.sampling)
			require.Equal(t, want, ids(run(t, &spectest.Target{}, opts, request)), "%s, case %d", name, i)
			require.Equal(t, want, form.Accepted)
		}
	}
}

func TestOtherVerifiersObeyAGrammar(t *testing.T) {
	request, _ := formRequest(9, speculative.Sampling{})
	want := ids(run(t, &spectest.Target{}, speculative.Options{}, request))
	for _, verifier := range []speculative.Verifier{speculative.Rejection{}, speculative.Block{}} {
		request, _ = formRequest(9, speculative.Sampling{})
		require.Equal(t, want, ids(run(t, &spectest.Target{}, speculative.Options{Draft: modelDraft(t), DraftTokens: 7, Verifier: verifier}, request)))
	}
}

func TestFreeTextNeedsNoMask(t *testing.T) {
	request, form := formRequest(1000, speculative.Sampling{Temperature: 1, TopP: 0.9, Bias: map[int]float32{0: banned}})
	require.Positive(t, run(t, &spectest.Target{}, drafting(modelDraft(t), 4), request).Stats().Accepted)
	require.Zero(t, form.Asked)
}

// A countedTarget counts its passes.
type countedTarget struct {
	*spectest.Target
	passes int
}

func (c *countedTarget) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	c.passes++
	return c.Target.Forward(ctx, steps)
}

// priced gives a draft prices at which any likely token pays.
type priced struct{ speculative.Draft }

func (p priced) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	queries[0].Prices = &speculative.Prices{Rows: make([]float64, queries[0].Budget), Pass: 0.05}
	return p.Draft.Propose(ctx, queries)
}

// Five of each seven tokens are fixed, and the draft is the target's twin.
func TestExpectedTokensCostNoDraftPass(t *testing.T) {
	for name, wrap := range map[string]func(speculative.Draft) speculative.Draft{
		"chain": func(d speculative.Draft) speculative.Draft { return d }, "tree": func(d speculative.Draft) speculative.Draft { return priced{d} },
	} {
		small := &countedTarget{Target: new(spectest.Target)}
		model, err := draft.NewModel(small, draft.ModelOptions{})
		require.NoError(t, err)
		request, _ := formRequest(0, speculative.Sampling{})
		stats := run(t, &spectest.Target{}, drafting(wrap(model), 16), request).Stats()
		require.Greater(t, stats.AccLen(), 6.0, name)
		require.LessOrEqual(t, small.passes, 2*request.MaxTokens/7+stats.Rounds, name)
	}
}

func TestExpectedTokensNeedNoBudgetAndBannedOnesNoRow(t *testing.T) {
	nothing := speculative.DraftFunc(func(context.Context, speculative.Query) speculative.Proposal { return speculative.Proposal{} })
	zeros := speculative.DraftFunc(func(_ context.Context, q speculative.Query) speculative.Proposal {
		return speculative.Proposal{Tokens: make([]int, q.Budget)}
	})
	for _, opts := range []speculative.Options{{Draft: nothing}, drafting(zeros, 9), drafting(zeros, 5)} {
		request, _ := formRequest(0, speculative.Sampling{})
		stats := run(t, &spectest.Target{}, opts, request).Stats()
		require.Equal(t, stats.Drafted, stats.Accepted)
		require.InDelta(t, 3.5, stats.AccLen(), 0.2, "a line takes two rounds")
	}
}

// A misleading form expects tokens that it does not allow.
type misleading struct{ *fixture.Form }

func (misleading) Expected(most int) []int { return make([]int, most) }

func TestWrongExpectationsSoonCostOneRow(t *testing.T) {
	nothing := speculative.DraftFunc(func(context.Context, speculative.Query) speculative.Proposal { return speculative.Proposal{} })
	request, form := formRequest(0, speculative.Sampling{})
	request.Mask = misleading{form}
	stats := run(t, &spectest.Target{}, speculative.Options{Draft: nothing}, request).Stats()
	require.Less(t, stats.Drafted, 2*stats.Rounds)
}

// A failing form cannot list its tokens.
type failing struct{ *fixture.Form }

var errListing = errors.New("too many tokens to list")

func (failing) Allowed() ([]uint64, error) { return nil, errListing }

func TestAGrammarsFaultIsTheSameWithAnyDraft(t *testing.T) {
	for _, opts := range []speculative.Options{{}, drafting(modelDraft(t), 6)} {
		decoder, err := speculative.NewDecoder(&spectest.Target{}, opts)
		require.NoError(t, err)
		failure := func(request speculative.Request) (int, error) {
			g, err := decoder.Start(t.Context(), request)
			require.NoError(t, err)
			for !g.Done() {
				decoder.Round(t.Context(), g)
			}
			return len(g.Tokens()), g.Err()
		}
		request, form := formRequest(10, speculative.Sampling{Bias: map[int]float32{0: banned}})
		request.Mask = failing{form}
		length, err := failure(request)
		require.ErrorIs(t, err, errListing)
		require.Equal(t, 10, length)

		// The form begins 1, 6, 11, 16.
		request, _ = formRequest(0, speculative.Sampling{Bias: map[int]float32{16: banned}})
		length, err = failure(request)
		require.ErrorIs(t, err, speculative.ErrInvalid)
		require.ErrorContains(t, err, "the bias bans")
		require.Equal(t, 3, length)

		request, _ = formRequest(0, request.Sampling)
		request.EndTokens = []int{11}
		_, err = failure(request)
		require.NoError(t, err, "the output ends before the fault")
	}
}
