package gpu_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

var trainedBlocks = []string{"trained-dflash", "trained-dspark", "trained-dflash2"}

// eachBlockTarget opens the block drafts' target on one card, and then in each layout over NCCL.
func eachBlockTarget(t *testing.T, p pair, layouts []parallel.Layout, test func(t *testing.T, b backend.Backend, model *target.Model, cards int)) {
	m := tinyModel{name: fixture.BlockTarget}
	t.Run("alone", func(t *testing.T) {
		b := p.alone(t)
		test(t, b, m.open(t, b), 1)
	})
	for _, layout := range layouts {
		t.Run(layout.String(), func(t *testing.T) {
			b := fixture.Group(t, parallel.Options{Layout: layout}, p.ranks(t, overNCCL)...)
			test(t, b, m.open(t, b), layout.Ranks())
		})
	}
}

func openBlock(t testing.TB, dir string, model *target.Model, opts draft.BlockOptions) *draft.Block {
	t.Helper()
	d, err := draft.OpenBlock(t.Context(), dir, model, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d
}

// A witness verifies as usual, and keeps what was proposed.
type witness struct {
	speculative.Gumbel
	proposed [][]int
}

func (w *witness) Verify(ctx context.Context, proposal speculative.Proposal, scores *speculative.Scores) (speculative.Verdict, error) {
	w.proposed = append(w.proposed, append([]int{}, proposal.Tokens...))
	return w.Gumbel.Verify(ctx, proposal, scores)
}

// A wrapped draft brings each token to the host, as on a CPU, where it is held to its makers' code. The
// requests end in different rounds, so a batch has unequal budgets.
func TestBlockDraftsChangeNoBitAndQueueTheSameTokens(t *testing.T) {
	drafts := fixture.BlockDrafts(t)
	eachPair(t, func(t *testing.T, p pair) {
		eachBlockTarget(t, p, []parallel.Layout{byTensor, byStage}, func(t *testing.T, b backend.Backend, model *target.Model, _ int) {
			// The random ones have capped logits, windows of both kinds and a smaller vocabulary.
			for i, name := range append(trainedBlocks, "zlab-sliding", "zlab-sliding-ahead", "speculators-dspark") {
				t.Run(name, func(t *testing.T) {
					requests := []speculative.Request{
						{Prompt: drafts[name].Cases[0].Prompt, MaxTokens: 9},
						{Prompt: prompt(model, 5), MaxTokens: 6, Sampling: speculative.Sampling{Temperature: 4, TopP: 0.95, Seed: 3}},
					}
					d, queued, hosted := openBlock(t, drafts[name].Write(t), model, draft.BlockOptions{Backend: b}), new(witness), new(witness)
					got := fixture.Decode(t, model, speculative.Options{Draft: d, DraftTokens: 5, Verifier: queued}, requests...)
					fixture.RequireSameBits(t, fixture.Decode(t, model, speculative.Options{}, requests...), got)
					fixture.Decode(t, model, speculative.Options{Draft: struct{ speculative.Draft }{d}, DraftTokens: 5, Verifier: hosted}, requests...)
					require.Equal(t, hosted.proposed, queued.proposed)
					if require.Positive(t, got[1].Stats.Drafted); i < len(trainedBlocks) {
						require.Positive(t, got[0].Stats.Accepted)
						require.Contains(t, queued.proposed, drafts[name].Cases[0].Rounds[0].Proposed, "the makers' first block")
					}
				})
			}
		})
	})
}

func TestABlockDraftStaysInTheRoundsGraph(t *testing.T) {
	drafts := fixture.BlockDrafts(t)
	eachVendor(t, func(t *testing.T, v vendor) {
		p := v.standInPair(t)
		eachBlockTarget(t, p, []parallel.Layout{byTensor}, func(t *testing.T, b backend.Backend, model *target.Model, cards int) {
			for _, name := range trainedBlocks {
				t.Run(name, func(t *testing.T) {
					const warmUps, rounds = 7, 6
					opts := speculative.Options{Draft: openBlock(t, drafts[name].Write(t), model, draft.BlockOptions{Backend: b}), DraftTokens: 4}
					request := speculative.Request{Prompt: drafts[name].Cases[0].Prompt, Sampling: speculative.Sampling{Temperature: 0.3, TopP: 0.9}}
					round, generations := startRounds(t, model, opts, request)
					for range warmUps {
						round()
					}
					calls := v.calls(p.driver)
					for range rounds {
						round()
					}
					require.False(t, generations[0].Done(), generations[0].Err())
					// With any draft, a pass that has many exchanges begins a second graph, so that the cards can start sooner.
					graphs := min(cards, 2)
					require.Equal(t, [2]int{cards * rounds, cards * rounds * graphs}, [2]int{calls(driver.SyncStream), calls(driver.LaunchGraph)})
					require.Zero(t, calls(driver.SyncEvent)+calls(driver.Alloc)+calls(driver.AllocHost)+calls(driver.Free))
					require.Zero(t, calls(driver.Instantiate)+calls(driver.Launch))
				})
			}
		})
	})
}

func TestBlockDraftsConform(t *testing.T) {
	drafts := fixture.BlockDrafts(t)
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{})
		model := tinyModel{name: fixture.BlockTarget}.open(t, b)
		require.NoError(t, model.LimitCache(0, 1024)) // so that prefixes are reused
		for _, name := range []string{"zlab-sliding-ahead", "speculators-dspark", "zlab-dflash2"} {
			d := openBlock(t, drafts[name].Write(t), model, draft.BlockOptions{Backend: b})
			require.NoError(t, d.LimitCache(0, 1024))
			require.NoError(t, spectest.CheckDraft(t.Context(), d, model), name)
		}
	})
}
