package target_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestACancelledPassLeavesNoPagesToReuse(t *testing.T) {
	m, prompt := open(t, fixture.Path("llama"), target.Options{}), speculative.Chain(0, 2*backend.PageSize)
	require.NoError(t, m.LimitCache(0, 1024))
	s, _, err := m.Open(t.Context(), speculative.SequenceOptions{Prompt: prompt})
	require.NoError(t, err)
	forward := func(ctx context.Context, tokens []int) error {
		step := speculative.Step{Sequence: s, Tokens: tokens, Parents: speculative.Chain(speculative.Root, len(tokens)), Settled: len(tokens), Outputs: 1}
		return m.Forward(ctx, []speculative.Step{step})[0].Err
	}
	require.NoError(t, forward(t.Context(), prompt[:backend.PageSize]))
	require.NoError(t, s.Commit(t.Context(), speculative.Chain(0, backend.PageSize)))

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, forward(cancelled, prompt[backend.PageSize:]), context.Canceled)
	require.Error(t, s.Commit(t.Context(), speculative.Chain(0, backend.PageSize)))
	require.NoError(t, s.Close())

	s, reused, err := m.Open(t.Context(), speculative.SequenceOptions{Prompt: prompt, MaxReused: len(prompt)})
	require.NoError(t, err)
	require.NoError(t, s.Close())
	require.Equal(t, backend.PageSize, reused)
}
