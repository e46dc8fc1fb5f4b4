package depth_test

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

// A trace holds what a real target and draft did on one machine.
type trace struct {
	// Sequences is the number of texts that were decoded at once.
	Sequences int
	// Rounds were run with random budgets, and are in order of time.
	Rounds []timedRound
	Texts  []text
}

// A timedRound is the budget, the proposals of all sequences, the draft's backlog in tokens,
// and the microseconds of the draft and of the rest of the round.
type timedRound [5]int

// A text is one greedy output, with what the draft makes of each of its positions.
type text struct {
	// Offered[i] is the length of the chain that the draft proposes for the output from token i on,
	// given a budget of 16. Accepted[i] is how much of that chain is right.
	Offered, Accepted []int
	// The rest is recorded for a smaller model. Guesses[i] holds its three likeliest tokens for
	// Output[i], each followed by its probability in thousandths.
	Prompt  []int    `json:",omitempty"`
	Output  []int    `json:",omitempty"`
	Guesses [][6]int `json:",omitempty"`
}

func readTrace(t testing.TB, name string) trace {
	return fixture.JSON[trace](t, filepath.Join("testdata", name+".json"))
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[(len(values)-1)/2] }

// passCosts separates the cost of each number of proposals for a sequence from the machine's speed at the time, by
// taking each in turn from the other. A width that was never run has the cost of the next that was.
func (tr trace) passCosts() (costs []float64) {
	width := func(r timedRound) int { return (r[1] + tr.Sequences - 1) / tr.Sequences }
	costs = slices.Repeat([]float64{1}, 1+width(slices.MaxFunc(tr.Rounds, func(a, b timedRound) int { return a[1] - b[1] })))
	for range 20 {
		samples := make([][]float64, len(costs))
		for i, r := range tr.Rounds {
			var nearby []float64
			for _, other := range tr.Rounds[max(i-3, 0):min(i+4, len(tr.Rounds))] {
				nearby = append(nearby, float64(other[4])/costs[width(other)])
			}
			samples[width(r)] = append(samples[width(r)], float64(r[4])/median(nearby))
		}
		for i := len(costs) - 1; i >= 0; i-- {
			if len(samples[i]) == 0 {
				costs[i] = costs[i+1]
			} else {
				costs[i] = median(samples[i]) / median(samples[0])
			}
		}
	}
	// Few rounds have any one width, so its neighbours vouch for it. A wider pass is never faster.
	smooth := slices.Clone(costs)
	for i := 1; i < len(costs); i++ {
		smooth[i] = max(median(costs[i-1:min(i+2, len(costs))]), smooth[i-1])
	}
	return smooth
}

// fit returns the machine that explains the trace, and how much slower than that the draft and the pass were in each round.
func (tr trace) fit() (m machine, slowdowns [][2]float64) {
	costs := tr.passCosts()
	m.pass = func(rows int) float64 {
		width, part := math.Modf(max(float64(rows)/float64(tr.Sequences)-1, 0))
		last := len(costs) - 1
		if int(width) >= last {
			return costs[last] * (1 + width + part) / float64(1+last)
		}
		return (1-part)*costs[int(width)] + part*costs[int(width)+1]
	}
	plainTime := func(r timedRound) float64 { return float64(r[4]) / m.pass(tr.Sequences+r[1]) }
	drafting := func(r timedRound) float64 { return float64(r[3]) / plainTime(r) / float64(tr.Sequences) }
	var steps, catchUps []float64
	for _, r := range tr.Rounds {
		if r[0] > 0 && r[2] == 0 {
			steps = append(steps, drafting(r)/float64(r[0]))
		}
	}
	m.step = median(steps)
	for _, r := range tr.Rounds {
		if r[0] > 0 && r[2] > r[0] {
			catchUps = append(catchUps, max(drafting(r)-m.step*float64(r[0]), 0)/float64(r[2]))
		}
	}
	m.catchUp = median(catchUps)
	for _, r := range tr.Rounds {
		slowdown := [2]float64{plainTime(r), plainTime(r)}
		if r[0] > 0 {
			slowdown[0] *= drafting(r) / (m.step*float64(r[0]) + m.catchUp*float64(r[2]))
		}
		slowdowns = append(slowdowns, slowdown)
	}
	return m, slowdowns
}

// replayed plays slowdowns from a random round on, forwards and then backwards, so that no jump is added.
func replayed(slowdowns [][2]float64) func(*rand.Rand) slowness {
	return func(random *rand.Rand) slowness {
		period := 2 * len(slowdowns)
		next := random.IntN(period)
		return func(float64) (float64, float64) {
			next = (next + 1) % period
			slowdown := slowdowns[min(next, period-1-next)]
			return slowdown[0], slowdown[1]
		}
	}
}

// workload decodes the recorded texts twice, in a random order.
func (tr trace) workload() workload {
	m, slowdowns := tr.fit()
	return workload{slowness: replayed(slowdowns), stages: func(random *rand.Rand) (stages []stage) {
		texts := slices.Clone(tr.Texts)
		random.Shuffle(len(texts), func(i, j int) { texts[i], texts[j] = texts[j], texts[i] })
		for batch := range slices.Chunk(slices.Repeat(texts, 2), tr.Sequences) {
			stages = append(stages, stage{machine: m, texts: batch})
		}
		return stages
	}}
}

// The traces whose names end in "busy" were recorded while other programs slowed single passes several times over.
func TestDepthNearsTheBestFixedOneOnRecordedRuns(t *testing.T) {
	for name, bound := range map[string]float64{
		"model-bf16": 0.05, "model-int4": 0.05, "eagle": 0.05, "mixture": 0.05, "suffix": 0.05, "batch": 0.05,
		"model-int4-busy": 0.07, "batch-busy": 0.08,
	} {
		t.Run(name, func(t *testing.T) {
			w := readTrace(t, name).workload()
			cost := sum(w.costs(adaptive))
			overhead := cost/w.leastCost(everyDepth()...) - 1
			t.Logf("%.2f times as fast as plain decoding, and %+.1f%% against the best fixed depth", sum(w.costs(noDraft))/cost, 100*overhead)
			assert.Less(t, overhead, bound)
		})
	}
}
