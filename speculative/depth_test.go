package speculative_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

const simulationRuns = 24

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

// overhead returns how much slower adaptive decoding is than the best of the given
// depths: on the first passage, from a new decoder, and on any later ones.
func (w workload) overhead(t *testing.T, depths ...int) (fresh, warm float64) {
	var firsts, rests []float64
	for _, depth := range depths {
		costs := w.costs(t, simulationRuns, depth)
		firsts, rests = append(firsts, costs[0]), append(rests, sum(costs[1:]))
	}
	costs := w.costs(t, simulationRuns, 0)
	if fresh = costs[0]/slices.Min(firsts) - 1; len(costs) > 1 {
		warm = sum(costs[1:])/slices.Min(rests) - 1
	}
	t.Logf("against the best of depths %v: %+.1f%% fresh, %+.1f%% warm", depths, 100*fresh, 100*warm)
	return fresh, warm
}

// generations returns four passages of 128 tokens, each with its own mean acceptance.
func generations(low, high float64) func(*rand.Rand) []passage {
	return func(random *rand.Rand) (passages []passage) {
		for range 4 {
			passages = append(passages, bursty(random, 128, low+(high-low)*random.Float64()))
		}
		return passages
	}
}

func TestDepthNearsTheBestFixedOne(t *testing.T) {
	for name, test := range map[string]struct {
		low, high float64
		depths    []int
	}{
		"0.6":   {0.6, 0.6, []int{2, 3, 4}},
		"0.75":  {0.75, 0.75, []int{2, 3, 4, 5}},
		"0.9":   {0.9, 0.9, []int{3, 4, 5, 6, 7}},
		"mixed": {0.6, 0.9, []int{2, 3, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			fresh, warm := workload{machine: denseCPU, passages: generations(test.low, test.high)}.overhead(t, test.depths...)
			assert.Less(t, fresh, 0.04)
			assert.Less(t, warm, 0.02)
		})
	}
}

func TestUselessDraftCostsLittle(t *testing.T) {
	useless := func(random *rand.Rand) []passage { return []passage{bursty(random, 256, 0), bursty(random, 256, 0)} }
	for name, m := range map[string]machine{
		"cheap":               denseCPU,
		"dear":                {pass: denseCPU.pass, proposal: 0.25, catchUp: denseCPU.catchUp},
		"dear to catch up on": {pass: denseCPU.pass, proposal: 0.25, catchUp: 0.06},
	} {
		t.Run(name, func(t *testing.T) {
			fresh, warm := workload{machine: m, passages: useless}.overhead(t, -1)
			assert.Less(t, fresh, 0.02)
			assert.Less(t, warm, 0.02)
		})
	}
}

func TestShortOutputsDoNotEachPayForATrial(t *testing.T) {
	for _, length := range []int{8, 16, 32} {
		_, warm := workload{machine: denseCPU, passages: func(random *rand.Rand) []passage {
			return slices.Repeat([]passage{bursty(random, length, 0)}, 12)
		}}.overhead(t, -1)
		assert.Less(t, warm, 0.03, "%d tokens", length)
	}
}

func TestDraftingResumesWithAcceptance(t *testing.T) {
	for name, m := range map[string]machine{
		"realistic":          denseCPU,
		"slower to catch up": {pass: denseCPU.pass, proposal: 0.07, catchUp: 0.018},
	} {
		t.Run(name, func(t *testing.T) {
			w := workload{machine: m, passages: func(random *rand.Rand) []passage {
				return []passage{slices.Concat(bursty(random, 200, 0), bursty(random, 400, 0.8))}
			}}
			// The ideal is plain decoding for the first part and a depth of 3 for the second.
			good := workload{machine: m, passages: func(random *rand.Rand) []passage { return []passage{bursty(random, 400, 0.8)} }}
			ideal, plain := 200+good.costs(t, simulationRuns, 3)[0]/simulationRuns, 599.0
			share := (plain - w.costs(t, simulationRuns, 0)[0]/simulationRuns) / (plain - ideal)
			t.Logf("%.0f%% of the ideal saving", 100*share)
			assert.Greater(t, share, 0.8)
		})
	}
}

func TestDepthSuitsALookupDraft(t *testing.T) {
	w := workload{machine: machine{pass: denseCPU.pass}, passages: func(random *rand.Rand) []passage {
		return []passage{quoting(random, 256), quoting(random, 256), quoting(random, 256)}
	}}
	fresh, warm := w.overhead(t, -1, 3, 4, 6, 9, 10)
	assert.Less(t, fresh, 0.04)
	assert.Less(t, warm, 0.02)
}

func linearRows(slope float64) machine {
	m := denseCPU
	m.pass = func(rows int) float64 { return 1 + slope*float64(rows-1) }
	return m
}

func TestDepthBacksOffWhenRowsAreDear(t *testing.T) {
	for name, w := range map[string]workload{"every row a pass": {machine: linearRows(1)}, "a batch of 8": {machine: denseCPU, drafting: 8}} {
		t.Run(name, func(t *testing.T) {
			w.passages = generations(0.7, 0.7)
			fresh, warm := w.overhead(t, -1, 1)
			assert.Less(t, fresh, 0.04)
			assert.Less(t, warm, 0.02)
		})
	}
}

// The draft is good, so its trials nearly pay for their rows, and the ledger alone would let them go on.
func TestASaturatedBatchStopsItsTrials(t *testing.T) {
	for _, catchUp := range []float64{0.008, 0.018} {
		m := machine{pass: linearRows(1).pass, proposal: 0.11, catchUp: catchUp}
		_, warm := workload{machine: m, drafting: 8, passages: generations(0.95, 0.95)}.overhead(t, -1)
		assert.Less(t, warm, 0.01, "with %v for a token of catching up", catchUp)
	}
}

// Each size is new to the decoder, and is met when the draft has much to catch up on.
func TestADrainingBatchCostsLittle(t *testing.T) {
	m := machine{pass: linearRows(0.3).pass, proposal: 0.05, catchUp: 0.04}
	fresh, warm := workload{machine: m, drafting: 8, stagger: 6, passages: generations(0.6, 0.6)}.overhead(t, -1)
	assert.Less(t, fresh, 0.03)
	assert.Less(t, warm, 0.03)
}

// One or two proposals gain about 7% here, and four lose. The ledger makes a
// new decoder slow to trust so thin a margin.
func TestDepthFindsAThinMargin(t *testing.T) {
	w := workload{machine: linearRows(0.5), passages: generations(0.7, 0.7)}
	fresh, _ := w.overhead(t, -1)
	assert.Negative(t, fresh, "a new decoder should beat plain decoding")
	_, warm := w.overhead(t, 1, 2)
	assert.Less(t, warm, 0.04)
}

func TestDepthRecoversFromAColdDraft(t *testing.T) {
	w := workload{machine: denseCPU, passages: generations(0.75, 0.75)}
	w.firstQuery = 5
	_, warm := w.overhead(t, 3)
	assert.Less(t, warm, 0.02)
}

func TestRequestsWithoutTheDraftDoNotStopIt(t *testing.T) {
	w := workload{machine: denseCPU, passages: generations(0.8, 0.8), plain: 1}
	// A fixed depth of 1 gives 1.8 tokens for 1.12 passes, a gain of 1.6.
	assert.Greater(t, sum(w.costs(t, simulationRuns, -1))/sum(w.costs(t, simulationRuns, 0)), 1.6)
}
