package speculative_test

import (
	"context"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// These tests check what the decoder tells depth control and takes from it. Package internal/depth tests the policy.

// A sleepingPair is a target and a draft that sleep instead of computing. A plain pass takes a second, and the output is all zeros.
type sleepingPair struct {
	// row is what each proposal adds to a pass.
	row float64
	// The draft takes fixed, step for each token of its budget, and catchUp for each token that it has not seen.
	fixed, step, catchUp float64
	// It proposes up to longest tokens. Each is right with that chance, from a position of the output on.
	longest, from int
	acceptance    float64
	priced        bool
}

func sleepSeconds(seconds float64) { time.Sleep(time.Duration(seconds * float64(time.Second))) }

// length returns how many tokens to propose.
func (p sleepingPair) length(query speculative.Query) (length int) {
	if query.Prices == nil {
		return min(query.Budget, p.longest)
	}
	tokens, best := 0.0, 0.0
	for i, price := range query.Prices.Rows[:min(query.Budget, p.longest)] {
		if tokens += math.Pow(p.acceptance, float64(i+1)); tokens-price > best {
			length, best = i+1, tokens-price
		}
	}
	return length
}

// speedup decodes four outputs at a fixed depth, or adaptively with 0, and returns their tokens a second.
func (p sleepingPair) speedup(t *testing.T, depth int) float64 {
	const outputs, tokens = 4, 512
	var elapsed time.Duration
	simclock.Test(t, func(t *testing.T) {
		random, wrong, seen := rand.New(rand.NewPCG(1, 2)), make([]int, tokens+1), 0
		target := &hookedTarget{Target: spectest.Target{Vocabulary: 2, MaxContext: 2 * tokens}, after: func(steps []speculative.Step, _ []speculative.Result) {
			sleepSeconds(1 + p.row*float64(len(steps[0].Tokens)-1))
		}}
		draft := &hookedDraft{info: speculative.DraftInfo{Weighs: p.priced}, Draft: speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
			position := len(query.Tokens)
			sleepSeconds(p.fixed + p.step*float64(query.Budget) + p.catchUp*float64(position-seen-1))
			proposal := speculative.Proposal{Tokens: wrong[position : position+p.length(query)]}
			if seen = position; query.Prices != nil {
				proposal.Passes = 1
			}
			return proposal
		})}
		decoder := newDecoder(t, target, drafting(draft, depth))
		for range outputs {
			for i := range wrong {
				if wrong[i] = 0; random.Float64() >= p.acceptance || i < p.from {
					wrong[i] = 1
				}
			}
			seen = 1
			g := start(t, decoder, speculative.Request{Prompt: []int{0}, MaxTokens: tokens, Sampling: speculative.Sampling{Bias: map[int]float32{0: 100}}})
			for _, err := range g.All(t.Context()) {
				require.NoError(t, err)
			}
			elapsed += g.Stats().DecodeTime
		}
	})
	return outputs * (tokens - 1) / elapsed.Seconds()
}

func TestTheDecoderFindsTheBestDepth(t *testing.T) {
	for name, test := range map[string]struct {
		sleepingPair
		best int
	}{
		"a chain":             {sleepingPair{row: 0.02, step: 0.2, longest: 16, acceptance: 0.7}, 3},
		"a block":             {sleepingPair{row: 0.01, fixed: 0.8, longest: 15, acceptance: 0.9}, 15},
		"a block with prices": {sleepingPair{row: 0.01, fixed: 0.8, longest: 15, acceptance: 0.9, priced: true}, 15},
		"costly rows":         {sleepingPair{row: 0.25, fixed: 0.1, longest: 15, acceptance: 0.7, priced: true}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			adaptive, fixed := test.speedup(t, 0), test.speedup(t, test.best)
			t.Logf("%.2f times as fast as plain decoding, against %.2f at a depth of %d", adaptive, fixed, test.best)
			assert.Less(t, fixed/adaptive, 1.05)
		})
	}
}

func TestTheDecoderLeavesAUselessDraftIdle(t *testing.T) {
	for _, catchUp := range []float64{0.012, 0.03, 0.06} {
		pair := sleepingPair{row: 0.02, step: 0.03, catchUp: catchUp, longest: 16}
		assert.Less(t, 1/pair.speedup(t, 0), 1.02, "with %v for a token of catching up", catchUp)
	}
}

// The trials stay cheap only if their time is put down to catching up.
func TestTheDecoderResumesADraftThatTurnsGood(t *testing.T) {
	pair := sleepingPair{row: 0.05, step: 0.05, catchUp: 0.015, longest: 16, from: 200, acceptance: 0.8}
	assert.Greater(t, pair.speedup(t, 0), pair.speedup(t, 3))
}

// On a mixture a row costs far more than a head's pass, so a trial of a draft that knows when it is unsure is cheap.
func TestATextThatDoesNotSuitAPricedDraftCostsTheNextNothing(t *testing.T) {
	const tokens = 100
	text := randomText(1, 1+tokens)
	simclock.Test(t, func(t *testing.T) {
		suits := false
		head := &hookedDraft{info: speculative.DraftInfo{Weighs: true}, Draft: speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
			sleepSeconds(0.08)
			if at := len(query.Tokens); suits && at%3 == 0 {
				return speculative.Proposal{Tokens: text[at : at+1], Passes: 1}
			}
			return speculative.Proposal{Passes: 1}
		})}
		d := newDecoder(t, reciter(text, rowCosts["a mixture"]), speculative.Options{Draft: head})
		for range 5 {
			suits = false
			assert.Greater(t, speedOf(recite(t, d, text, 1, speculative.Request{})), 0.9)
			suits = true
			assert.GreaterOrEqual(t, recite(t, d, text, 1, speculative.Request{}).Accepted, 30, "of 33")
		}
		suits = false
		for range 3 {
			recite(t, d, text, 1, speculative.Request{}) // uses up the credit
		}
		assert.Greater(t, speedOf(recite(t, d, text, 1, speculative.Request{})), 0.985)
	})
}
