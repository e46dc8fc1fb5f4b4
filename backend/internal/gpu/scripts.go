package gpu

import (
	"fmt"
	"maps"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

const noToken = -1

// A statePlan has the tables of a [kernels.DeltaArgs].
type statePlan struct {
	planBase
	states                     *states
	scripts, tokens, savedRows int
	sources, targets           sharedParam[kernels.StateRow]
	starts                     sharedParam[int32]
	moves                      sharedParam[kernels.ScriptMove]
}

// A tracer follows scripts on the host, to learn where each row of a window comes from: a token
// of the pass, or memory as it was before. No token then waits for another to be convolved.
type tracer struct {
	*statePlan
	// These have the last that was written to each slot: a window, or the record of a token.
	saved    map[int][]kernels.StateRow
	recorded map[int]int32
}

// PlanStates implements [backend.Recurrent].
func (b *Backend) PlanStates(resource backend.States, scripts []backend.Script) backend.Plan {
	s := held[states](b, resource)
	if _, err := backend.CheckScripts(scripts); err != nil {
		b.fail(fmt.Errorf("in PlanStates, %w", err))
	}
	if !b.ok() {
		return new(statePlan)
	}
	t := tracer{&statePlan{planBase: planBase{b}, states: s, scripts: len(scripts)}, make(map[int][]kernels.StateRow), make(map[int]int32)}
	t.starts.values = []int32{0}
	for _, script := range scripts {
		t.follow(script)
	}
	if t.finish(); !b.ok() {
		return new(statePlan)
	}
	return t.statePlan
}

func (t tracer) follow(script backend.Script) {
	var window []kernels.StateRow // which is only ever appended to, so a saved one may share it
	for _, m := range script {
		move := kernels.ScriptMove{Action: int32(m.Action), Token: noToken}
		switch m.Action {
		case backend.Restore:
			if move.Slot, window = t.states.state(m.Slot), t.saved[m.Slot]; window == nil {
				window = t.states.window(m.Slot)
			}
		case backend.Save:
			move.Slot, t.saved[m.Slot] = t.states.state(m.Slot), slices.Clip(window)
		case backend.Advance:
			if move.Token = int32(t.tokens); m.Slot != backend.NoSlot {
				t.recorded[m.Slot] = move.Token
			}
			window = append(window, kernels.StateRow{Token: move.Token})
			t.sources.values, window = append(t.sources.values, window...), window[1:]
			t.tokens++
		case backend.Replay:
			row := t.states.recordedRow(m.Slot)
			if token, ofThisPass := t.recorded[m.Slot]; ofThisPass {
				move.Token, row = token, kernels.StateRow{Token: token}
			}
			move.Slot, window = t.states.record(m.Slot), append(window, row)[1:]
		}
		t.moves.values = append(t.moves.values, move)
	}
	t.starts.values = append(t.starts.values, int32(len(t.moves.values)))
}

// finish lists what is written, and leaves spare room. So the sizes of a decoding step's tables
// and grids follow from its tokens and scripts alone, and its launches repeat.
func (t tracer) finish() {
	const usualSaves, usualMoves = 2, 32
	s := t.states
	t.targets.values = make([]kernels.StateRow, t.tokens)
	for _, slot := range slices.Sorted(maps.Keys(t.recorded)) {
		t.targets.values[t.recorded[slot]] = storedRow(s.record(slot), 0, s.shape.RecordValues)
	}
	for _, slot := range slices.Sorted(maps.Keys(t.saved)) {
		t.sources.values, t.targets.values = append(t.sources.values, t.saved[slot]...), append(t.targets.values, s.window(slot)...)
	}
	t.savedRows = max(len(t.saved), usualSaves*t.scripts) * (s.Taps - 1)
	t.sources.pad(t.tokens*s.Taps + t.savedRows)
	t.targets.pad(t.tokens + t.savedRows)
	t.moves.pad(2*t.tokens + usualMoves*t.scripts)
}

// A scriptsUse is all that launches know of a statePlan.
type scriptsUse struct {
	scripts, tokens, savedRows int
	sources, targets           kernels.Ptr[kernels.StateRow]
	starts                     kernels.Ptr[int32]
	moves                      kernels.Ptr[kernels.ScriptMove]
}

// sendScripts returns the zero value after a fault, or if the plan is for other states.
func (b *Backend) sendScripts(p *statePlan, s *states) scriptsUse {
	if p.states != s || !b.makeRoom(p.sources.paddedSize()+p.targets.paddedSize()+p.starts.paddedSize()+p.moves.paddedSize()) {
		return scriptsUse{}
	}
	return scriptsUse{p.scripts, p.tokens, p.savedRows, p.sources.sent(b), p.targets.sent(b), p.starts.sent(b), p.moves.sent(b)}
}
