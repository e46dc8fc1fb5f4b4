package speculative_test

import (
	"context"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// Costs are in plain passes, which take this long on the simulated clock.
const plainPass = 110 * time.Millisecond

// A machine gives the cost of a pass by its rows, of a proposal, and of each token
// that the draft has to catch up on.
type machine struct {
	pass              func(rows int) float64
	proposal, catchUp float64
	firstQuery        float64 // is paid once, as for paging in weights
}

// denseCPU is a dense model on a CPU, where a few rows share one read of the weights.
var denseCPU = machine{
	pass: func(rows int) float64 {
		if rows > 9 {
			return 2.3 + 0.25*float64(rows-9)
		}
		return []float64{1, 1.03, 1.1, 1.2, 1.35, 1.55, 1.75, 1.95, 2.3}[rows-1]
	},
	proposal: 5.5 / 110, catchUp: 1.3 / 110,
}

// A passage says how a draft fares at each position of one output.
type passage []struct {
	right  bool
	offers int // the most tokens that it proposes from here
}

// bursty alternates between easy and hard stretches, with a given mean acceptance.
func bursty(random *rand.Rand, length int, mean float64) passage {
	p := make(passage, length)
	swing := min(0.25, 0.98-mean, mean) * float64(1-2*random.IntN(2))
	for i := range p {
		if random.IntN(10) == 0 {
			swing = -swing
		}
		p[i].right, p[i].offers = random.Float64() < mean+swing, math.MaxInt
	}
	return p
}

// quoting is a lookup that mostly offers nothing, sometimes junk, and now and then ten right tokens.
func quoting(random *rand.Rand, length int) passage {
	p := make(passage, length)
	for i := 0; i < length; i++ {
		switch roll := random.IntN(100); {
		case roll < 4:
			for end := min(i+10, length); i < end; i++ {
				p[i].right, p[i].offers = true, 10
			}
		case roll < 10:
			p[i].offers = 1 + random.IntN(2)
		}
	}
	return p
}

// A simulation is a target and a draft that sleep instead of computing. The output
// is all zeros. The decoder sees noisy times, and is judged by the costs without noise.
type simulation struct {
	spectest.Target
	machine
	random  *rand.Rand
	start   time.Time
	phase   float64
	passage passage
	drafted map[*speculative.Sampler]int // the text's length at each generation's last query
	cost    float64
}

func newSimulation(m machine, noise *rand.Rand) *simulation {
	return &simulation{
		Target: spectest.Target{Vocabulary: 2, MaxContext: 4096}, machine: m,
		random: noise, start: time.Now(), drafted: map[*speculative.Sampler]int{},
	}
}

// spend sleeps with ±5% of noise, an outlier in 3% of calls, and a slow drift of ±15%.
func (s *simulation) spend(cost float64) {
	s.cost += cost
	cost *= (0.95 + 0.1*s.random.Float64()) * (1 + 0.15*math.Sin(s.phase+time.Since(s.start).Seconds()/8))
	if s.random.IntN(100) < 3 {
		cost *= 2
	}
	time.Sleep(time.Duration(cost * float64(plainPass)))
}

func (s *simulation) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	rows := 0
	for _, step := range steps {
		rows += len(step.Tokens)
	}
	s.spend(s.pass(rows))
	return s.Target.Forward(ctx, steps)
}

func (s *simulation) propose(_ context.Context, query speculative.Query) speculative.Proposal {
	position := len(query.Tokens) - 1
	tokens := make([]int, min(query.Budget, s.passage[position].offers))
	for i := range tokens {
		if !s.passage[position+i].right {
			tokens[i] = 1
		}
	}
	s.spend(s.proposal*float64(query.Budget) + s.catchUp*float64(position-s.drafted[query.Sampler]-1))
	s.drafted[query.Sampler] = position
	if s.firstQuery > 0 {
		s.spend(s.firstQuery)
		s.firstQuery = 0
	}
	return speculative.Proposal{Tokens: tokens}
}

// A workload is a series of passages on one decoder.
type workload struct {
	machine
	passages func(*rand.Rand) []passage
	// Each passage is decoded by so many requests at once, with and without the draft.
	drafting, plain int
	// Each request is so many tokens shorter than the next, so that the batch drains.
	stagger int
}

// costs returns the cost of each passage, prefill aside, summed over runs that each
// start with a new decoder. A depth of 0 is adaptive, and -1 is no draft.
func (w workload) costs(t *testing.T, runs, depth int) (costs []float64) {
	synctest.Test(t, func(t *testing.T) {
		for run := range uint64(runs) {
			noise := rand.New(rand.NewPCG(run, 1))
			s := newSimulation(w.machine, noise)
			s.phase = 2 * math.Pi * noise.Float64()
			var opts speculative.Options
			if depth >= 0 {
				opts = speculative.Options{Draft: speculative.DraftFunc(s.propose), DraftTokens: depth}
			}
			decoder, err := speculative.NewDecoder(s, opts)
			require.NoError(t, err)
			for i, p := range w.passages(rand.New(rand.NewPCG(run, 2))) {
				if i == len(costs) {
					costs = append(costs, 0)
				}
				costs[i] += w.decode(t, decoder, s, p)
			}
		}
	})
	return costs
}

func (w workload) decode(t *testing.T, decoder *speculative.Decoder, s *simulation, p passage) float64 {
	s.passage = p
	onlyZeros := speculative.Sampling{Bias: map[int]float32{0: 100}}
	var generations []*speculative.Generation
	requests := max(w.drafting, 1) + w.plain
	for i := range requests {
		length := len(p) - w.stagger*(requests-1-i)
		generations = append(generations, start(t, decoder, speculative.Request{Prompt: []int{0}, MaxTokens: length, Sampling: onlyZeros, NoDraft: i < w.plain}))
	}
	decoder.Round(t.Context(), generations...)
	s.cost = 0
	last := generations[len(generations)-1]
	for !last.Done() {
		decoder.Round(t.Context(), generations...)
	}
	require.NoError(t, last.Err())
	for _, g := range generations {
		require.NoError(t, g.Close())
	}
	return s.cost
}
