package backendtest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// A stateTree is a forest of tokens for a [backend.Recurrent]. It first runs each token alone, from its
// parent's state, against the reference. Every other way to reach the token must then give those bits.
type stateTree struct {
	*probe
	backend.StateLayout
	parents []int
	layers  []*stateTreeLayer
	states  backend.States
	passes  int
}

type stateTreeLayer struct {
	rule deltaRule
	// These have a row for each token.
	inputs  [deltaInputs]grid
	outputs grid
	// after has the state that each token leaves. slots and records say which token is in each.
	after          map[int]grid
	slots, records map[int]int
}

// noToken is the parent of a root, and what a state of zeros has seen last.
const noToken = -1

// A move is a [backend.StateMove], with the token that it advances.
type move struct {
	backend.StateMove
	token int
}

type script []move

func restore(slot int) script {
	return script{{StateMove: backend.StateMove{Action: backend.Restore, Slot: slot}}}
}

func (s script) then(action backend.StateAction, slots ...int) script {
	for _, slot := range slots {
		s = append(slices.Clip(s), move{StateMove: backend.StateMove{Action: action, Slot: slot}})
	}
	return s
}

func (s script) restore(slot int) script      { return s.then(backend.Restore, slot) }
func (s script) save(slots ...int) script     { return s.then(backend.Save, slots...) }
func (s script) replay(records ...int) script { return s.then(backend.Replay, records...) }

func (s script) record(token, record int) script {
	s = s.then(backend.Advance, record)
	s[len(s)-1].token = token
	return s
}

// advance keeps no records.
func (s script) advance(tokens ...int) script {
	for _, token := range tokens {
		s = s.record(token, backend.NoSlot)
	}
	return s
}

func (p *probe) recurrent() backend.Recurrent { return p.Backend.(backend.Recurrent) }

func (p *probe) newStates(layout backend.StateLayout) backend.States {
	states, err := p.recurrent().NewStates(layout)
	must(err)
	return hold(p, states)
}

func (p *probe) planStates(states backend.States, scripts ...script) backend.Plan {
	lent := make([]backend.Script, len(scripts))
	for i, s := range scripts {
		for _, m := range s {
			lent[i] = append(lent[i], m.StateMove)
		}
	}
	plan := p.recurrent().PlanStates(states, lent)
	for _, s := range lent {
		fill(s, backend.StateMove{Action: backend.Restore, Slot: backend.NoSlot})
	}
	if plan == nil { // bad scripts need not give one
		return nil
	}
	return hold(p, plan)
}

// newStateTree makes inputs, which the caller may change before establish. Parents come before their children.
func (p *probe) newStateTree(layout backend.StateLayout, parents ...int) *stateTree {
	t := &stateTree{probe: p, StateLayout: layout, parents: parents}
	for range layout.Layers {
		layer := &stateTreeLayer{
			rule: p.newDeltaRule(layout), after: map[int]grid{noToken: filled(layout.Heads, layout.HeadValues(), 0)},
			slots: map[int]int{}, records: map[int]int{},
		}
		for i, width := range inputWidths(layout, p.variant) {
			layer.inputs[i] = p.normal(len(parents), width)
		}
		// Decay is weak, so that a mistake in an early token still shows in a late one.
		for i := range layer.inputs[decayInput].values {
			layer.inputs[decayInput].values[i] -= 4
		}
		t.layers = append(t.layers, layer)
	}
	return t
}

// establish runs each token alone, in states of its own, and leaves fresh ones for pass.
func (t *stateTree) establish() *stateTree {
	t.states = t.newStates(t.StateLayout)
	for token, parent := range t.parents {
		plan := t.planStates(t.states, restore(parent).advance(token).save(token))
		for i, layer := range t.layers {
			t.stage = fmt.Sprintf("token %d alone, layer %d", token, i)
			output := t.result(t.recur(plan, i, token))
			state := t.result(t.recall(i, token))
			t.freeViews()
			t.checkStep(layer, token, output, state)
			layer.outputs.extend(output)
			layer.after[token] = state
		}
	}
	t.states = t.newStates(t.StateLayout)
	return t
}

