package depth_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// overhead returns how much slower adaptive decoding is than the best of the given
// depths: in the first stage, from a new policy, and in the later ones.
func (w workload) overhead(t *testing.T, depths ...int) (fresh, warm float64) {
	var firsts, rests []float64
	for _, depth := range depths {
		costs := w.costs(depth)
		firsts, rests = append(firsts, costs[0]), append(rests, sum(costs[1:]))
	}
	costs := w.costs(adaptive)
	fresh, warm = costs[0]/slices.Min(firsts)-1, sum(costs[1:])/slices.Min(rests)-1
	t.Logf("against the best of depths %v: %+.1f%% fresh, %+.1f%% warm", depths, 100*fresh, 100*warm)
	return fresh, warm
}

// inTurn gives each stage a batch of one text, which it repeats for each of the stage's texts, or once.
func inTurn(newText func(*rand.Rand) text, stages ...stage) workload {
	return workload{stages: func(random *rand.Rand) []stage {
		filled := slices.Clone(stages)
		for i, s := range stages {
			filled[i].texts = slices.Repeat([]text{newText(random)}, max(len(s.texts), 1))
		}
		return filled
	}}
}

func alone(m machine) stage                { return stage{machine: m} }
func batch(m machine, sequences int) stage { return stage{machine: m, texts: make([]text, sequences)} }
func times(count int, s ...stage) []stage  { return slices.Repeat(s, count) }

// accepting makes bursty texts, each with its own mean acceptance.
func accepting(length int, low, high float64) func(*rand.Rand) text {
	return func(random *rand.Rand) text { return bursty(random, length, low+(high-low)*random.Float64()) }
}

// generations is four of 128 tokens.
func generations(s stage, acceptance float64) workload {
	return inTurn(accepting(128, acceptance, acceptance), times(4, s)...)
}

func TestDepthNearsTheBestFixedOne(t *testing.T) {
	for name, acceptance := range map[string][2]float64{"0.6": {0.6, 0.6}, "0.75": {0.75, 0.75}, "0.9": {0.9, 0.9}, "mixed": {0.6, 0.9}} {
		t.Run(name, func(t *testing.T) {
			fresh, warm := inTurn(accepting(128, acceptance[0], acceptance[1]), times(4, alone(denseCPU))...).overhead(t, 2, 3, 4, 5, 6, 7)
			assert.Less(t, fresh, 0.04)
			assert.Less(t, warm, 0.02)
		})
	}
}

// blockDrafter makes all its proposals in one pass.
var blockDrafter = machine{pass: linearRows(0.01).pass, fixed: 0.8}

func TestDepthSuitsABlockDrafter(t *testing.T) {
	w := inTurn(func(random *rand.Rand) text {
		right := make([]bool, 512)
		for i := range right {
			right[i] = random.Float64() < 0.9
		}
		return text{Offered: slices.Repeat([]int{15}, len(right)), Accepted: textOf(right).Accepted}
	}, times(4, alone(blockDrafter))...)
	for name, confidence := range map[string]float64{"without prices": 0, "with prices": 0.9} {
		t.Run(name, func(t *testing.T) {
			w.confidence = confidence
			fresh, warm := w.overhead(t, 12, 13, 14, 15)
			assert.Less(t, fresh, 0.05)
			assert.Less(t, warm, 0.02)
		})
	}
}

func TestUselessDraftCostsLittle(t *testing.T) {
	for name, test := range map[string]struct {
		machine
		confidence float64
	}{
		"cheap":                 {machine: denseCPU},
		"costly":                {machine: machine{pass: denseCPU.pass, step: 0.25, catchUp: denseCPU.catchUp}},
		"costly to catch up on": {machine: machine{pass: denseCPU.pass, step: 0.25, catchUp: 0.06}},
		"a block":               {machine: blockDrafter},
		"a block with prices":   {blockDrafter, 0.9},
	} {
		t.Run(name, func(t *testing.T) {
			w := inTurn(accepting(256, 0, 0), times(2, alone(test.machine))...)
			w.confidence = test.confidence
			fresh, warm := w.overhead(t, noDraft)
			assert.Less(t, fresh, 0.02)
			assert.Less(t, warm, 0.02)
		})
	}
}

