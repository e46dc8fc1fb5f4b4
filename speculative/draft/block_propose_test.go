package draft

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
)

// priced gives a query one price for each row.
func priced(row float64) func(*speculative.Query) {
	return func(q *speculative.Query) {
		q.Prices = &speculative.Prices{Pass: 1}
		for i := range q.Budget {
			q.Prices.Rows = append(q.Prices.Rows, row*float64(i+1))
		}
	}
}

func pricedChain(row float64) func(*speculative.Query) {
	return func(q *speculative.Query) {
		priced(row)(q)
		q.Trees = false
	}
}

// firstBlock returns the first proposal after a prompt, from a draft that has learned nothing.
func firstBlock(t *testing.T, m speculative.Target, d *Block, prompt []int, budget int, edit func(*speculative.Query)) speculative.Proposal {
	t.Helper()
	d.calibration = calibration{}
	r := &blockRecorder{Block: d, edit: edit}
	decoder, err := speculative.NewDecoder(m, speculative.Options{Draft: r, DraftTokens: budget})
	require.NoError(t, err)
	g, err := decoder.Start(t.Context(), speculative.Request{Prompt: prompt})
	require.NoError(t, err)
	decoder.Round(t.Context(), g)
	decoder.Round(t.Context(), g)
	require.NoError(t, g.Err())
	require.NoError(t, g.Close())
	require.Equal(t, 1, r.proposals[0].Passes)
	return r.proposals[0]
}

func TestABudgetTakesTheStartOfAWholeBlock(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for _, name := range []string{"zlab-dflash", "deepspec-dspark", "zlab-dflash2"} {
		d, c := openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b}), drafts[name].Cases[0]
		for budget := 1; budget <= 6; budget++ {
			want := c.Rounds[0]
			count := min(budget, len(want.Proposed))
			require.Equal(t, want.Proposed[:count], firstBlock(t, m, d, c.Prompt, budget, nil).Tokens)
			require.InDeltaSlice(t, want.Logits[2*count-2:][:2], summary(d.logits), eagleTolerance)
		}
	}
}

func TestConfidencesAreTheMakers(t *testing.T) {
	b, drafts := &reader{Backend: fixture.CPU(t, cpu.Options{Threads: 1})}, fixture.BlockDrafts(t)
	m := blockTarget(t, b.Backend)
	for _, name := range []string{"deepspec-dspark", "specforge-dspark", "speculators-dspark"} {
		d, c := openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b}), drafts[name].Cases[0]
		b.rows = nil
		free := func(q *speculative.Query) {
			q.Prices, q.Trees = &speculative.Prices{Rows: make([]float64, q.Budget)}, false
		}
		require.Equal(t, c.Rounds[0].Proposed, firstBlock(t, m, d, c.Prompt, 8, free).Tokens, name)
		var got []float64
		for _, row := range b.rows {
			if len(row) == 1 {
				got = append(got, 1/(1+math.Exp(-float64(row[0]))))
			}
		}
		require.Len(t, got, 5)
		require.InDeltaSlice(t, c.Rounds[0].Confidences, got, eagleTolerance, name)
	}
}

func TestConfidenceDecidesWhatIsWorthItsPrice(t *testing.T) {
	b, draft := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)["specforge-dspark"]
	m := blockTarget(t, b)
	// At a price of 0.3, a token pays while the confidence to the power of its place is above that.
	for confidence, want := range map[float64]int{0.125: 0, 0.425: 1, 0.725: 3, 0.975: 5} {
		dir := draft.Write(t)
		fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
			clear(ts["confidence_head.proj.weight"].Data)
			ts.SetF32("confidence_head.proj.bias", []int{1}, float32(math.Log(confidence/(1-confidence))))
		})
		got := firstBlock(t, m, openBlock(t, dir, m, BlockOptions{Backend: b}), draft.Cases[0].Prompt, 8, pricedChain(0.3))
		require.Len(t, got.Tokens, want, confidence)
	}
}

func TestPricesCutABlock(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for _, name := range trainedBlocks {
		d, c := openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b}), drafts[name].Cases[0]
		var lengths []int
		for _, price := range []float64{1, 0.7, 0.5, 0.3, 0.1, 1e-6} {
			got := firstBlock(t, m, d, c.Prompt, 16, pricedChain(price)).Tokens
			require.True(t, slices.Equal(c.Rounds[0].Proposed[:len(got)], got), "%s proposes %v", name, got)
			lengths = append(lengths, len(got))
		}
		require.IsNonDecreasing(t, lengths)
		require.Zero(t, lengths[0])
		require.Len(t, c.Rounds[0].Proposed, lengths[len(lengths)-1])
		require.Greater(t, len(slices.Compact(lengths)), 2, name)
	}
}

// A forcer is a mask that allows only its tokens at the start of the output.
type forcer struct {
	tokens []int
	at     int
}

func (f *forcer) Apply(bias []float32) error {
	for token := range bias {
		if f.at < len(f.tokens) && token != f.tokens[f.at] {
			bias[token] = float32(math.Inf(-1))
		}
	}
	return nil
}

func (f *forcer) Accept(int) bool  { f.at++; return true }
func (f *forcer) Rewind(count int) { f.at -= count }

