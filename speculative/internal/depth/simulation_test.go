package depth_test

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// These stand for a fixed depth.
const adaptive, noDraft = 0, -1

// A machine gives costs in plain passes of one row.
type machine struct {
	pass func(rows int) float64
	// The draft costs fixed for each sequence, step for each token of its budget, and catchUp for each that it has not seen.
	fixed, step, catchUp float64
	firstQuery           float64 // is paid once, as for paging in weights
}

// denseCPU is a dense model on a CPU, where a few rows share one read of the weights.
var denseCPU = machine{
	pass: func(rows int) float64 {
		if rows > 9 {
			return 2.3 + 0.25*float64(rows-9)
		}
		return []float64{1, 1.03, 1.1, 1.2, 1.35, 1.55, 1.75, 1.95, 2.3}[rows-1]
	},
	step: 5.5 / 110, catchUp: 1.3 / 110,
}

func linearRows(slope float64) machine {
	m := denseCPU
	m.pass = func(rows int) float64 { return 1 + slope*float64(rows-1) }
	return m
}

// A slowness gives the factors by which the next round's draft and pass take longer than their costs.
type slowness func(elapsed float64) (draft, pass float64)

// jitter has noise of ±5%, a doubling in 3% of calls, and a slow drift of ±15%.
func jitter(random *rand.Rand) slowness {
	phase := 2 * math.Pi * random.Float64()
	one := func(elapsed float64) float64 {
		factor := (0.95 + 0.1*random.Float64()) * (1 + 0.15*math.Sin(phase+elapsed/73))
		if random.IntN(100) < 3 {
			factor *= 2
		}
		return factor
	}
	return func(elapsed float64) (float64, float64) { return one(elapsed), one(elapsed) }
}

// textOf returns a text in which the draft always fills its budget, and is right where right says.
func textOf(right []bool) text {
	t := text{Offered: slices.Repeat([]int{depth.Max}, len(right)), Accepted: make([]int, len(right))}
	for i, run := len(right)-1, 0; i >= 0; i-- {
		if run++; !right[i] {
			run = 0
		}
		t.Accepted[i] = run
	}
	return t
}

// bursty alternates between easy and hard stretches, with a given mean acceptance.
func bursty(random *rand.Rand, length int, mean float64) text {
	right := make([]bool, length)
	swing := min(0.25, 0.98-mean, mean) * float64(1-2*random.IntN(2))
	for i := range right {
		if random.IntN(10) == 0 {
			swing = -swing
		}
		right[i] = random.Float64() < mean+swing
	}
	return textOf(right)
}

// lookups is a text in which the draft mostly offers nothing, sometimes junk, and now and then ten right tokens.
func lookups(random *rand.Rand, length int) text {
	right, offered := make([]bool, length), make([]int, length)
	for i := 0; i < length; i++ {
		switch roll := random.IntN(100); {
		case roll < 4:
			for end := min(i+10, length); i < end; i++ {
				right[i], offered[i] = true, 10
			}
		case roll < 10:
			offered[i] = 1 + random.IntN(2)
		}
	}
	return text{Offered: offered, Accepted: textOf(right).Accepted}
}

// A request is a text that is decoded with the draft, unless plain is set.
type request struct {
	text
	length, emitted int
	// seen is the number of tokens as of the last query, and backlog the number of rounds since.
	seen, backlog int
	plain         bool
}

// room is the most proposals that the request can use.
func (r *request) room() int {
	if r.plain {
		return 0
	}
	return r.length - r.emitted - 1
}

// A simulation plays the decoder's part. The policy sees noisy times, and is judged by the costs without noise.
type simulation struct {
	machine
	policy     *depth.Policy
	fixedDepth int
	slowness   slowness
	// confidence, if set, makes the draft a block drafter that takes prices, and believes each token to have that chance.
	confidence float64
	elapsed    float64
}

// decode returns the cost of decoding the requests together, from their first tokens until those with the draft end.
func (s *simulation) decode(requests []*request) (cost float64) {
	for _, r := range requests {
		r.emitted = 1
		s.policy.Admit()
	}
	for slices.ContainsFunc(requests, func(r *request) bool { return !r.plain }) {
		cost += s.round(requests)
		requests = slices.DeleteFunc(requests, func(r *request) bool { return r.emitted == r.length })
	}
	return cost
}

