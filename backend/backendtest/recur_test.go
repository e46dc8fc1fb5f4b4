package backendtest

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

const aloneBits = "when each token ran alone"

type stateMove = backend.StateMove

// A recurCall has the arguments of Recur, and what its plan was made from.
type recurCall struct {
	backend.Backend
	backend.DeltaInputs
	backend.DeltaWeights
	layout  backend.StateLayout
	scripts []backend.Script
	layer   int
	dst     tensor
}

// A stateDefect spoils one or more steps of a correct [backend.Recurrent].
type stateDefect struct {
	layout        func(l *backend.StateLayout)
	script        func(s backend.Script) backend.Script
	before, after func(c *recurCall)
	recall        func(layer, slot *int)
	recalled      func(l backend.StateLayout, values []float32)
}

type faultyStates struct {
	backend.Backend
	defect  stateDefect
	layouts map[backend.States]backend.StateLayout
	plans   map[backend.Plan]recurCall
}

func withStateDefect(b backend.Backend, defect stateDefect) *faultyStates {
	return &faultyStates{b, defect, map[backend.States]backend.StateLayout{}, map[backend.Plan]recurCall{}}
}

func (f *faultyStates) sound() backend.Recurrent { return f.Backend.(backend.Recurrent) }

func (*faultyStates) DeltaVariants(backend.States) bool { return true }

func (f *faultyStates) NewStates(layout backend.StateLayout) (backend.States, error) {
	if f.defect.layout != nil {
		f.defect.layout(&layout)
	}
	states, err := f.sound().NewStates(layout)
	f.layouts[states] = layout
	return states, err
}

func (f *faultyStates) PlanStates(states backend.States, scripts []backend.Script) backend.Plan {
	call := recurCall{Backend: f.Backend, layout: f.layouts[states]}
	for _, s := range scripts {
		if s = slices.Clone(s); f.defect.script != nil {
			s = f.defect.script(s)
		}
		call.scripts = append(call.scripts, s)
	}
	plan := f.sound().PlanStates(states, call.scripts)
	f.plans[plan] = call
	return plan
}

func (f *faultyStates) Recur(plan backend.Plan, layer int, dst tensor, inputs backend.DeltaInputs, weights backend.DeltaWeights) {
	c := f.plans[plan]
	c.layer, c.dst, c.DeltaInputs, c.DeltaWeights = layer, dst, inputs, weights
	if f.defect.before != nil {
		f.defect.before(&c)
	}
	f.sound().Recur(plan, c.layer, c.dst, c.DeltaInputs, c.DeltaWeights)
	if f.defect.after != nil {
		f.defect.after(&c)
	}
}

func (f *faultyStates) RecallState(dst tensor, states backend.States, layer, slot int) {
	if f.defect.recall != nil {
		f.defect.recall(&layer, &slot)
	}
	f.sound().RecallState(dst, states, layer, slot)
	if f.defect.recalled != nil {
		values := fetch(f, dst)
		for head := range values.rows {
			f.defect.recalled(f.layouts[states], values.row(head))
		}
		f.Write(dst, values.values)
	}
}

func fetch(b backend.Backend, src tensor) grid {
	g := filled(src.Rows, src.Cols, 0)
	must(b.Read(context.Background(), src, g.values))
	return g
}

// changed returns a copy of src with each value changed.
func (c *recurCall) changed(src tensor, change func(float32) float32) tensor {
	g, dst := fetch(c, src), c.Alloc(src.Rows, src.Cols)
	for i, value := range g.values {
		g.values[i] = change(value)
	}
	c.Write(dst, g.values)
	return dst
}

func changesInput(input int, change func(float32) float32) stateDefect {
	return stateDefect{before: func(c *recurCall) {
		t := []*tensor{&c.Query, &c.Key, &c.Value, &c.Decay, &c.Strength, &c.Gate}[input]
		*t = c.changed(*t, change)
	}}
}

// differsWhen moves the outputs by one unit in the last place, which the reference cannot see.
func differsWhen(applies func(c *recurCall) bool) stateDefect {
	return stateDefect{after: func(c *recurCall) {
		if applies(c) {
			c.Copy(c.dst, c.changed(c.dst, func(x float32) float32 { return math.Nextafter32(x, 0) }))
		}
	}}
}

// changesMoves lets change see the moves before each one, as they were given.
func changesMoves(change func(before backend.Script, m stateMove) []stateMove) stateDefect {
	return stateDefect{script: func(s backend.Script) (changed backend.Script) {
		for i, m := range s {
			changed = append(changed, change(s[:i], m)...)
		}
		return changed
	}}
}

func dropsMove(drop func(before backend.Script, m stateMove) bool) stateDefect {
	return changesMoves(func(before backend.Script, m stateMove) []stateMove {
		if drop(before, m) {
			return nil
		}
		return []stateMove{m}
	})
}

