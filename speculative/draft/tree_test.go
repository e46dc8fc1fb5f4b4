package draft_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

const scriptedVocabulary = 1000

// A scriptedModel is a model whose probabilities depend on the position alone.
type scriptedModel struct {
	at     func(position int) map[int]float64
	length int
	spend  func(tokens int)
}

func (s *scriptedModel) Append(_ context.Context, tokens []int, outputs int) (logits []float32, _ error) {
	if s.length += len(tokens); s.spend != nil {
		s.spend(len(tokens))
	}
	for position := s.length - outputs + 1; position <= s.length; position++ {
		row := slices.Repeat([]float32{-100}, scriptedVocabulary)
		for token, p := range s.at(position) {
			row[token] = float32(math.Log(p))
		}
		logits = append(logits, row...)
	}
	return logits, nil
}

func (s *scriptedModel) Truncate(_ context.Context, length int) error { s.length = length; return nil }
func (s *scriptedModel) Close() error                                 { return nil }

func (s scriptedModel) target() speculative.Target {
	return speculative.SessionTarget{Vocabulary: scriptedVocabulary, MaxContext: 1000, NewSession: func(context.Context) (speculative.Session, error) { return new(s), nil }}
}

// priced gives a draft fixed prices, and keeps its proposals.
type priced struct {
	speculative.Draft
	prices    speculative.Prices
	trees     bool
	proposals []speculative.Proposal
}

func (p *priced) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	queries[0].Prices, queries[0].Trees = &p.prices, p.trees
	p.proposals = append(p.proposals, p.Draft.Propose(ctx, queries)...)
	return []speculative.Proposal{{}} // so that the text grows by one token
}

func evenPrices(row, step float64) speculative.Prices {
	prices := speculative.Prices{Pass: step}
	for i := range 8 {
		prices.Rows = append(prices.Rows, row*float64(i+1))
	}
	return prices
}

// proposalsAlong decodes text after its first tokens, and returns what the small model proposed on the way.
func proposalsAlong(t *testing.T, text []int, prompt int, small scriptedModel, p *priced) []speculative.Proposal {
	p.Draft = modelDraft(t, small.target(), 0)
	truth := scriptedModel{at: func(position int) map[int]float64 { return map[int]float64{text[position%len(text)]: 1} }}
	fixture.Decode(t, truth.target(), speculative.Options{Draft: p, DraftTokens: 8}, speculative.Request{Prompt: text[:prompt-1], MaxTokens: len(text) - prompt + 10})
	return p.proposals
}

func TestATreeHoldsWhatPays(t *testing.T) {
	small := scriptedModel{at: func(position int) map[int]float64 {
		return map[int]map[int]float64{
			2: {12: 1}, 3: {13: 0.55, 23: 0.42, 33: 0.03}, 4: {14: 1}, 5: {15: 0.3, 25: 0.28, 35: 0.22, 45: 0.2},
		}[min(position, 5)]
	}}
	for name, c := range map[string]struct {
		priced
		want speculative.Proposal
	}{
		"cheap rows":    {priced{prices: evenPrices(0.25, 0.05), trees: true}, speculative.Proposal{Tokens: []int{12, 13, 14, 23}, Parents: []int{-1, 0, 1, 0}, Passes: 4}},
		"a chain":       {priced{prices: evenPrices(0.25, 0.05)}, speculative.Proposal{Tokens: []int{12, 13, 14}, Parents: []int{-1, 0, 1}, Passes: 4}},
		"costly rows":   {priced{prices: evenPrices(0.65, 0.05), trees: true}, speculative.Proposal{Tokens: []int{12}, Parents: []int{-1}, Passes: 2}},
		"costly steps":  {priced{prices: evenPrices(0.25, 0.9), trees: true}, speculative.Proposal{Tokens: []int{12}, Parents: []int{-1}, Passes: 1}},
		"costlier rows": {priced{prices: evenPrices(1, 0.05), trees: true}, speculative.Proposal{Passes: 1}},
	} {
		require.Equal(t, c.want, proposalsAlong(t, []int{0, 1}, 2, small, &c.priced)[0], name)
	}
}