func TestShortOutputsDoNotEachPayForATrial(t *testing.T) {
	for _, length := range []int{8, 16, 32} {
		_, warm := inTurn(accepting(length, 0, 0), times(12, alone(denseCPU))...).overhead(t, noDraft)
		assert.Less(t, warm, 0.03, "%d tokens", length)
	}
}

func TestDraftingResumesWithAcceptance(t *testing.T) {
	for name, m := range map[string]machine{
		"realistic":          denseCPU,
		"slower to catch up": {pass: denseCPU.pass, step: 0.07, catchUp: 0.018},
	} {
		t.Run(name, func(t *testing.T) {
			w := inTurn(func(random *rand.Rand) text {
				bad, good := bursty(random, 200, 0), bursty(random, 400, 0.8)
				return text{Offered: slices.Concat(bad.Offered, good.Offered), Accepted: slices.Concat(bad.Accepted, good.Accepted)}
			}, alone(m))
			// The ideal is plain decoding for the first part and a depth of 3 for the second.
			ideal, plain := 200+inTurn(accepting(400, 0.8, 0.8), alone(m)).leastCost(3), 599.0
			share := (plain - w.costs(adaptive)[0]) / (plain - ideal)
			t.Logf("%.0f%% of the ideal saving", 100*share)
			assert.Greater(t, share, 0.8)
		})
	}
}

func TestDepthSuitsALookupDraft(t *testing.T) {
	w := inTurn(func(random *rand.Rand) text { return lookups(random, 256) }, times(3, alone(machine{pass: denseCPU.pass}))...)
	fresh, warm := w.overhead(t, noDraft, 3, 4, 6, 9, 10)
	assert.Less(t, fresh, 0.04)
	assert.Less(t, warm, 0.02)
}

func TestDepthBacksOffWhenRowsAreCostly(t *testing.T) {
	for name, s := range map[string]stage{"every row a pass": alone(linearRows(1)), "a batch of 8": batch(denseCPU, 8)} {
		t.Run(name, func(t *testing.T) {
			fresh, warm := generations(s, 0.7).overhead(t, noDraft, 1)
			assert.Less(t, fresh, 0.04)
			assert.Less(t, warm, 0.02)
		})
	}
}

// The draft is good, so its trials nearly pay for their rows.
func TestASaturatedBatchStopsItsTrials(t *testing.T) {
	for _, catchUp := range []float64{0.008, 0.018} {
		_, warm := generations(batch(machine{pass: linearRows(1).pass, step: 0.11, catchUp: catchUp}, 8), 0.95).overhead(t, noDraft)
		assert.Less(t, warm, 0.01, "with %v for a token of catching up", catchUp)
	}
}

// Each size is new to the policy, and is met when the draft has much to catch up on.
func TestADrainingBatchCostsLittle(t *testing.T) {
	s := batch(machine{pass: linearRows(0.3).pass, step: 0.05, catchUp: 0.04}, 8)
	s.stagger = 6
	fresh, warm := generations(s, 0.6).overhead(t, noDraft)
	assert.Less(t, fresh, 0.03)
	assert.Less(t, warm, 0.03)
}

// One or two proposals gain about 7% here, and four lose.
func TestDepthFindsAThinMargin(t *testing.T) {
	w := generations(alone(linearRows(0.5)), 0.7)
	fresh, _ := w.overhead(t, noDraft)
	assert.Negative(t, fresh, "a new policy should beat plain decoding")
	_, warm := w.overhead(t, 1, 2)
	assert.Less(t, warm, 0.04)
}

func TestDepthRecoversFromAColdDraft(t *testing.T) {
	cold := denseCPU
	cold.firstQuery = 5
	_, warm := inTurn(accepting(128, 0.75, 0.75), append(times(1, alone(cold)), times(3, alone(denseCPU))...)...).overhead(t, 3)
	assert.Less(t, warm, 0.02)
}

func TestADraftThatWasSlowForAWhileIsUsedAgain(t *testing.T) {
	slow := denseCPU
	slow.fixed = 5
	w := inTurn(accepting(128, 0.75, 0.75), append(times(2, alone(slow)), times(6, alone(denseCPU))...)...)
	assert.Less(t, w.costs(adaptive)[7]/w.costs(3)[7], 1.05)
}

