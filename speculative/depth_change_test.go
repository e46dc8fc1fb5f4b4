package speculative_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// costsInTurn returns the mean cost of so many tokens of each workload, on a decoder that meets them in turn.
func costsInTurn(t *testing.T, depth, tokens int, workloads []workload) []float64 {
	const runs, acceptance = 6, 0.8
	costs := make([]float64, len(workloads))
	synctest.Test(t, func(t *testing.T) {
		for run := range uint64(runs) {
			s := &simulation{
				Target: spectest.Target{Vocabulary: 2, MaxContext: 4096},
				random: rand.New(rand.NewPCG(run, 1)), start: time.Now(), drafted: map[*speculative.Sampler]int{},
			}
			decoder, texts := newDecoder(t, s, drafting(speculative.DraftFunc(s.propose), depth)), rand.New(rand.NewPCG(run, 2))
			for i, w := range workloads {
				s.machine = w.machine
				costs[i] += w.decode(t, decoder, s, bursty(texts, tokens, acceptance)) / runs
			}
		}
	})
	return costs
}

func TestDepthFollowsALoadThatComesAndGoes(t *testing.T) {
	const tokens = 48
	turns := slices.Repeat([]workload{{machine: denseCPU}, {machine: denseCPU, drafting: 8}}, 3)
	adaptive, fixed := costsInTurn(t, 0, tokens, turns), costsInTurn(t, 3, tokens, turns)
	for i := 0; i < len(turns); i += 2 {
		assert.Less(t, adaptive[i]/fixed[i], 1.1, "alone, against the best depth")
		assert.Less(t, adaptive[i+1]/((tokens-1)*denseCPU.pass(8)), 1.05, "in a batch, against plain decoding")
	}
}

// Attention over a long text can make each row so dear that no proposal pays.
func TestDepthFollowsTheCostOfARow(t *testing.T) {
	const tokens, plain = 200, 199
	short, long := workload{machine: denseCPU}, workload{machine: linearRows(1)}
	costs := costsInTurn(t, 0, tokens, []workload{short, long, long, long, long, short, short})
	t.Logf("of the plain time: %.2f, %.2f and %.2f", costs[1]/plain, costs[2]/plain, costs[6]/plain)
	assert.Less(t, costs[1]/plain, 1.15, "the change should be seen within one output")
	assert.Less(t, costs[2]/plain, 1.04, "drafting should have stopped")
	assert.Less(t, costs[6]/plain, 0.8, "drafting should have resumed")
}