func TestATreeCopiesFromTheText(t *testing.T) {
	unsure := scriptedModel{at: func(int) map[int]float64 { return map[int]float64{900: 0.45, 107: 0.4, 901: 0.15} }}
	text := speculative.Chain(100, 30)
	short := proposalsAlong(t, slices.Concat(text, text[:7]), 37, unsure, &priced{prices: evenPrices(0.5, 0.1), trees: true})[0]
	require.Equal(t, []int{107}, short.Tokens, "the draft's second guess, which the text favours")
	long := proposalsAlong(t, slices.Concat(text, text[:15]), 45, unsure, &priced{prices: evenPrices(0.5, 0.1), trees: true})[0]
	require.Equal(t, speculative.Proposal{Tokens: text[15:21], Parents: speculative.Chain(-1, 6)}, long, "0.9⁶ is the last that pays, and the draft did not run")
}

func TestATreeStopsBeforeAnEndToken(t *testing.T) {
	counting := scriptedModel{at: func(position int) map[int]float64 { return map[int]float64{position: 1} }}
	p := &priced{Draft: modelDraft(t, counting.target(), 0), prices: evenPrices(0.1, 0.05), trees: true}
	fixture.Decode(t, counting.target(), speculative.Options{Draft: p, DraftTokens: 8}, speculative.Request{Prompt: []int{0}, EndTokens: []int{4}})
	require.Equal(t, speculative.Proposal{Tokens: []int{2, 3}, Parents: []int{-1, 0}, Passes: 3}, p.proposals[0])
}

func TestATreeCalibratesItsDraft(t *testing.T) {
	overconfident := scriptedModel{at: func(position int) map[int]float64 { return map[int]float64{500 + position: 0.9, position: 0.1} }}
	proposals := proposalsAlong(t, speculative.Chain(0, 80), 2, overconfident, &priced{prices: evenPrices(0.5, 0.1), trees: true})
	require.Equal(t, 502, proposals[0].Tokens[0])
	require.Equal(t, []int{62, 63}, proposals[60].Tokens[:2])
}

func TestGuessesShareTheTargetsNoise(t *testing.T) {
	target := &spectest.Target{}
	p := &priced{Draft: modelDraft(t, &spectest.Target{}, 0), prices: evenPrices(0, 10)}
	sampling := speculative.Sampling{Temperature: 1.5, TopK: 40, Seed: 3}
	g := fixture.Decode(t, target, speculative.Options{Draft: p, DraftTokens: 1}, speculative.Request{Prompt: []int{1}, Sampling: sampling, MaxTokens: 40})[0]
	right := 0
	for i, proposal := range p.proposals {
		if proposal.Tokens[0] == g.Tokens[i+1] {
			right++
		}
	}
	require.Equal(t, len(p.proposals), right)
}

// The clock is simulated. A row costs a quarter of a pass, and the draft knows when it is guessing.
func TestPricedTreesBeatAnyFixedDepth(t *testing.T) {
	easy := func(position int) bool { return (position*position/7)%5 < 4 }
	truth := scriptedModel{
		at:    func(position int) map[int]float64 { return map[int]float64{position: 1} },
		spend: func(tokens int) { time.Sleep(time.Duration(75+25*tokens) * time.Millisecond) },
	}
	small := scriptedModel{
		at: func(position int) map[int]float64 {
			if easy(position) {
				return map[int]float64{position: 1}
			}
			return map[int]float64{997: 0.34, 998: 0.33, 999: 0.33}
		},
		spend: func(int) { time.Sleep(5 * time.Millisecond) },
	}
	timeAt := func(depth int, opts draft.ModelOptions) (taken time.Duration) {
		simclock.Test(t, func(t *testing.T) {
			d, err := draft.NewModel(small.target(), opts)
			require.NoError(t, err)
			taken = fixture.Decode(t, truth.target(), speculative.Options{Draft: d, DraftTokens: depth}, speculative.Request{Prompt: []int{0}, MaxTokens: 600})[0].Stats.DecodeTime
		})
		return taken
	}
	adaptive := timeAt(0, draft.ModelOptions{})
	for depth := range 8 {
		require.Less(t, adaptive, timeAt(depth, draft.ModelOptions{OnDevice: true})*9/10, "depth %d", depth)
	}
}