func TestEachBranchOfABlockGoesOnAsAChainWould(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for _, name := range []string{"zlab-dflash", "speculators-dspark", "speculators-dflash2"} {
		d, c := openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b}), drafts[name].Cases[0]
		var grown *memory
		tree := firstBlock(t, m, d, c.Prompt, 16, func(q *speculative.Query) {
			grown = &q.Sequence.(*headSequence).memory
			priced(1e-6)(q)
			q.Prices.Pass = 0
		})
		require.Len(t, tree.Tokens, 16)
		branches := 0
		for i, best := range grown.candidates {
			if i > 0 && slices.Equal(best.after, grown.candidates[i-1].after) {
				continue
			}
			if !slices.Equal(best.after, c.Rounds[0].Proposed[:len(best.after)]) {
				branches++
			}
			r := &blockRecorder{Block: d}
			fixture.Decode(t, m, speculative.Options{Draft: r, DraftTokens: 5},
				speculative.Request{Prompt: c.Prompt, MaxTokens: 7, Mask: &forcer{tokens: slices.Concat(c.Tokens[:1], best.after)}})
			require.Equal(t, append(slices.Clone(best.after), best.token), r.proposals[0].Tokens[:len(best.after)+1], name)
		}
		require.Greater(t, branches, 2, name)
	}
}

func TestBlocksShareTheTargetsNoise(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	for _, name := range []string{"zlab-dflash", "deepspec-dspark", "speculators-dflash2"} {
		dir := drafts[name].Write(t)
		fixture.EditJSON(t, dir, "config.json", map[string]any{"selector_top_k": 320})
		// So hot a choice is made by the noise alone.
		request := speculative.Request{Prompt: []int{5, 6}, MaxTokens: 20, Sampling: speculative.Sampling{Temperature: 1e6, Seed: 1}}
		stats := fixture.Decode(t, m, speculative.Options{Draft: openBlock(t, dir, m, BlockOptions{Backend: b}), DraftTokens: 4}, request)[0].Stats
		require.Equal(t, 15, stats.Accepted, name)
		require.Equal(t, 15, stats.Drafted, name)
	}
}

func TestBlocksGiveTheProbabilitiesThatTheyDrewFrom(t *testing.T) {
	b, drafts := &reader{Backend: fixture.CPU(t, cpu.Options{Threads: 1})}, fixture.BlockDrafts(t)
	m := blockTarget(t, b.Backend)
	for name, support := range map[string]int{"zlab-dflash": 320, "speculators-dspark": 96, "zlab-dflash2": 6} {
		c, r := drafts[name].Cases[0], &blockRecorder{Block: openBlock(t, drafts[name].Write(t), m, BlockOptions{Backend: b})}
		// Nothing may cut such a proposal by what it drew, at a fixed depth or an adaptive one.
		var budgets []int
		r.edit = func(q *speculative.Query) {
			require.Nil(t, q.Prices)
			budgets = append(budgets, min(q.Budget, r.config.Guesses()))
		}
		b.rows = nil
		for _, depth := range []int{5, 0} {
			fixture.Decode(t, m, speculative.Options{Draft: r, DraftTokens: depth, Verifier: speculative.Rejection{}},
				speculative.Request{Prompt: c.Prompt, MaxTokens: 8, Sampling: speculative.Sampling{Temperature: 2, Seed: 5}})
		}
		for i, p := range r.proposals {
			require.Len(t, p.Probabilities, budgets[i])
			for _, chances := range p.Probabilities {
				logits := b.rows[0]
				b.rows = b.rows[1:]
				for column := range logits {
					logits[column] /= 2
				}
				for column, total := 0, summary(logits)[1]; column < len(logits); column++ {
					token := column
					if ids := r.tokenMap.IDs; ids != nil {
						token = ids[column]
					}
					require.InDelta(t, math.Exp(float64(logits[column])-total), chances[token], 1e-6)
				}
				require.Len(t, slices.DeleteFunc(slices.Clone(chances), func(chance float64) bool { return chance == 0 }), support, name)
			}
		}
	}
}

func TestBlocksObeyMasks(t *testing.T) {
	b, drafts := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	m := blockTarget(t, b)
	request := func() speculative.Request {
		return speculative.Request{Prompt: []int{5, 6}, MaxTokens: 30, Mask: &fixture.Form{Vocabulary: 320}}
	}
	want := fixture.Decode(t, m, speculative.Options{}, request())
	for _, name := range trainedBlocks {
		dir := drafts[name].Write(t)
		fixture.EditJSON(t, dir, "config.json", map[string]any{"dflash_config.selector_top_k": 320})
		for _, prices := range []func(*speculative.Query){func(*speculative.Query) {}, pricedChain(0.01)} {
			var before [][]int
			r := &blockRecorder{Block: openBlock(t, dir, m, BlockOptions{Backend: b}), edit: func(q *speculative.Query) {
				prices(q)
				before = append(before, slices.Clone(q.Tokens[2:]))
			}}
			fixture.RequireSameBits(t, want, fixture.Decode(t, m, speculative.Options{Draft: r, DraftTokens: 8}, request()))
			require.NotEmpty(t, r.proposals)
			for i, p := range r.proposals {
				form := &fixture.Form{Vocabulary: 320}
				for _, token := range append(before[i], p.Tokens...) {
					require.True(t, form.Accept(token), "%s proposes %v after %v", name, p.Tokens, before[i])
				}
			}
		}
	}
}