func (t *stateTree) checkStep(layer *stateTreeLayer, token int, output, state grid) {
	wantOutput, wantState := make(expectation, t.Heads), make(expectation, t.Heads)
	for head, before := range layer.after[t.parents[token]].table() {
		var in [deltaInputs][]float64
		for i, all := range layer.inputs {
			in[i] = layer.rule.ofHead(grid{1, all.cols, all.row(token)}.table()[0], i, head)
		}
		wantOutput[head], wantState[head] = layer.rule.step(head, before, in)
	}
	stage := t.stage
	t.stage = stage + ", the state by head"
	wantState.check(state)
	t.stage = stage + ", the output by head"
	wantOutput.check(grid{t.Heads, t.ValueDim, output.values})
}

func (t *stateTree) recur(plan backend.Plan, layer int, tokens ...int) backend.Tensor {
	// Within three passes each tensor has gaps, and any two differ in that.
	strided := func(tensor int) bool { return (tensor+1)>>(t.passes%3)&1 == 1 }
	var inputs []backend.Tensor
	for i, all := range t.layers[layer].inputs {
		t.strided = strided(i)
		inputs = append(inputs, t.input(all.gather(tokens)))
	}
	t.strided = strided(deltaInputs)
	dst := t.output(len(tokens), t.Heads*t.ValueDim)
	t.recurrent().Recur(plan, layer, dst, asDeltaInputs(inputs), t.layers[layer].rule.handles)
	return dst
}

func (t *stateTree) recall(layer, slot int) backend.Tensor {
	t.strided = !t.strided
	dst := t.output(t.Heads, t.HeadValues())
	t.recurrent().RecallState(dst, t.states, layer, slot)
	return dst
}

// pass runs scripts in all layers.
func (t *stateTree) pass(scripts ...script) { t.passIn(0, t.Layers, scripts...) }

// passIn runs scripts in the layers from up to to. It checks their outputs, and all that was ever saved in any layer.
func (t *stateTree) passIn(from, to int, scripts ...script) {
	t.passes++
	t.stage = fmt.Sprint("pass ", t.passes)
	plan := t.planStates(t.states, scripts...)
	var tokens []int
	var outputs []backend.Tensor
	for i := from; i < to; i++ {
		tokens = t.layers[i].follow(scripts)
		outputs = append(outputs, t.recur(plan, i, tokens...))
	}
	t.sync()
	plan.Release()
	const alone = "when each token ran alone"
	for i, dst := range outputs {
		t.stage = fmt.Sprintf("pass %d, layer %d, the outputs", t.passes, from+i)
		checkBits(t.result(dst), t.layers[from+i].outputs.gather(tokens), alone)
	}
	t.freeViews()
	for i, layer := range t.layers {
		for _, slot := range slices.Sorted(maps.Keys(layer.slots)) {
			t.stage = fmt.Sprintf("pass %d, layer %d, slot %d", t.passes, i, slot)
			checkBits(t.result(t.recall(i, slot)), layer.after[layer.slots[slot]], alone)
			t.freeViews()
		}
	}
}

// follow notes what scripts save and record, and returns the tokens that they advance.
func (layer *stateTreeLayer) follow(scripts []script) (tokens []int) {
	layer.slots[backend.NoSlot] = noToken
	defer delete(layer.slots, backend.NoSlot)
	var last int
	for _, m := range slices.Concat(scripts...) {
		switch m.Action {
		case backend.Restore:
			last = layer.slots[m.Slot]
		case backend.Save:
			layer.slots[m.Slot] = last
		case backend.Advance:
			last, layer.records[m.Slot], tokens = m.token, m.token, append(tokens, m.token)
		case backend.Replay:
			last = layer.records[m.Slot]
		}
	}
	return tokens
}