func hasAction(s backend.Script, action backend.StateAction) bool {
	return slices.ContainsFunc(s, func(m stateMove) bool { return m.Action == action })
}

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }

func withoutNaN(x float32) float32 {
	if isNaN(x) {
		return 0
	}
	return x
}

type plantedStateDefect struct {
	name, part, complaint string
	defect                stateDefect
}

func requireCaught(t *testing.T, tests []plantedStateDefect) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			require.NoError(t, checkOnly(t, withStateDefect(correct(t), stateDefect{}), test.part, false))
			for _, matrixUnits := range []bool{false, true} {
				require.ErrorContains(t, checkOnly(t, withStateDefect(correct(t), test.defect), test.part, matrixUnits), test.complaint)
			}
		})
	}
}

func TestCheckCatchesWrongRecurrences(t *testing.T) {
	const extremes = "Recur/extremes/11 by 37"
	slightlyMore := func(x float32) float32 { return x * 1.001 }
	requireCaught(t, []plantedStateDefect{
		{"decay is a little off", "Recur/128 by 128", wrongValue, changesInput(decayInput, slightlyMore)},
		{"strength is a little off", "Recur/128 by 128", wrongValue, changesInput(strengthInput, slightlyMore)},
		{"the gate is rounded to BF16", extremes, wrongValue, changesInput(gateInput, func(x float32) float32 {
			return filled(1, 1, x).rounded(quant.BF16).values[0]
		})},
		{"strong decay is capped", extremes, wrongValue, changesInput(decayInput, func(x float32) float32 { return min(x, 20) })},
		{"weak decay has a floor", extremes, wrongValue, changesInput(decayInput, func(x float32) float32 { return max(x, -10) })},
		{"the gate has a floor", extremes, wrongValue, changesInput(gateInput, func(x float32) float32 { return max(x, -30) })},
		{"epsilon is fixed", extremes, wrongValue, stateDefect{before: func(c *recurCall) { c.Epsilon = 1e-5 }}},
		{"keys use the queries' taps", extremes, wrongValue, stateDefect{before: func(c *recurCall) { c.KeyTaps = c.QueryTaps }}},
		{"a stride is ignored", "Recur/chunks/5 by 3", "is NaN", stateDefect{before: func(c *recurCall) { c.Decay.Stride = c.Decay.Cols }}},
		{"keys take the queries' stride", "Recur/chunks/5 by 3", aloneBits, stateDefect{before: func(c *recurCall) { c.Key.Stride = min(c.Key.Stride, c.Query.Stride) }}},
		{"an input is used as scratch", extremes, strayWrite, stateDefect{after: func(c *recurCall) { c.Copy(c.Gate, c.dst) }}},
		{"the matrix is recalled by column", "Recur/128 by 128", wrongValue, stateDefect{recalled: func(l backend.StateLayout, values []float32) {
			for i, value := range slices.Concat(grid{l.KeyDim, l.ValueDim, values}.table().transposed()...) {
				values[i] = float32(value)
			}
		}}},
		{"the window is recalled newest first", "Recur/extremes/67 by 97", wrongValue, stateDefect{recalled: func(l backend.StateLayout, values []float32) {
			window := values[l.KeyDim*l.ValueDim:]
			copy(window, slices.Concat(window[l.Channels():], window[:l.Channels()]))
		}}},
		{"the floor is ignored", "Recur/variant/bounded", wrongValue, stateDefect{before: func(c *recurCall) { c.Variant.LogDecayFloor = 0 }}},
		{"the floor is a little off", "Recur/variant/bounded", wrongValue, stateDefect{before: func(c *recurCall) { c.Variant.LogDecayFloor *= 1.001 }}},
		{"the gate is always a sigmoid", "Recur/variant/SiLU", wrongValue, stateDefect{before: func(c *recurCall) { c.Variant.SiLUGate = false }}},
		{"NaN in decay is hidden", "Recur/NaN", wantsNaN, changesInput(decayInput, withoutNaN)},
		{"NaN in the gate is hidden", "Recur/NaN", wantsNaN, changesInput(gateInput, withoutNaN)},
	})
}