func TestRequestsWithoutTheDraftDoNotStopIt(t *testing.T) {
	s := batch(denseCPU, 2)
	s.plain = 1
	w := generations(s, 0.8)
	// A fixed depth of 1 gives 1.8 tokens for 1.12 passes, a gain of 1.6.
	assert.Greater(t, sum(w.costs(noDraft))/sum(w.costs(adaptive)), 1.6)
}

func TestDepthFollowsALoadThatComesAndGoes(t *testing.T) {
	const tokens = 48
	w := inTurn(accepting(tokens, 0.8, 0.8), times(3, alone(denseCPU), batch(denseCPU, 8))...)
	costs, fixed := w.costs(adaptive), w.costs(3)
	for i := 0; i < len(costs); i += 2 {
		assert.Less(t, costs[i]/fixed[i], 1.1, "alone, against the best depth")
		assert.Less(t, costs[i+1]/((tokens-1)*denseCPU.pass(8)), 1.05, "in a batch, against plain decoding")
	}
}

// Attention over a long text can make each row so costly that no proposal pays.
func TestDepthFollowsTheCostOfARow(t *testing.T) {
	const tokens, plain = 200, 199
	short, long := alone(denseCPU), alone(linearRows(1))
	costs := inTurn(accepting(tokens, 0.8, 0.8), short, long, long, long, long, short, short).costs(adaptive)
	t.Logf("of the plain time: %.2f, %.2f and %.2f", costs[1]/plain, costs[2]/plain, costs[6]/plain)
	assert.Less(t, costs[1]/plain, 1.15, "the change should be seen within one output")
	assert.Less(t, costs[2]/plain, 1.04, "drafting should have stopped")
	assert.Less(t, costs[6]/plain, 0.8, "drafting should have resumed")
}

func TestASaturatedBatchSeesItsRowsGrowCheaper(t *testing.T) {
	const tokens, sequences = 100, 4
	costly, cheap := batch(linearRows(1), sequences), batch(linearRows(0.02), sequences)
	costs := inTurn(accepting(tokens, 0.8, 0.8), append(times(12, costly), cheap)...).costs(adaptive)
	share := costs[len(costs)-1] / ((tokens - 1) * cheap.pass(sequences))
	t.Logf("of the plain time: %.2f", share)
	assert.Less(t, share, 0.85)
}

// disturbedShare returns the cost, over plain decoding's, of a batch in which no proposal pays. Its
// passes, counted from 1, seem slower by the factor that the function of each run gives.
func disturbedShare(t *testing.T, outputs int, disturbance func(*rand.Rand) func(pass int) float64) float64 {
	const tokens, sequences = 128, 8
	w := inTurn(accepting(tokens, 0.85, 0.85), times(outputs, batch(linearRows(1), sequences))...)
	w.slowness = func(random *rand.Rand) slowness {
		usual, factor, passes := jitter(random), disturbance(random), 0
		return func(elapsed float64) (draft, pass float64) {
			passes++
			draft, pass = usual(elapsed)
			return draft, pass + factor(passes) - 1
		}
	}
	share := sum(w.costs(adaptive)) / float64(outputs*(tokens-1)*sequences)
	t.Logf("of the plain time: %.3f", share)
	return share
}

// It makes drafting seem to gain, and a seeming gain puts off the next plain pass.
func TestAnInterruptedPlainPassDoesNotKeepABatchDrafting(t *testing.T) {
	assert.Less(t, disturbedShare(t, 1, func(*rand.Rand) func(int) float64 {
		return func(pass int) float64 {
			if pass == 1 {
				return 2
			}
			return 1
		}
	}), 1.03)
}

func TestABatchSitsOutSlowSpells(t *testing.T) {
	assert.Less(t, disturbedShare(t, 4, func(random *rand.Rand) func(int) float64 {
		end := 0
		return func(pass int) float64 {
			if pass >= end && random.IntN(50) == 0 {
				end = pass + 1 + random.IntN(8)
			}
			if pass < end {
				return 1.8
			}
			return 1
		}
	}), 1.025)
}
