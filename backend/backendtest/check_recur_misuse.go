package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// misusedStates has no two sizes alike, so that one cannot be checked in place of another.
var misusedStates = backend.StateLayout{Layers: 1, Heads: 2, KeyDim: 3, ValueDim: 5, Taps: 4}

func recurMisuseParts() []part {
	return []part{
		{"misuse/NewStates", checkStatesMisuse}, {"misuse/PlanStates", checkScriptMisuse},
		{"misuse/Recur", checkRecurMisuse}, {"misuse/RecallState", checkRecallStateMisuse},
	}
}

var statesMistakes = []mistake{
	{"nil states", func(_ *probe, a *arguments) { a.states = nil }},
	{"released states", func(_ *probe, a *arguments) { a.states.Release() }},
	{"another backend's states", func(_ *probe, a *arguments) { a.states = foreign{} }},
	{"a cache for states", func(_ *probe, a *arguments) { a.states = a.Cache }},
}

var stateLayerMistakes = []mistake{
	{"a negative layer", func(_ *probe, a *arguments) { a.Layer = -1 }},
	{"a layer past the end", func(_ *probe, a *arguments) { a.Layer = misusedStates.Layers }},
}

func checkStatesMisuse(p *probe) {
	for i := range 5 {
		for _, size := range []int{0, -1, math.MaxInt} {
			l := misusedStates
			*[]*int{&l.Layers, &l.Heads, &l.KeyDim, &l.ValueDim, &l.Taps}[i] = size
			p.stage = fmt.Sprintf("the layout %+v", l)
			p.checkRefused(p.recurrent().NewStates(l))
		}
	}
}

func checkScriptMisuse(p *probe) {
	mistakes := slices.Clone(statesMistakes)
	for _, bad := range []struct {
		name   string
		script script
	}{
		{"an empty script", nil},
		{"no Restore", script{}.advance(0)},
		{"an unknown action", restore(zeros).then(backend.Replay+1, 5)},
		{"a negative slot", restore(-2)},
		{"a slot past the end", restore(zeros).save(backend.MaxSlots)},
		{"a record past the end", restore(zeros).record(0, backend.MaxSlots)},
		{"Save to no slot", restore(zeros).save(backend.NoSlot)},
		{"Replay of no record", restore(zeros).replay(backend.NoSlot)},
		{"a state that another script saves", restore(0)},
		{"a record that another script writes", restore(zeros).replay(1)},
	} {
		mistakes = append(mistakes, mistake{bad.name, func(_ *probe, a *arguments) { a.scripts = append(a.scripts, bad.script) }})
	}
	operation{"PlanStates", 0, func(p *probe, a *arguments) { p.planStates(a.states, a.scripts...) }, mistakes}.checkWith(p, func(a *arguments) {
		a.states, a.scripts = p.newStates(misusedStates), []script{restore(zeros).record(0, 1).save(0)}
	})
}

func checkRecurMisuse(p *probe) {
	valid := restore(zeros).advance(0, 0)
	mistakes := slices.Concat(planMistakes[:3], stateLayerMistakes, []mistake{
		{"released states", func(_ *probe, a *arguments) { a.states.Release() }},
		{"a plan for attention", func(p *probe, a *arguments) { a.Plan = p.plan(a.batch) }},
		{"a plan for three tokens", func(p *probe, a *arguments) { a.Plan = p.planStates(a.states, valid.advance(0)) }},
		{"a plan for no tokens", func(p *probe, a *arguments) { a.Plan = p.planStates(a.states) }},
		{"a plan that failed", func(p *probe, a *arguments) {
			a.Plan = p.planStates(a.states, valid.save(backend.NoSlot))
			_ = p.Sync(p.ctx) // the plan's own fault
		}},
	})
	for i, name := range []string{"QueryTaps", "KeyTaps", "ValueTaps", "Rate", "Bias", "Norm"} {
		for _, m := range deltaWeightMistakes {
			mistakes = append(mistakes, mistake{name + " " + m.name, func(p *probe, a *arguments) {
				w := []*backend.Weight{&a.delta.QueryTaps, &a.delta.KeyTaps, &a.delta.ValueTaps, &a.delta.Rate, &a.delta.Bias, &a.delta.Norm}[i]
				_, cols := (*w).Shape()
				*w = m.replacement(p, cols)
			}})
		}
	}
	if p.variant != (backend.DeltaVariant{}) {
		for _, bad := range []backend.DeltaVariant{
			{}, {HeadsPerKey: -1}, {HeadsPerKey: 3}, {HeadsPerKey: 2}, {HeadsPerKey: 2, HeadDecay: true, LogDecayFloor: 1}, {HeadsPerKey: 2, HeadDecay: true, LogDecayFloor: nan},
		} {
			mistakes = append(mistakes, mistake{fmt.Sprintf("the variant %+v", bad), func(_ *probe, a *arguments) { a.delta.Variant = bad }})
		}
	}
	weights := p.newDeltaRule(misusedStates).handles
	operation{"Recur", deltaInputs + 1, func(p *probe, a *arguments) {
		p.recurrent().Recur(a.Plan, a.Layer, a.tensors[deltaInputs], asDeltaInputs(a.tensors), a.delta)
	}, mistakes}.checkWith(p, func(a *arguments) {
		a.states, a.delta = p.newStates(misusedStates), weights
		a.Plan = p.planStates(a.states, valid)
		for i, width := range inputWidths(misusedStates, p.variant) {
			a.tensors[i] = p.input(p.normal(2, width))
		}
		a.tensors[deltaInputs] = p.output(2, misusedStates.Heads*misusedStates.ValueDim)
	})

	p.stage = "a plan of scripts for Store"
	a := newArguments(p, 2)
	a.Plan = p.planStates(p.newStates(misusedStates), valid)
	p.checkFault(func() { p.Store(a.CacheLayer, a.tensors[0], a.tensors[1]) })
}

var deltaWeightMistakes = []struct {
	name        string
	replacement func(p *probe, cols int) backend.Weight
}{
	{"is nil", func(*probe, int) backend.Weight { return nil }},
	{"is from another backend", func(*probe, int) backend.Weight { return foreign{} }},
	{"was released", func(p *probe, cols int) backend.Weight {
		w := p.anyWeight(1, cols, quant.F32)
		w.Release()
		return w
	}},
	{"is short", func(p *probe, cols int) backend.Weight { return p.anyWeight(1, cols-1, quant.F32) }},
	{"is long", func(p *probe, cols int) backend.Weight { return p.anyWeight(1, cols+1, quant.F32) }},
	{"is a matrix", func(p *probe, cols int) backend.Weight { return p.anyWeight(2, cols, quant.F32) }},
}

func checkRecallStateMisuse(p *probe) {
	operation{"RecallState", 1, func(p *probe, a *arguments) {
		p.recurrent().RecallState(a.tensors[0], a.states, a.Layer, a.slot)
	}, slices.Concat(statesMistakes, stateLayerMistakes, []mistake{
		{"no slot", func(_ *probe, a *arguments) { a.slot = backend.NoSlot }},
		{"a slot past the end", func(_ *probe, a *arguments) { a.slot = backend.MaxSlots }},
	})}.checkWith(p, func(a *arguments) {
		a.states, a.tensors[0] = p.newStates(misusedStates), p.output(misusedStates.Heads, misusedStates.HeadValues())
		p.planStates(a.states, restore(zeros).save(a.slot)) // which claims the slot
	})
}
