package backendtest

import (
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

func repeatParts() []part {
	return []part{
		{"Repeat/other plans and tensors", checkRepeatedPasses},
		{"misuse/Repeat/released weight", func(p *probe) { checkReleaseInRoutine(p, func(l layer) { l.weight.Release() }) }},
		{"misuse/Repeat/released cache", func(p *probe) { checkReleaseInRoutine(p, func(l layer) { l.cache.Release() }) }},
		{"misuse/Repeat/released rotary", func(p *probe) { checkReleaseInRoutine(p, func(l layer) { l.rotary.Release() }) }},
	}
}

const layerCols, layerPages = 16, 12

// A layer is attention that uses every part of a plan, with a tensor and indices of its own.
type layer struct {
	*probe
	weight backend.Weight
	rotary backend.Rotary
	cache  backend.Cache
}

// newLayers returns two that differ only in their caches.
func newLayers(p *probe) (first, second layer) {
	layout := backend.CacheLayout{Pages: layerPages, Layers: 1, Heads: 1, KeyDim: layerCols, ValueDim: layerCols, Format: quant.F16}
	first = layer{
		probe: p, weight: p.load(p.normal(layerCols, layerCols), quant.BF16).handle, cache: p.newCache(layout),
		rotary: p.newRotary(backend.RotaryTable{Frequencies: p.normal(1, layerCols/2).values, Scale: 1}),
	}
	second = first
	second.cache = p.newCache(layout)
	return first, second
}

func (l layer) queue(dst, x backend.Tensor, plan backend.Plan) {
	at, keys, reversed := backend.CacheLayer{Cache: l.cache, Plan: plan}, l.Alloc(x.Rows, layerCols), make([]int, x.Rows)
	defer l.Free(keys)
	for i := range reversed {
		reversed[i] = x.Rows - 1 - i
	}
	l.MatMul(x, backend.Product{Dst: keys, Weight: l.weight})
	l.Rotate(keys, l.rotary, plan)
	l.Store(at, keys, x)
	l.Attend(at, x, keys, 0.05)
	l.Gather(dst, x, reversed)
}

// pass runs the layer for some inputs, which it overwrites. A bystander is allocated just before, and must stay as it was.
func (l layer) pass(inputs grid, s backend.Sequence, repeats bool, bystanderRows int) grid {
	defer l.freeViews()
	x, dst, plan := l.updated(inputs), l.output(inputs.rows, layerCols), l.Plan(backend.Batch{s})
	defer plan.Release()
	if bystanderRows > 0 {
		l.input(l.normal(bystanderRows, layerCols))
	}
	if work := func() { l.queue(dst, x, plan) }; repeats {
		op.Repeat(l.Backend, op.Routine{Key: l, Tensors: []backend.Tensor{dst, x}, Plans: []backend.Plan{plan}}, work)
	} else {
		work()
	}
	return l.result(dst)
}

// checkRepeatedPasses grows a text over pages in no order, by chains and trees of several sizes.
func checkRepeatedPasses(p *probe) {
	repeated, direct := newLayers(p)
	s := backend.Sequence{Pages: p.random.Perm(layerPages)}
	chain, tree := chainParents(4), []int{-1, 0, 1, 0}
	for i, parents := range [][]int{chain, chain, chain, chain, tree, chain, chain, {-1}, chainParents(150), chain, chain, tree, tree, chain, chain} {
		p.stage, p.strided, s.Parents, s.New = fmt.Sprint("pass ", i), i == 10, parents, len(parents)
		inputs, bystanderRows := p.normal(s.New, layerCols), 0
		if i == 3 || i == 13 {
			bystanderRows = 40
		}
		checkBits(repeated.pass(inputs, s, true, bystanderRows), direct.pass(inputs, s, false, 0), "without a routine")
		s.Committed += max(s.New-1, 1)
	}
}

func checkReleaseInRoutine(p *probe, release func(layer)) {
	l, _ := newLayers(p)
	x, dst := l.updated(l.normal(1, layerCols)), l.output(1, layerCols)
	repeat := func() {
		plan := l.plan(sequence(0, 0, -1))
		op.Repeat(l.Backend, op.Routine{Key: l, Tensors: []backend.Tensor{dst, x}, Plans: []backend.Plan{plan}}, func() { l.queue(dst, x, plan) })
	}
	for range 3 {
		repeat()
		l.sync()
	}
	release(l)
	l.checkFault(repeat)
}
