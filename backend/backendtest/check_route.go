package backendtest

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

type router struct {
	name    string
	experts int
	backend.Routing
}

var routers = []router{
	{"sigmoid", 384, backend.Routing{Chosen: 8, Groups: 1, ChosenGroups: 1, Normalize: true, Scale: 2.827}},
	{"sigmoid unnormalized", 7, backend.Routing{Chosen: 3, Scale: 1.5}},
	{"softmax", 128, backend.Routing{Chosen: 8, Softmax: true, Normalize: true, Scale: 1}},
	{"softmax unnormalized", 33, backend.Routing{Chosen: 1, Softmax: true, Scale: 16}},
	{"groups", 72, backend.Routing{Chosen: 8, Groups: 8, ChosenGroups: 3, Normalize: true, Scale: 2.5}},
	{"whole groups", 10, backend.Routing{Chosen: 4, Softmax: true, Groups: 5, ChosenGroups: 2, Scale: 1}},
	{"one expert", 1, backend.Routing{Chosen: 1, Normalize: true, Scale: 2}},
}

func routeParts() (parts []part) {
	for _, r := range routers {
		parts = append(parts, part{"Route/" + r.name, r.checkRandom}, part{"Route/ties/" + r.name, r.checkTies},
			part{"Route/NaN in the bias/" + r.name, r.checkNaNBias})
	}
	return parts
}

func (r router) checkRandom(p *probe) {
	logits := p.normal(batchRows, r.experts)
	fill(logits.row(1), -46)  // where the 1e-20 in a sigmoid's divisor matters
	fill(logits.row(2), -200) // where exponentials underflow
	fill(logits.row(3), 100)  // and overflow
	logits.row(4)[0], logits.row(5)[r.experts-1] = nan, nan
	r.check(p, logits, grid{})

	// Every rank is negative, so an expert cannot be ruled out by a rank of 0.
	bias := p.normal(1, r.experts)
	for i, value := range bias.values {
		bias.values[i] = value/8 - 2
	}
	r.check(p, logits, bias)
}

// checkTies has so few distinct logits that experts tie in most rows, and groups in many.
func (r router) checkTies(p *probe) {
	logits := filled(batchRows, r.experts, 0)
	for i := range logits.values {
		logits.values[i] = []float32{-1, 0.25, 1.5}[p.random.IntN(3)]
	}
	r.check(p, logits, grid{})
	r.check(p, logits, filled(1, r.experts, 0.5))
}

func (r router) checkNaNBias(p *probe) {
	bias := filled(1, r.experts, 0)
	bias.values[r.experts/2] = nan
	r.check(p, p.normal(batchRows, r.experts), bias)
}

// check compares each token's ids and then its weights. The bias may be empty.
func (r router) check(p *probe, logits, bias grid) {
	p.stage = fmt.Sprint("bias: ", bias.rows > 0)
	vector := weight{values: filled(1, r.experts, 0).table()}
	if bias.rows > 0 {
		vector = p.load(bias, quant.F32)
	}
	var want expectation
	for _, row := range logits.table() {
		want = append(want, r.route(row, vector.values[0]))
	}
	p.checkRows(want, func(from, to int) grid {
		dst := backend.Choices{Experts: p.output(to-from, r.Chosen), Weights: p.output(to-from, r.Chosen)}
		p.Route(dst, p.input(logits.slice(from, to)), vector.handle, r.Routing)
		ids := p.result(dst.Experts)
		for i := range ids.rows {
			r.checkIDs(ids.row(i))
		}
		return ids.beside(p.result(dst.Weights))
	})
}

// checkIDs holds even for a row of NaN, whose choices go on to MixExperts.
func (r router) checkIDs(ids []float32) {
	for i, id := range ids {
		if id != float32(int(id)) || id < 0 || int(id) >= r.experts || i > 0 && id <= ids[i-1] {
			failf("%v are not ascending ids of %d experts", ids, r.experts)
		}
	}
}

func (r router) route(logits, bias []float64) []estimate {
	if slices.ContainsFunc(slices.Concat(logits, bias), math.IsNaN) {
		anyID, spoiled := []estimate{{0, math.Inf(1)}}, []estimate{{value: math.NaN()}}
		return append(slices.Repeat(anyID, r.Chosen), slices.Repeat(spoiled, r.Chosen)...)
	}
	scores, relative := r.scores(logits)
	ranks := make([]float64, len(scores))
	for i, score := range scores {
		ranks[i] = score + bias[i]
	}
	if r.Groups > 1 {
		r.dropGroups(ranks)
	}
	ids, factor := best(ranks, r.Chosen), float64(r.Scale)
	if r.Normalize {
		sum := 1e-20
		for _, id := range ids {
			sum += scores[id]
		}
		factor, relative = factor/sum, 2*relative+reference.SumError(r.Chosen)
	}
	want := make([]estimate, 2*r.Chosen)
	for i, id := range ids {
		want[i] = estimate{value: float64(id)}
		want[r.Chosen+i] = estimate{scores[id] * factor, ((relative+2*reference.Roundoff)*scores[id] + reference.SmallestNormal) * factor}
	}
	return want
}

// scores also returns a bound on their relative error.
func (r router) scores(logits []float64) (scores []float64, relative float64) {
	least, largest, sum := slices.Min(logits), slices.Max(logits), 0.0
	if !r.Softmax {
		for _, logit := range logits {
			scores = append(scores, 1/(1+math.Exp(-logit)))
		}
		return scores, reference.ExpError(max(-least, largest)) + 2*reference.Roundoff
	}
	for _, logit := range logits {
		sum += math.Exp(logit - largest)
	}
	for _, logit := range logits {
		scores = append(scores, math.Exp(logit-largest)/sum)
	}
	return scores, 2*reference.ExpError(largest-least) + reference.SumError(len(logits))
}

func (r router) dropGroups(ranks []float64) {
	groups := slices.Collect(slices.Chunk(ranks, len(ranks)/r.Groups))
	merits := make([]float64, len(groups))
	for g, group := range groups {
		sorted := slices.Sorted(slices.Values(group))
		merits[g] = sorted[len(sorted)-1] + sorted[len(sorted)-2]
	}
	kept := best(merits, r.ChosenGroups)
	for g, group := range groups {
		if !slices.Contains(kept, g) {
			fill(group, math.Inf(-1))
		}
	}
}

// best returns the indices of the highest ranks, ascending. It refuses inputs on
// which correct backends could differ.
func best(ranks []float64, count int) []int {
	order := interval(0, len(ranks))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ranks[b], ranks[a]) })
	if count < len(order) {
		in, out := ranks[order[count-1]], ranks[order[count]]
		if in != out && in-out < 16*reference.Roundoff*math.Abs(in) {
			failf("the check is at fault: rounding decides between the ranks %v and %v", in, out)
		}
	}
	return slices.Sorted(slices.Values(order[:count]))
}
