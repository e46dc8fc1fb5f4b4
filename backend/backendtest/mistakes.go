package backendtest

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// Valid calls take square tensors and weights of this side, for two tokens of two heads.
const side = 4

// arguments make a valid call of any operation, until a mistake spoils one.
type arguments struct {
	backend.CacheLayer
	tensors        []backend.Tensor
	weight, vector backend.Weight
	rotary         backend.Rotary
	heads          backend.Heads
	indices        []int
	values         []float32
	move           backend.Move
	batch          backend.Sequence
	rows, cols     int
	routing        backend.Routing
	experts        backend.Experts
	rules          []backend.PickRule
	states         backend.States
	scripts        []script
	slot           int
	delta          backend.DeltaWeights
}

func newArguments(p *probe, tensors int) *arguments {
	a := &arguments{
		rotary:  p.newRotary(backend.RotaryTable{Frequencies: []float32{1, 0.5}, Scale: 1}),
		heads:   backend.Heads{Count: 1, To: side},
		indices: []int{0, 1, 2, side - 1}, values: make([]float32, side*side),
		move: backend.Move{From: 0, To: 1}, batch: sequence(0, 0, -1, 0), rows: side, cols: side,
	}
	a.Cache = p.newCache(backend.CacheLayout{Pages: 1, Layers: 1, Heads: 2, KeyDim: side, ValueDim: side, Format: quant.F32})
	a.Plan = p.plan(a.batch)
	a.weight, a.vector = p.anyWeight(side, side, quant.F32), p.anyWeight(1, side, quant.F32)
	a.routing = backend.Routing{Chosen: side, Scale: 1}
	a.experts = p.newExperts(slices.Repeat([]backend.Expert{{Gate: a.weight, Up: a.weight, Down: a.weight}}, side))
	for range tensors {
		a.tensors = append(a.tensors, p.updated(everyRow(0, 1, 2, 3)))
	}
	return a
}

// everyRow returns a square of equal rows, which may serve as the ids of experts.
func everyRow(row ...float32) grid { return grid{side, side, slices.Repeat(row, side)} }

func (p *probe) anyWeight(rows, cols int, format quant.Format) backend.Weight {
	return p.load(p.normal(rows, cols), format).handle
}

// An operation is called with each of its mistakes, and with each of viewMistakes in each tensor.
type operation struct {
	name     string
	tensors  int
	call     func(p *probe, a *arguments)
	mistakes []mistake
}

type mistake struct {
	name  string
	spoil func(p *probe, a *arguments)
}

var operations = []operation{
	{"Alloc", 0, func(p *probe, a *arguments) { p.Free(p.Alloc(a.rows, a.cols)) }, allocMistakes},
	{"Plan", 0, func(p *probe, a *arguments) { p.plan(a.batch) }, batchMistakes},
	{"Write", 1, func(p *probe, a *arguments) { p.Write(a.tensors[0], a.values) }, []mistake{
		{"too few values", func(_ *probe, a *arguments) { a.values = a.values[1:] }},
	}},
	{"Embed", 1, func(p *probe, a *arguments) { p.Embed(a.tensors[0], a.weight, a.indices) },
		slices.Concat(floatWeightMistakes, indexMistakes)},
	{"Gather", 2, func(p *probe, a *arguments) { p.Gather(a.tensors[0], a.tensors[1], a.indices) }, indexMistakes},
	{"Copy", 2, func(p *probe, a *arguments) { p.Copy(a.tensors[0], a.tensors[1]) }, nil},
	{"Sum", 2, func(p *probe, a *arguments) { p.Sum(a.tensors[0], a.tensors[1], false) }, sumMistakes},
	{"RMSNorm", 2, func(p *probe, a *arguments) { p.RMSNorm(a.tensors[0], a.tensors[1], a.vector, 1e-5) },
		append([]mistake{{"a nil vector", func(_ *probe, a *arguments) { a.vector = nil }}}, vectorMistakes...)},
	{"SwiGLU", 3, func(p *probe, a *arguments) { p.SwiGLU(a.tensors[0], a.tensors[1], a.tensors[2]) }, nil},
	{"MatMul", 2, func(p *probe, a *arguments) {
		p.MatMul(a.tensors[1], backend.Product{Dst: a.tensors[0], Weight: a.weight, Bias: a.vector})
	}, slices.Concat(weightMistakes, vectorMistakes)},
	{"MatMulHeads", 2, func(p *probe, a *arguments) { p.MatMulHeads(a.tensors[0], a.tensors[1], a.weight, a.heads) },
		slices.Concat(floatWeightMistakes, headsMistakes)},
	{"Route", 3, func(p *probe, a *arguments) {
		p.Route(backend.Choices{Experts: a.tensors[0], Weights: a.tensors[1]}, a.tensors[2], a.vector, a.routing)
	}, slices.Concat(vectorMistakes, routingMistakes)},
	{"MixExperts", 4, func(p *probe, a *arguments) {
		p.MixExperts(a.tensors[0], a.tensors[1], a.experts, backend.Choices{Experts: a.tensors[2], Weights: a.tensors[3]})
	}, expertsMistakes},
	{"Rotate", 1, func(p *probe, a *arguments) { p.Rotate(a.tensors[0], a.rotary, a.Plan) },
		slices.Concat(rotaryMistakes, planMistakes)},
	{"Store", 2, func(p *probe, a *arguments) { p.Store(a.CacheLayer, a.tensors[0], a.tensors[1]) },
		slices.Concat(cacheMistakes, layerMistakes, planMistakes)},
	{"Attend", 2, func(p *probe, a *arguments) { p.Attend(a.CacheLayer, a.tensors[0], a.tensors[1], 1) },
		slices.Concat(cacheMistakes, layerMistakes, planMistakes)},
	{"MoveSlots", 0, func(p *probe, a *arguments) { p.MoveSlots(a.Cache, []backend.Move{a.move}) },
		slices.Concat(cacheMistakes, moveMistakes)},
}

