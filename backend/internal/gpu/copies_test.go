package gpu_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/testkit/dryrun"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	recorded "github.com/eaglet/eaglet/internal/testkit/standin"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/target"
)

// paced gives rounds a card's times on a fake clock: further rows cost little.
type paced struct{ speculative.Verifier }

func (p paced) Verify(ctx context.Context, proposal speculative.Proposal, scores *speculative.Scores) (speculative.Verdict, error) {
	time.Sleep(10*time.Millisecond + time.Duration(len(proposal.Tokens))*50*time.Microsecond)
	return p.Verifier.Verify(ctx, proposal, scores)
}

// requireCopiesKeepBits gives the second of two requests a prediction with an edit. It returns their statistics.
func requireCopiesKeepBits(t *testing.T, model *target.Model, opts speculative.Options) (drafting, copying speculative.Stats) {
	t.Helper()
	const edit = 110
	requests := []speculative.Request{
		{Prompt: prompt(model, 5), MaxTokens: 14, Sampling: speculative.Sampling{Temperature: 1, TopP: 0.95, Seed: 3}},
		{Prompt: prompt(model, 3), MaxTokens: 190, Sampling: speculative.Sampling{Temperature: 4, Seed: 1}},
	}
	want := fixture.Decode(t, model, speculative.Options{}, requests...)
	requests[1].Prediction = slices.Concat(want[1].Tokens[:edit], want[1].Tokens[edit+2:])
	got := fixture.Decode(t, model, opts, requests...)
	fixture.RequireSameBits(t, want, got)
	return got[0].Stats, got[1].Stats
}

// A block draft proposes only its block, whatever the budget, so the passes have a few queued tokens beside many known ones.
func TestLongCopiesBesideQueuedTokensChangeNoBit(t *testing.T) {
	blocks := fixture.BlockDrafts(t)
	eachPair(t, func(t *testing.T, p pair) {
		eachBlockTarget(t, p, []parallel.Layout{byTensor, byStage}, func(t *testing.T, b backend.Backend, model *target.Model, _ int) {
			d := openBlock(t, blocks["zlab-sliding-ahead"].Write(t), model, draft.BlockOptions{Backend: b})
			drafting, copying := requireCopiesKeepBits(t, model, speculative.Options{Draft: d, DraftTokens: 63})
			require.Positive(t, drafting.Drafted)
			require.Less(t, copying.Rounds, drafting.Rounds+4)
			require.Positive(t, copying.AcceptedAt[62])
		})
	})
}

func TestLongCopiesOfAdaptiveWidthChangeNoBit(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		for _, m := range []tinyModel{{name: "kimi-int4", head: "kimi-eagle31"}, {name: "mistral"}, kimiLinear} {
			synctest.Test(t, func(t *testing.T) {
				b := v.open(t, backend.GPUOptions{})
				model, opts := m.open(t, b), speculative.Options{Verifier: paced{speculative.Gumbel{}}}
				if m.head != "" {
					opts.Draft = m.openHead(t, b, model)
				}
				_, copying := requireCopiesKeepBits(t, model, opts)
				require.Greater(t, len(copying.AcceptedAt), 30, m)
			})
		}
	})
}

// A reciter makes each request of a batch write its own text. They take turns in order.
type reciter struct {
	texts [][]int
	turn  int
}

func (*reciter) Info() speculative.VerifierInfo { return speculative.Gumbel{}.Info() }

func (r *reciter) Verify(_ context.Context, proposal speculative.Proposal, _ *speculative.Scores) (speculative.Verdict, error) {
	text, right := r.texts[r.turn], 0
	for right < len(proposal.Tokens) && proposal.Tokens[right] == text[right] {
		right++
	}
	r.texts[r.turn], r.turn = text[right+1:], (r.turn+1)%len(r.texts)
	return speculative.Verdict{Path: speculative.Chain(0, right), Next: text[right]}, nil
}

// editedText alternates between stretches of its prediction and new ones. Those are mostly 0, as the recorder's picks are.
func editedText(random *rand.Rand) (text, prediction []int) {
	for len(text) < 30_000 {
		for range random.IntN(300) {
			token := 2 + random.IntN(30_000)
			text, prediction = append(text, token), append(prediction, token)
		}
		for range random.IntN(60) {
			text = append(text, random.IntN(4)/3*(2+random.IntN(30_000)))
		}
	}
	return text, prediction
}

// leaveFree takes the rest of the fullest card's memory.
func (f fullSize) leaveFree(t *testing.T, bytes int64) {
	const rowBytes = 1 << 20
	for {
		rows := min((placement.GroupOf(f.group).Usage()[0].Free-bytes)/rowBytes, 4096)
		if rows <= 0 {
			return
		}
		filler := f.group.Alloc(int(rows), rowBytes/4)
		f.group.Sum(filler, filler.Slice(0, 0), false)
		require.NoError(t, f.group.Sync(t.Context()))
	}
}

// Two ranks have the shapes of TP 8. The usual rounds are those of another decoder, whose budget is fixed.
func TestCopiesOfManyWidthsLeaveTheUsualPassItsGraph(t *testing.T) {
	const rounds, warmUps, usualEvery = 400, 50, 25
	const setAside = 2 << 30 // the fixed part of what an engine keeps for a pass
	for batch, mostUnreplayed := range map[int]int{1: rounds / 5, 4: rounds * 2 / 3} {
		f := openK2(t, 2, 4, quant.Int4, quant.F16) // outside the fake clock, on which an idle rank would spin for ever
		_, headDir := dryrun.BlankK2(t, quant.Int4, 4)
		head, err := draft.OpenEagle(t.Context(), headDir, f.model, draft.EagleOptions{Backend: f.group})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, head.Close()) })
		synctest.Test(t, func(t *testing.T) {
			random, script, requests := rand.New(rand.NewPCG(1, 2)), &reciter{texts: make([][]int, batch)}, make([]speculative.Request, batch)
			for i := range requests {
				requests[i].Prompt = make([]int, 60)
				script.texts[i], requests[i].Prediction = editedText(random)
			}
			copyRound, copying := startRounds(t, f.model, speculative.Options{Draft: head, Verifier: paced{script}}, requests...)
			copyRound()
			f.leaveFree(t, setAside)
			usual := f.steady(t, 400)
			captures := 0
			misses := func(round func()) int {
				const passExchanges = 2 * 61
				f.Mark()
				round()
				kinds := tallyOf(f.Stop(f.cards)[0][0]).kinds
				captures += kinds[recorded.Capture]
				return min(kinds[recorded.Exchange]/passExchanges, 1)
			}
			unreplayed := 0
			for i := 1; i <= rounds; i++ {
				if unreplayed += misses(copyRound); i%usualEvery == 0 {
					missed := misses(func() { f.decoder.Round(t.Context(), usual) }) > 0
					require.False(t, missed && i > warmUps, "the usual pass has no graph after %d rounds", i)
				}
			}
			for _, g := range append(copying, usual) {
				require.False(t, g.Done(), g.Err())
			}
			t.Logf("in a batch of %d, %d rounds made %d captures, and %d passes had no graph", batch, rounds, captures, unreplayed)
			require.Len(t, copying[0].Stats().AcceptedAt, max(63/batch, 16))
			require.LessOrEqual(t, unreplayed, mostUnreplayed)
			require.Less(t, captures, rounds/4)
		})
	}
}
