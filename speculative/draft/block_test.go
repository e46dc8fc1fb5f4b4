package draft

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

// trainedBlocks has a draft of each kind.
var trainedBlocks = []string{"trained-dflash", "trained-dspark", "trained-dflash2"}

// blockTarget keeps prefixes.
func blockTarget(t *testing.T, b backend.Backend) *target.Model {
	m, err := target.Open(t.Context(), fixture.Path(fixture.BlockTarget), target.Options{Backend: b, CacheType: quant.F32})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	require.NoError(t, m.LimitCache(0, 1024))
	return m
}

func openBlock(t *testing.T, dir string, m speculative.Target, opts BlockOptions) *Block {
	t.Helper()
	opts.CacheType = quant.F32
	d, err := OpenBlock(t.Context(), dir, m, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d
}

// A reader keeps all that is read from it.
type reader struct {
	*cpu.Backend
	rows [][]float32
}

func (r *reader) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	err := r.Backend.Read(ctx, src, values)
	r.rows = append(r.rows, slices.Clone(values))
	return err
}

// A blockRecorder keeps the first query's proposals, and the last row of logits of each.
type blockRecorder struct {
	*Block
	// edit, if set, changes that query first.
	edit      func(*speculative.Query)
	proposals []speculative.Proposal
	last      [][]float32
}

func (r *blockRecorder) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	if queries = slices.Clone(queries); r.edit != nil {
		r.edit(&queries[0])
	}
	proposals := r.Block.Propose(ctx, queries)
	r.proposals, r.last = append(r.proposals, proposals[0]), append(r.last, slices.Clone(r.logits))
	return proposals
}

// summary returns the largest logit and the log-sum-exp of each row.
func summary(rows ...[]float32) (values []float64) {
	for _, row := range rows {
		best, total := float64(slices.Max(row)), 0.0
		for _, logit := range row {
			total += math.Exp(float64(logit) - best)
		}
		values = append(values, best, best+math.Log(total))
	}
	return values
}

// requireRounds checks the last row of each block's logits or, for a draft on a reader, all of them.
// It returns how many tokens of the prompts were reused.
func requireRounds(t *testing.T, m speculative.Target, d *Block, cases []fixture.BlockCase) (reused int) {
	t.Helper()
	require.NotEmpty(t, cases)
	for _, c := range cases {
		r := &blockRecorder{Block: d}
		decoder, err := speculative.NewDecoder(m, speculative.Options{Draft: r, DraftTokens: d.config.Guesses()})
		require.NoError(t, err)
		g, err := decoder.Start(t.Context(), speculative.Request{Prompt: c.Prompt})
		require.NoError(t, err)
		decoder.Round(t.Context(), g)
		for i, want := range c.Rounds {
			before := g.Stats().Accepted
			decoder.Round(t.Context(), g)
			require.NoError(t, g.Err())
			require.Equal(t, want.Proposed, r.proposals[i].Tokens, "round %d", i)
			require.Equal(t, want.Accepted, g.Stats().Accepted-before, "round %d", i)
			require.Equal(t, 1, r.proposals[i].Passes)
			rows := r.last[i:]
			if all, ok := d.weights.Backend.(*reader); ok {
				rows = all.rows[len(all.rows)-len(want.Proposed):]
			}
			require.InDeltaSlice(t, want.Logits[len(want.Logits)-2*len(rows):], summary(rows...), eagleTolerance, "round %d", i)
		}
		require.Len(t, g.Tokens(), len(c.Tokens))
		for i, token := range g.Tokens() {
			require.Equal(t, c.Tokens[i], token.ID)
		}
		reused += g.Stats().Reused
		require.NoError(t, g.Close())
	}
	return reused
}

func TestBlocksFollowTheirMakersRounds(t *testing.T) {
	b := &reader{Backend: fixture.CPU(t, cpu.Options{Threads: 1})}
	m := blockTarget(t, b)
	for name, want := range fixture.BlockDrafts(t) {
		t.Run(name, func(t *testing.T) {
			requireRounds(t, m, openBlock(t, want.Write(t), m, BlockOptions{Backend: &reader{Backend: b.Backend}}), want.Cases)
			if strings.HasPrefix(name, "trained-") { // whose blocks must be accepted whole, in part and not at all
				outcomes := map[int]bool{}
				for _, c := range want.Cases {
					for _, round := range c.Rounds {
						outcomes[round.Accepted] = true
					}
				}
				require.True(t, outcomes[0] && outcomes[1] && outcomes[2] && outcomes[len(want.Cases[0].Rounds[0].Proposed)])
			}
		})
	}
}

// requireTargetsBits decodes a batch, greedy and seeded, at fixed depths and under prices.
func requireTargetsBits(t *testing.T, m speculative.Target, d *Block, prompt []int, depths ...int) {
	t.Helper()
	requests := []speculative.Request{
		{Prompt: prompt, MaxTokens: 16},
		{Prompt: prompt[1:], MaxTokens: 12, Sampling: speculative.Sampling{Temperature: 0.7, TopP: 0.9, Seed: 3}},
	}
	want := fixture.Decode(t, m, speculative.Options{}, requests...)
	for _, depth := range depths {
		got := fixture.Decode(t, m, speculative.Options{Draft: d, DraftTokens: depth}, requests...)
		fixture.RequireSameBits(t, want, got)
		require.Positive(t, got[1].Stats.Drafted)
	}
	trees := &blockRecorder{Block: d, edit: priced(0.05)}
	fixture.RequireSameBits(t, want, fixture.Decode(t, m, speculative.Options{Draft: trees, DraftTokens: 9}, requests...))
}