// foreign is any resource of another backend.
type foreign struct{}

func (foreign) Release()                {}
func (foreign) Shape() (rows, cols int) { return side, side }

var allocMistakes = []mistake{
	{"negative rows", func(_ *probe, a *arguments) { a.rows = -1 }},
	{"negative columns", func(_ *probe, a *arguments) { a.cols = -1 }},
	{"a size that overflows", func(_ *probe, a *arguments) { a.rows = math.MaxInt/2 + 1 }},
}

var batchMistakes = []mistake{
	{"a token is its own parent", func(_ *probe, a *arguments) { a.batch.Parents[1] = 1 }},
	{"a parent below -1", func(_ *probe, a *arguments) { a.batch.Parents[0] = -2 }},
	{"more new tokens than tentative ones", func(_ *probe, a *arguments) { a.batch.New++ }},
	{"negative new tokens", func(_ *probe, a *arguments) { a.batch.New = -1 }},
	{"negative committed tokens", func(_ *probe, a *arguments) { a.batch.Committed = -1 }},
	{"too few pages", func(_ *probe, a *arguments) { a.batch.Committed = backend.PageSize - 1 }},
}

var indexMistakes = []mistake{
	{"a negative index", func(_ *probe, a *arguments) { a.indices[1] = -1 }},
	{"an index past the end", func(_ *probe, a *arguments) { a.indices[1] = side }},
	{"too few indices", func(_ *probe, a *arguments) { a.indices = a.indices[1:] }},
}

var sumMistakes = []mistake{
	{"terms for no rows", func(_ *probe, a *arguments) { a.tensors[0].Rows = 0 }},
	{"two terms and a half", func(p *probe, a *arguments) { a.tensors[1] = p.input(p.normal(2*side+side/2, side)) }},
	{"terms side by side", func(p *probe, a *arguments) { a.tensors[1] = p.input(p.normal(side, 2*side)) }},
	{"no terms of another width", func(p *probe, a *arguments) { a.tensors[1] = p.input(p.normal(0, side+1)) }},
}

var badWeights = []mistake{
	{"a nil weight", func(_ *probe, a *arguments) { a.weight = nil }},
	{"a released weight", func(_ *probe, a *arguments) { a.weight.Release() }},
	{"another backend's weight", func(_ *probe, a *arguments) { a.weight = foreign{} }},
}

var weightMistakes = slices.Concat(badWeights, []mistake{
	{"a weight that lacks a row", func(p *probe, a *arguments) { a.weight = p.anyWeight(side-1, side, quant.F32) }},
	{"a weight that is too wide", func(p *probe, a *arguments) { a.weight = p.anyWeight(side, side+1, quant.F32) }},
})

var floatWeightMistakes = append([]mistake{
	{"a quantized weight", func(p *probe, a *arguments) { a.weight = p.anyWeight(side, side, quant.Int8) }},
	{"a weight quantized to int4", func(p *probe, a *arguments) { a.weight = p.anyWeight(side, side, quant.Int4) }},
}, weightMistakes...)

var vectorMistakes = []mistake{
	{"a released vector", func(_ *probe, a *arguments) { a.vector.Release() }},
	{"another backend's vector", func(_ *probe, a *arguments) { a.vector = foreign{} }},
	{"a matrix for a vector", func(p *probe, a *arguments) { a.vector = p.anyWeight(side, side, quant.F32) }},
	{"a short vector", func(p *probe, a *arguments) { a.vector = p.anyWeight(1, side-1, quant.F32) }},
}

