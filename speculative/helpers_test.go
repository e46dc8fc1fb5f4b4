package speculative_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func newDecoder(t testing.TB, target speculative.Target, opts speculative.Options) *speculative.Decoder {
	t.Helper()
	decoder, err := speculative.NewDecoder(target, opts)
	require.NoError(t, err)
	return decoder
}

func start(t testing.TB, decoder *speculative.Decoder, request speculative.Request) *speculative.Generation {
	t.Helper()
	g, err := decoder.Start(t.Context(), request)
	require.NoError(t, err)
	return g
}

// runBatch runs requests together until each has finished or failed.
func runBatch(t testing.TB, target speculative.Target, opts speculative.Options, requests ...speculative.Request) []*speculative.Generation {
	t.Helper()
	decoder := newDecoder(t, target, opts)
	var generations []*speculative.Generation
	for _, request := range requests {
		generations = append(generations, start(t, decoder, request))
	}
	for slices.ContainsFunc(generations, func(g *speculative.Generation) bool { return !g.Done() }) {
		decoder.Round(t.Context(), generations...)
	}
	return generations
}

// run runs a request that must succeed.
func run(t testing.TB, target speculative.Target, opts speculative.Options, request speculative.Request) *speculative.Generation {
	t.Helper()
	g := runBatch(t, target, opts, request)[0]
	require.NoError(t, g.Err())
	return g
}

func ids(g *speculative.Generation) []int {
	var ids []int
	for _, token := range g.Tokens() {
		ids = append(ids, token.ID)
	}
	return ids
}

// drafting returns options with a fixed budget.
func drafting(draft speculative.Draft, tokens int) speculative.Options {
	return speculative.Options{Draft: draft, DraftTokens: tokens}
}

// rightDraft returns a draft that knows what a default target answers to requests, were they not limited.
func rightDraft(t testing.TB, requests ...speculative.Request) spectest.Script {
	var script spectest.Script
	for _, r := range requests {
		plain := run(t, &spectest.Target{}, speculative.Options{}, speculative.Request{Prompt: r.Prompt, Sampling: r.Sampling, MaxTokens: r.MaxTokens + 64})
		script.Texts = append(script.Texts, slices.Concat(r.Prompt, ids(plain)))
	}
	return script
}

// constantTarget gives the same logits after any text.
func constantTarget(logits []float32) speculative.Target {
	return speculative.SessionTarget{
		Vocabulary: len(logits), MaxContext: 1 << 30, BitExact: true,
		NewSession: func(context.Context) (speculative.Session, error) { return constantSession(logits), nil },
	}
}

type constantSession []float32

func (s constantSession) Append(_ context.Context, _ []int, outputs int) ([]float32, error) {
	if outputs == 1 {
		return s, nil
	}
	return slices.Repeat(s, outputs), nil
}
func (constantSession) Truncate(context.Context, int) error { return nil }
func (constantSession) Close() error                        { return nil }

// verifierFunc is a verifier that takes trees and shares the target's noise.
type verifierFunc func(context.Context, speculative.Proposal, *speculative.Scores) (speculative.Verdict, error)

func (verifierFunc) Info() speculative.VerifierInfo { return speculative.VerifierInfo{Trees: true} }

func (f verifierFunc) Verify(ctx context.Context, p speculative.Proposal, s *speculative.Scores) (speculative.Verdict, error) {
	return f(ctx, p, s)
}