// The clock is simulated, with noise. A row costs most of a step, so only sure guesses pay, and
// the proposals of one round differ in length.
func TestPricedTreesInABatchCostLittle(t *testing.T) {
	small := func(position int) map[int]float64 {
		random := rand.New(rand.NewPCG(uint64(position), 0))
		share, guess := 0.98-0.5*random.Float64()*random.Float64(), position
		if random.Float64() > share {
			guess = 998
		}
		return map[int]float64{guess: share, 999: 1 - share}
	}
	const sequences, tokens, sequenceCost, rowCost, stepCost = 8, 200, 7, 21, 2
	ratios, mean := make([]float64, 12), 0.0
	for seed := range uint64(len(ratios)) {
		simclock.Test(t, func(t *testing.T) {
			noise, cost, slowness, calls := rand.New(rand.NewPCG(seed, 1)), 0.0, 1.0, 0
			spend := func(milliseconds int) {
				cost += float64(milliseconds)
				time.Sleep(time.Duration(slowness * float64(milliseconds) * float64(time.Millisecond)))
			}
			truth := scriptedModel{
				at: func(position int) map[int]float64 { return map[int]float64{position: 1} },
				spend: func(rows int) {
					if calls++; calls%sequences == 1 {
						slowness = 0.85 + 0.3*noise.Float64()
					}
					spend(sequenceCost + rowCost*rows)
				},
			}
			d, err := draft.NewModel(scriptedModel{at: small, spend: func(rows int) { spend(stepCost * rows) }}.target(), draft.ModelOptions{})
			require.NoError(t, err)
			var requests []speculative.Request
			prompts := 0
			for i := range sequences {
				requests = append(requests, speculative.Request{Prompt: speculative.Chain(0, 1+17*i), MaxTokens: tokens})
				prompts += sequenceCost + (rowCost+stepCost)*(1+17*i)
			}
			fixture.Decode(t, truth.target(), speculative.Options{Draft: d, PrefillChunk: 1000}, requests...)
			ratios[seed] = (cost - float64(prompts)) / (sequences * (tokens - 1) * (sequenceCost + rowCost))
		})
		mean += ratios[seed] / float64(len(ratios))
	}
	t.Logf("of the plain time: %.3f on average, and %.3f at worst", mean, slices.Max(ratios))
	require.Less(t, slices.Max(ratios), 1.03)
}

// The clock is simulated. The first passes with proposals are interrupted.
func TestInterruptedPassesDoNotSlowADraftForGood(t *testing.T) {
	exact := func(position int) map[int]float64 { return map[int]float64{position: 1} }
	lastOfFour := func(interruptions int, opts draft.ModelOptions) (taken time.Duration) {
		simclock.Test(t, func(t *testing.T) {
			truth := scriptedModel{at: exact, spend: func(tokens int) {
				if time.Sleep(time.Duration(90+10*tokens) * time.Millisecond); tokens > 1 && interruptions > 0 {
					interruptions--
					time.Sleep(time.Second)
				}
			}}
			d, err := draft.NewModel(scriptedModel{at: exact, spend: func(int) { time.Sleep(5 * time.Millisecond) }}.target(), opts)
			require.NoError(t, err)
			decoder, err := speculative.NewDecoder(truth.target(), speculative.Options{Draft: d})
			require.NoError(t, err)
			for range 4 {
				g, err := decoder.Start(t.Context(), speculative.Request{Prompt: []int{0}, MaxTokens: 300})
				require.NoError(t, err)
				for _, err := range g.All(t.Context()) {
					require.NoError(t, err)
				}
				taken = g.Stats().DecodeTime
			}
		})
		return taken
	}
	for _, opts := range []draft.ModelOptions{{}, {OnDevice: true}} {
		undisturbed := lastOfFour(0, opts)
		for interruptions := 1; interruptions <= 2; interruptions++ {
			require.Less(t, lastOfFour(interruptions, opts), undisturbed*11/10, "%d, with %+v", interruptions, opts)
		}
	}
}
