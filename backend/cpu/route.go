package cpu

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// Route implements [backend.Backend].
func (b *Backend) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	ids, weights, l := b.matrix(dst.Experts), b.matrix(dst.Weights), b.matrix(logits)
	var biases []float32
	if bias != nil {
		biases = b.vector(bias)
	}
	if err := routing.Check(l.cols); err != nil {
		b.require(false, "in Route, "+err.Error())
	}
	if b.require(ids.rows == l.rows && ids.cols == routing.Chosen && weights.sameShape(ids) && (bias == nil || len(biases) == l.cols),
		"in Route, the shapes do not fit") {
		b.eachRow(l.rows, 8*l.cols, func(w *worker, i int) { w.route(ids.row(i), weights.row(i), l.row(i), biases, routing) })
	}
}

func (w *worker) route(ids, weights, logits, bias []float32, r backend.Routing) {
	scores, ranks := w.scores.take(len(logits)), w.inputs.take(len(logits))
	score(scores, logits, r.Softmax)
	if copy(ranks, scores); bias != nil {
		w.add(ranks, bias)
	}
	scale := r.Scale
	if largest := slices.Max(ranks); !(largest <= math.MaxFloat32) {
		scale = float32(math.NaN())
		clear(ranks)
	}
	if r.Groups > 1 {
		w.dropGroups(ranks, r)
	}
	chooseBest(ids, ranks)
	var sum float32
	for _, id := range ids {
		sum += scores[int(id)]
	}
	if r.Normalize {
		scale /= sum + 1e-20
	}
	for i, id := range ids {
		weights[i] = scores[int(id)] * scale
	}
}

func score(scores, logits []float32, softmax bool) {
	if !softmax {
		for i, logit := range logits {
			scores[i] = float32(1 / (1 + math.Exp(float64(-logit))))
		}
		return
	}
	copy(scores, logits)
	sum := exponentiatePortable(scores, 1)
	for i := range scores {
		scores[i] /= sum
	}
}

// dropGroups puts the experts outside the best groups out of the running.
func (w *worker) dropGroups(ranks []float32, r backend.Routing) {
	size, memory := len(ranks)/r.Groups, w.outputs.take(r.Groups+r.ChosenGroups)
	merits, kept := memory[:r.Groups], memory[r.Groups:]
	for g := range merits {
		first, second := float32(math.Inf(-1)), float32(math.Inf(-1))
		for _, rank := range ranks[g*size:][:size] {
			first, second = max(first, rank), max(second, min(first, rank))
		}
		merits[g] = first + second
	}
	chooseBest(kept, merits)
	for g := range r.Groups {
		if !slices.Contains(kept, float32(g)) {
			for i := range size {
				ranks[g*size+i] = outOfTheRunning
			}
		}
	}
}

// outOfTheRunning loses even to a rank of −∞.
var outOfTheRunning = float32(math.NaN())

// chooseBest sets chosen to the indices of the best ranks, ascending, and takes those out of the running.
func chooseBest(chosen, ranks []float32) {
	for i := range chosen {
		best := 0
		for j, rank := range ranks {
			if rank > ranks[best] || ranks[best] != ranks[best] {
				best = j
			}
		}
		chosen[i], ranks[best] = float32(best), outOfTheRunning
	}
	slices.Sort(chosen)
}