func TestCheckCatchesWrongScripts(t *testing.T) {
	anyScript := func(test func(backend.Script) bool) stateDefect {
		return differsWhen(func(c *recurCall) bool { return slices.ContainsFunc(c.scripts, test) })
	}
	requireCaught(t, []plantedStateDefect{
		{"a kernel by batch", "Recur/chunks", aloneBits, differsWhen(func(c *recurCall) bool { return len(c.scripts) > 1 })},
		{"a chunked form for prompts", "Recur/prompt", aloneBits, differsWhen(func(c *recurCall) bool { return c.dst.Rows > 64 })},
		{"replay rounds otherwise", "Recur/128 by 128", aloneBits, anyScript(func(s backend.Script) bool { return hasAction(s, backend.Replay) })},
		{"a tree is a chain", "Recur/tree", aloneBits, dropsMove(func(before backend.Script, m stateMove) bool {
			return m.Action == backend.Restore && len(before) > 0
		})},
		{"a replayed record is not written again", "Recur/tree", aloneBits, changesMoves(func(before backend.Script, m stateMove) []stateMove {
			if m.Action == backend.Advance && slices.Contains(before, stateMove{Action: backend.Replay, Slot: m.Slot}) {
				m.Slot = backend.NoSlot
			}
			return []stateMove{m}
		})},
		{"a script without tokens does nothing", "Recur/tree", aloneBits, stateDefect{script: func(s backend.Script) backend.Script {
			if !hasAction(s, backend.Advance) {
				return s[:1]
			}
			return s
		}}},
		{"only the first Save counts", "Recur/saves", aloneBits, dropsMove(func(before backend.Script, m stateMove) bool {
			return m.Action == backend.Save && hasAction(before, backend.Save)
		})},
		{"the restored slot is not saved", "Recur/saves", aloneBits, dropsMove(func(before backend.Script, m stateMove) bool {
			return m.Action == backend.Save && before[0].Slot == m.Slot
		})},
		{"work is done in the restored slot", "Recur/128 by 128", aloneBits, changesMoves(func(before backend.Script, m stateMove) []stateMove {
			if m.Action == backend.Advance && m.Slot != backend.NoSlot {
				return []stateMove{m, {Action: backend.Save, Slot: 0}}
			}
			return []stateMove{m}
		})},
		{"slots have 8 bits", "Recur/many slots", aloneBits, stateDefect{
			script: changesMoves(func(_ backend.Script, m stateMove) []stateMove {
				m.Slot %= 256
				return []stateMove{m}
			}).script,
			recall: func(_, slot *int) { *slot %= 256 },
		}},
		{"layers share their states", "Recur/layers", "layer", stateDefect{
			before: func(c *recurCall) { c.layer = 0 }, recall: func(layer, _ *int) { *layer = 0 },
		}},
		{"zeros do not replace NaN", "Recur/NaN", aloneBits, dropsMove(func(before backend.Script, m stateMove) bool {
			return m == stateMove{Action: backend.Restore, Slot: backend.NoSlot} && len(before) > 0
		})},
		{"NaN reaches other scripts", "Recur/NaN", "is NaN", stateDefect{after: func(c *recurCall) {
			if len(c.scripts) > 1 && slices.ContainsFunc(fetch(c, c.dst).values, isNaN) {
				c.Write(c.dst.Slice(0, 1).Columns(0, 1), []float32{nan})
			}
		}}},
	})
}

func TestCheckCatchesToleratedMisuseOfStates(t *testing.T) {
	const unreported = "no fault was reported"
	requireCaught(t, []plantedStateDefect{
		{"no taps are one", "misuse/NewStates", "accepted", stateDefect{layout: func(l *backend.StateLayout) { l.Taps = max(l.Taps, 1) }}},
		{"Save to no slot is skipped", "misuse/PlanStates", unreported, dropsMove(func(_ backend.Script, m stateMove) bool {
			return m == stateMove{Action: backend.Save, Slot: backend.NoSlot}
		})},
		{"the layer is clamped", "misuse/Recur", unreported, stateDefect{before: func(c *recurCall) { c.layer = 0 }}},
		{"a missing bias panics", "misuse/Recur", "panic", stateDefect{before: func(c *recurCall) { c.Bias.Shape() }}},
		{"the slot is clamped", "misuse/RecallState", unreported, stateDefect{recall: func(_, slot *int) { *slot = max(*slot, 0) }}},
	})
}

// keptScripts plans only when it must run, from the caller's own slices.
type keptScripts struct{ *faultyStates }

type latePlan struct {
	foreign
	states  backend.States
	scripts []backend.Script
}

func (keptScripts) PlanStates(states backend.States, scripts []backend.Script) backend.Plan {
	return latePlan{states: states, scripts: scripts}
}

func (k keptScripts) Recur(plan backend.Plan, layer int, dst tensor, inputs backend.DeltaInputs, weights backend.DeltaWeights) {
	late := plan.(latePlan)
	k.sound().Recur(k.sound().PlanStates(late.states, late.scripts), layer, dst, inputs, weights)
}

func TestCheckCatchesKeptScripts(t *testing.T) {
	require.ErrorContains(t, checkOnly(t, keptScripts{withStateDefect(correct(t), stateDefect{})}, "Recur/layers", false), "do not fit")
}
