package dryrun_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

// processes is how many a backend stands for, each with its own limit on the heap.
func processes(b backend.Backend) int {
	if group := parallel.GroupOf(b); group != nil {
		return group.Layout().Ranks()
	}
	return 1
}

// requireShardedRound also compares the planner's bytes with those that reach each rank's backend.
func requireShardedRound(t *testing.T, want reference, model, draft string, vision []string, layout parallel.Layout) {
	t.Run(layout.String(), func(t *testing.T) {
		plan, err := engine.NewPlan(t.Context(), model, want.options(draft, nil), engine.Devices{Layout: layout})
		require.NoError(t, err)
		ranks, tallies := fixture.TalliedRanks(t, layout.Ranks())
		b := fixture.Group(t, parallel.Options{Layout: layout}, ranks...)
		clear(tallies) // of the ranks' check of each other
		requireRound(t, want, model, draft, vision, b)

		for i := range max(layout.Tensor, 1) {
			tallies[len(tallies)-1-i].Weights -= 2 * 4 * quant.Int8Group // with which Open tries the formats
		}
		for rank, planned := range plan.Ranks {
			require.Equal(t, [2]int64{tallies[rank].Weights, tallies[rank].CacheToken}, [2]int64{planned.Weights, planned.CacheToken}, "rank %d", rank)
		}
		t.Logf("rank 0 holds %d bytes of weights, and %d of cache for each token", tallies[0].Weights, tallies[0].CacheToken)
	})
}