var headsMistakes = []mistake{
	{"no heads", func(_ *probe, a *arguments) { a.heads.Count = 0 }},
	{"heads that do not divide the weight", func(p *probe, a *arguments) {
		a.heads.Count, a.weight = 2, p.anyWeight(2*side+1, side, quant.F32)
	}},
	{"heads that do not divide the rows", func(p *probe, a *arguments) {
		a.heads.Count, a.weight = 3, p.anyWeight(3*side, side, quant.F32)
	}},
	{"rows before the block", func(_ *probe, a *arguments) { a.heads.From, a.heads.To = -1, side-1 }},
	{"rows past the block", func(_ *probe, a *arguments) { a.heads.From, a.heads.To = 1, side+1 }},
	{"rows in reverse", func(_ *probe, a *arguments) { a.heads.From, a.heads.To = side, 0 }},
}

var routingMistakes = []mistake{
	{"a zero rule", func(_ *probe, a *arguments) { a.routing = backend.Routing{} }},
	{"fewer choices than columns", func(_ *probe, a *arguments) { a.routing.Chosen-- }},
	{"groups that do not divide the experts", func(_ *probe, a *arguments) { a.routing.Groups, a.routing.ChosenGroups = 3, 3 }},
	{"too few chosen groups", func(_ *probe, a *arguments) { a.routing.Groups, a.routing.ChosenGroups = 2, 1 }},
	{"a scale of NaN", func(_ *probe, a *arguments) { a.routing.Scale = nan }},
}

var expertsMistakes = []mistake{
	{"nil experts", func(_ *probe, a *arguments) { a.experts = nil }},
	{"released experts", func(_ *probe, a *arguments) { a.experts.Release() }},
	{"another backend's experts", func(_ *probe, a *arguments) { a.experts = foreign{} }},
	{"a weight for experts", func(_ *probe, a *arguments) { a.experts = a.weight }},
	{"an expert's weight was released", func(_ *probe, a *arguments) { a.weight.Release() }},
}

var badIDs = []struct {
	name string
	ids  []float32
}{
	{"a negative id", []float32{-1, 1, 2, 3}},
	{"an id past the end", []float32{0, 1, 2, side}},
	{"a huge id", []float32{0, 1, 2, math.MaxFloat32}},
	{"a fraction for an id", []float32{0, 1, 2, 3.5}},
	{"NaN for an id", []float32{0, 1, 2, nan}},
	{"a repeated id", []float32{0, 1, 1, 3}},
	{"ids out of order", []float32{0, 2, 1, 3}},
}

var rotaryMistakes = []mistake{
	{"a nil table", func(_ *probe, a *arguments) { a.rotary = nil }},
	{"a released table", func(_ *probe, a *arguments) { a.rotary.Release() }},
	{"a cache for a table", func(_ *probe, a *arguments) { a.rotary = a.Cache }},
}

var badPlans = []mistake{
	{"a nil plan", func(_ *probe, a *arguments) { a.Plan = nil }},
	{"a released plan", func(_ *probe, a *arguments) { a.Plan.Release() }},
	{"another backend's plan", func(_ *probe, a *arguments) { a.Plan = foreign{} }},
	{"a plan for no tokens", func(p *probe, a *arguments) { a.Plan = p.plan() }},
}

var planMistakes = slices.Concat(badPlans, []mistake{
	{"a plan for three tokens", func(p *probe, a *arguments) { a.Plan = p.plan(sequence(0, 0, -1, 0, 1)) }},
})

var cacheMistakes = []mistake{
	{"a nil cache", func(_ *probe, a *arguments) { a.Cache = nil }},
	{"a released cache", func(_ *probe, a *arguments) { a.Cache.Release() }},
	{"another backend's cache", func(_ *probe, a *arguments) { a.Cache = foreign{} }},
}

var layerMistakes = []mistake{
	{"a negative layer", func(_ *probe, a *arguments) { a.Layer = -1 }},
	{"a layer past the end", func(_ *probe, a *arguments) { a.Layer = 1 }},
	{"a negative page", func(p *probe, a *arguments) { a.Plan = p.plan(sequence(-1, 0, -1, 0)) }},
	{"a page past the end", func(p *probe, a *arguments) { a.Plan = p.plan(sequence(1, 0, -1, 0)) }},
}

var moveMistakes = []mistake{
	{"from a negative slot", func(_ *probe, a *arguments) { a.move.From = -1 }},
	{"to a negative slot", func(_ *probe, a *arguments) { a.move.To = -1 }},
	{"from a slot past the end", func(_ *probe, a *arguments) { a.move.From = backend.PageSize }},
	{"to a slot past the end", func(_ *probe, a *arguments) { a.move.To = backend.PageSize }},
}
