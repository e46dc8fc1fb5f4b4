package dryrun

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

// processes is how many a backend stands for, each with its own limit on the heap.
func processes(b backend.Backend) int { return parallel.Layout(placement.LayoutOf(b)).Ranks() }

func requireShardedRound(t *testing.T, want expectation, model, draft string, skipped []string, layout parallel.Layout) {
	requirePlannedBytes(t, model, want.base().options(draft, nil), layout, func(t *testing.T, b backend.Backend) {
		requireRound(t, want, model, draft, skipped, b)
	})
}

// requirePlannedBytes compares the planner's bytes with those that reach each rank's backend when run opens the model.
func requirePlannedBytes(t *testing.T, model string, opts engine.Options, layout parallel.Layout, run func(*testing.T, backend.Backend)) {
	// Each request has a state, and records for a round. Each checkpoint is a state.
	const requests, checkpoints, deepestRound = 2, 3, 16
	states, records := int64(requests+checkpoints), int64(requests*cmp.Or(opts.DraftTokens, deepestRound))
	opts.Limits.MaxRunning, opts.StateCheckpoints = requests, checkpoints
	t.Run(layout.String(), func(t *testing.T) {
		plan, err := engine.NewPlan(t.Context(), model, opts, engine.Devices{Layout: layout})
		require.NoError(t, err)
		ranks, tallies := fixture.TalliedRanks(t, layout.Ranks())
		b := fixture.Group(t, parallel.Options{Layout: layout}, ranks...)
		clear(tallies) // of the ranks' check of each other
		run(t, b)

		for i := range max(layout.Tensor, 1) {
			tallies[len(tallies)-1-i].Weights -= 2 * 4 * quant.Int8Group // with which Open tries the formats
		}
		for rank, planned := range plan.Ranks {
			require.Equal(t, [2]int64{tallies[rank].Weights, tallies[rank].CacheTokenBytes}, [2]int64{planned.Weights, planned.CacheTokenBytes}, "rank %d", rank)
			require.Equal(t, states*tallies[rank].State+records*tallies[rank].Record, planned.States, "rank %d", rank)
		}
		t.Logf("rank 0 holds %d bytes of weights, %d of cache for each token, and %d in a state", tallies[0].Weights, tallies[0].CacheTokenBytes, tallies[0].State)
	})
}