func (s *simulation) round(requests []*request) float64 {
	round := depth.Round{Timed: true}
	for _, r := range requests {
		if r.room() > 0 {
			round.Drafting, round.Backlog = round.Drafting+1, max(round.Backlog, r.backlog)
		} else {
			round.Plain++
		}
	}
	plan, adapts := depth.Plan{Budget: s.fixedDepth}, s.fixedDepth == adaptive && round.Drafting > 0
	if adapts {
		plan = s.policy.Choose(round.Load)
	}
	rows, drafting := len(requests), 0.0
	for _, r := range requests {
		budget := min(plan.Budget, r.room())
		if budget <= 0 {
			r.emitted, r.backlog = r.emitted+1, r.backlog+1
			round.Timed = round.Timed && r.emitted < r.length
			continue
		}
		o := s.propose(r, budget, plan)
		drafting += s.fixed + s.step*float64(budget) + s.catchUp*float64(r.emitted-1-r.seen) + s.firstQuery
		r.seen = r.emitted
		rows, s.firstQuery, r.emitted, r.backlog = rows+o.Proposed, 0, r.emitted+1+o.Accepted, 0
		if round.Timed = round.Timed && r.emitted < r.length; r.emitted < r.length {
			round.Outcomes = append(round.Outcomes, o)
		}
	}
	slowDraft, slowPass := s.slowness(s.elapsed)
	round.DraftSeconds, round.PassSeconds = drafting*slowDraft, s.pass(rows)*slowPass
	if s.elapsed += round.DraftSeconds + round.PassSeconds; adapts {
		s.policy.Record(round)
	}
	return drafting + s.pass(rows)
}

func (s *simulation) propose(r *request, budget int, plan depth.Plan) depth.Outcome {
	proposed, steps := min(budget, r.Offered[r.emitted]), budget
	if plan.Rows != nil {
		prices, tokens, best := plan.Rows[:proposed], 0.0, 0.0
		proposed, steps = 0, 1
		for i, price := range prices {
			if tokens += math.Pow(s.confidence, float64(i+1)); tokens-price > best {
				proposed, best = i+1, tokens-price
			}
		}
	}
	return depth.Outcome{Budget: budget, Steps: steps, Proposed: proposed, Depth: proposed, Accepted: min(proposed, r.Accepted[r.emitted])}
}

// A stage is one batch of requests on one machine.
type stage struct {
	machine
	texts []text
	// The first so many requests do not use the draft.
	plain int
	// Each request is so many tokens shorter than the next, so that the batch drains.
	stagger int
}

// A workload is a series of stages on one decoder.
type workload struct {
	stages     func(*rand.Rand) []stage
	slowness   func(*rand.Rand) slowness // by default, jitter
	confidence float64
}

// costs returns the mean cost of each stage, over runs that each start with a new policy.
func (w workload) costs(fixedDepth int) (costs []float64) {
	if w.slowness == nil {
		w.slowness = jitter
	}
	const runs = 96
	for run := range uint64(runs) {
		s := simulation{policy: depth.New(w.confidence > 0), fixedDepth: fixedDepth, slowness: w.slowness(rand.New(rand.NewPCG(run, 1))), confidence: w.confidence}
		for i, stage := range w.stages(rand.New(rand.NewPCG(run, 2))) {
			var requests []*request
			for j, t := range stage.texts {
				requests = append(requests, &request{text: t, length: len(t.Offered) - stage.stagger*(len(stage.texts)-1-j), plain: j < stage.plain})
			}
			if s.machine = stage.machine; i == len(costs) {
				costs = append(costs, 0)
			}
			costs[i] += s.decode(requests) / runs
		}
	}
	return costs
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

func everyDepth() []int {
	depths := []int{noDraft}
	for d := range depth.Max {
		depths = append(depths, d+1)
	}
	return depths
}

// leastCost returns the cost of all stages at the best of the given depths.
func (w workload) leastCost(depths ...int) float64 {
	least := math.Inf(1)
	for _, d := range depths {
		least = min(least, sum(w.costs(d)))
	}
	return least
}
