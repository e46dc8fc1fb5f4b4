package speculative_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/speculative"
)

// costsInTurn returns the mean cost of so many tokens of each workload, on a decoder that meets them in turn.
func costsInTurn(t *testing.T, depth, tokens int, workloads []workload) []float64 {
	const runs, acceptance = 6, 0.8
	costs := make([]float64, len(workloads))
	synctest.Test(t, func(t *testing.T) {
		for run := range uint64(runs) {
			s := newSimulation(machine{}, rand.New(rand.NewPCG(run, 1)))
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

func TestASaturatedBatchSeesItsRowsGrowCheaper(t *testing.T) {
	const tokens, sequences = 100, 4
	dear, cheap := workload{machine: linearRows(1), drafting: sequences}, workload{machine: linearRows(0.02), drafting: sequences}
	costs := costsInTurn(t, 0, tokens, append(slices.Repeat([]workload{dear}, 12), cheap))
	share := costs[len(costs)-1] / ((tokens - 1) * cheap.pass(sequences))
	t.Logf("of the plain time: %.2f", share)
	assert.Less(t, share, 0.85)
}

// disturbedShare returns the cost, over plain decoding's, of a batch in which no proposal pays.
// Its passes, of which the prompts' is the first, seem slower by the factor that the function of each run gives.
func disturbedShare(t *testing.T, outputs int, disturbance func(*rand.Rand) func(pass int) float64) float64 {
	const runs, tokens, sequences = 24, 128, 8
	cost := 0.0
	for run := range uint64(runs) {
		synctest.Test(t, func(t *testing.T) {
			passes, slowness, texts := 0, disturbance(rand.New(rand.NewPCG(run, 3))), rand.New(rand.NewPCG(run, 2))
			s := newSimulation(machine{proposal: 0.05, catchUp: 0.012, pass: func(rows int) float64 {
				passes++
				time.Sleep(time.Duration((slowness(passes) - 1) * float64(rows) * float64(plainPass)))
				return float64(rows)
			}}, rand.New(rand.NewPCG(run, 1)))
			decoder := newDecoder(t, s, drafting(speculative.DraftFunc(s.propose), 0))
			for range outputs {
				cost += workload{drafting: sequences}.decode(t, decoder, s, bursty(texts, tokens, 0.85))
			}
		})
	}
	share := cost / float64(runs*outputs*(tokens-1)*sequences)
	t.Logf("of the plain time: %.3f", share)
	return share
}

// It makes drafting seem to gain, and a seeming gain puts off the next plain pass.
func TestAnInterruptedPlainPassDoesNotKeepABatchDrafting(t *testing.T) {
	assert.Less(t, disturbedShare(t, 1, func(*rand.Rand) func(int) float64 {
		return func(pass int) float64 {
			if pass == 2 {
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