func TestBlocksKeepTheTargetsBits(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for _, name := range trainedBlocks {
		requireTargetsBits(t, m, openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b}), drafts[name].Cases[0].Prompt, 1, 16)
	}
}

func TestBlocksUnderSharding(t *testing.T) {
	drafts := fixture.BlockDrafts(t)
	for _, layout := range []parallel.Layout{{Tensor: 2}, {Pipeline: 2}} {
		b := fixture.ServedGroup(t, parallel.Options{Layout: layout})
		m := blockTarget(t, b)
		for _, name := range append([]string{"zlab-sliding", "zlab-sliding-ahead", "speculators-dspark"}, trainedBlocks...) {
			t.Run(layout.String()+"/"+name, func(t *testing.T) {
				d, c := openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b}), drafts[name].Cases[0]
				if requireRounds(t, m, d, []fixture.BlockCase{c}); layout.Tensor == 2 && slices.Contains(trainedBlocks, name) {
					requireTargetsBits(t, m, d, c.Prompt, 3)
				}
			})
		}
	}
}

func TestBlocksPackAtLoadUnderSharding(t *testing.T) {
	b, drafts := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for _, name := range []string{"trained-dspark", "trained-dflash2"} {
		dir, request := drafts[name].Write(t), speculative.Request{Prompt: drafts[name].Cases[0].Prompt, MaxTokens: 20}
		for _, format := range []quant.Format{quant.Int8, quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4} {
			d := openBlock(t, dir, m, BlockOptions{Backend: b, Quantize: format})
			require.Positive(t, fixture.Decode(t, m, speculative.Options{Draft: d, DraftTokens: 3}, request)[0].Stats.Accepted, "%s in %s", name, format)
		}
	}
}

func TestBlocksConform(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for name, format := range map[string]quant.Format{"zlab-sliding-ahead": quant.None, "speculators-dspark": quant.Int8, "zlab-dflash2": quant.Int4} {
		d := openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b, Quantize: format})
		require.NoError(t, d.LimitCache(0, 1024))
		require.NoError(t, spectest.CheckDraft(t.Context(), d, m), name)
	}
}

func TestBlocksReusePrefixes(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for _, name := range []string{"zlab-sliding", "deepspec-dspark", "zlab-dflash2"} {
		d, long := openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b}), drafts[name].Cases[1]
		require.NoError(t, d.LimitCache(0, 1024))
		// A row depends on no later token, so the text may part right after a page.
		other := speculative.Request{Prompt: append(slices.Clone(long.Prompt[:2*backend.PageSize]), 1, 2, 3), MaxTokens: 3}
		require.Zero(t, fixture.Decode(t, m, speculative.Options{Draft: d, DraftTokens: 2}, other)[0].Stats.Reused)
		require.Equal(t, 2*backend.PageSize, requireRounds(t, m, d, []fixture.BlockCase{long}))
	}
}

func TestABlockThatDoesNotFitTheCacheIsLeftOut(t *testing.T) {
	b := fixture.CPU(t, cpu.Options{Threads: 1})
	m := blockTarget(t, b)
	r := &blockRecorder{Block: openBlock(t, fixture.BlockDrafts(t)["zlab-dflash"].Write(t), m, BlockOptions{Backend: b})}
	require.NoError(t, r.LimitCache(backend.PageSize, 0))
	request := speculative.Request{Prompt: randomPrompt(backend.PageSize - 7), MaxTokens: 7}
	fixture.RequireSameBits(t, fixture.Decode(t, m, speculative.Options{}, request), fixture.Decode(t, m, speculative.Options{Draft: r, DraftTokens: 1}, request))
	require.Len(t, r.proposals[0].Tokens, 1)
	require.Empty(t, r.proposals[len(r.proposals)-1].Tokens)
}

func TestNaNInABlockDraftFailsTheRequest(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for tensor, name := range map[string]string{
		"fc.weight": "zlab-dflash2", "candidate_selector.hidden_projection.weight": "zlab-dflash2",
		"markov_head.markov_w2.weight": "deepspec-dspark", "confidence_head.proj.bias": "deepspec-dspark",
	} {
		dir := drafts[name].Write(t)
		fixture.EditTensors(t, dir, func(ts fixture.Tensors) { ts.SpoilBF16(tensor, 0) })
		d := openBlock(t, dir, m, BlockOptions{Backend: b})
		decoder, err := speculative.NewDecoder(m, speculative.Options{Draft: &blockRecorder{Block: d, edit: priced(0)}, DraftTokens: 2})
		require.NoError(t, err)
		g, err := decoder.Start(t.Context(), speculative.Request{Prompt: []int{5, 6}, MaxTokens: 5})
		require.NoError(t, err)
		for !g.Done() {
			decoder.Round(t.Context(), g)
		}
		require.ErrorIs(t, g.Err(), speculative.ErrNotFinite, tensor)
		found, err := d.FindNotFinite(t.Context())
		require.NoError(t, err)
		require.Equal(t, tensor, found)
	}
}
