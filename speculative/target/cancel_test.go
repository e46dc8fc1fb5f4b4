package target_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestACancelledPassStopsAtTheNextLayer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	layers := 0
	b := watchedStage{fixture.CPU(t, cpu.Options{}), func() {
		if layers++; layers == 2 {
			cancel()
		}
	}}
	m := open(t, fixture.Path("llama"), target.Options{Backend: b})
	sequence, _, err := m.Open(ctx, speculative.SequenceOptions{})
	require.NoError(t, err)
	step := speculative.Step{Sequence: sequence, Tokens: []int{7}, Parents: []int{speculative.Root}, Outputs: 1}
	require.ErrorIs(t, m.Forward(ctx, []speculative.Step{step})[0].Err, context.Canceled)
	require.Equal(t, 2, layers)
	require.NoError(t, sequence.Close())
}
