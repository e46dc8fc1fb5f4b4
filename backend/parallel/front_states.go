package parallel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

var _ backend.Recurrent = (*front)(nil)

type states struct {
	handle
	// layer is the layout of one, and counts the number on each stage.
	layer  backend.StateLayout
	counts []int
}

type statePlan struct {
	handle
	states *states
	// layerBytes is what its scripts read and write in one layer.
	layerBytes int64
}

func (f *front) NewStates(layout backend.StateLayout) (backend.States, error) {
	return f.newStates(layout, append(make([]int, f.lastStage()), layout.Layers))
}

func (f *front) newStates(layout backend.StateLayout, counts []int) (backend.States, error) {
	return construct(f, func() (backend.States, error) {
		if i := slices.IndexFunc(f.devices, func(d device) bool { return !d.Recurs }); i >= 0 {
			return nil, fmt.Errorf("%w: recurrent attention on %s", errors.ErrUnsupported, f.devices[i].Name)
		}
		if err := layout.Check(); err != nil {
			return nil, err
		}
		s := &states{handle: f.newHandle(0), layer: layout, counts: counts}
		for stage, layers := range counts {
			if own := layout; layers > 0 {
				own.Layers, s.stages = layers, s.stages|only(stage)
				f.emit(stage, opNewStates, s.id, f.extra(stage, extra{States: &own}))
			}
		}
		s.layer.Layers = 1
		s.count(1)
		return s, nil
	})
}

func (s *states) Release() {
	if s.owner != nil {
		s.count(-1)
		s.handle.Release()
	}
}

func (f *front) PlanStates(resource backend.States, scripts []backend.Script) backend.Plan {
	p, copied := &statePlan{handle: f.newHandle(0), states: held[states](f, resource)}, make([]backend.Script, len(scripts))
	if _, err := backend.CheckScripts(scripts); !f.fail(err) {
		return p
	}
	for i, script := range scripts {
		copied[i], p.layerBytes = slices.Clone(script), p.layerBytes+trafficOf(script, p.states.layer)
	}
	p.stages = p.states.stages
	for stage := range p.stages.each() {
		f.emit(stage, opPlanStates, p.id, p.states.id, f.extra(stage, extra{Scripts: copied}))
	}
	return p
}

// locate returns the stage of a layer, and its number there.
func (f *front) locate(s *states, layer int) (stage, own int) {
	for stage, layers := range s.counts {
		if layer >= 0 && layer < layers {
			return stage, layer
		}
		layer -= layers
	}
	f.require(false, "a layer is outside the states")
	return 0, 0
}

func (f *front) Recur(plan backend.Plan, layer int, dst backend.Tensor, in backend.DeltaInputs, w backend.DeltaWeights) {
	p := held[statePlan](f, plan)
	if f.err != nil {
		return
	}
	stage, layer := f.locate(held[states](f, p.states), layer)
	args := []int{p.id, layer}
	for _, vector := range []backend.Weight{w.QueryTaps, w.KeyTaps, w.ValueTaps, w.Rate, w.Bias, w.Norm} {
		args = append(args, f.optional(stage, vector))
		f.countRead(stage, f.local(vector).bytes, 1)
	}
	if f.record(stage, opRecur, tensors{dst}, tensors{in.Query, in.Key, in.Value, in.Decay, in.Strength, in.Gate}, args...) {
		f.arguments(stage, bitsOf(w.Epsilon))
		f.countRecurrence(stage, p)
	}
}

// RecallState leaves each rank its own heads, so a Read gives those of the stage's first.
func (f *front) RecallState(dst backend.Tensor, resource backend.States, layer, slot int) {
	s := held[states](f, resource)
	stage, layer := f.locate(s, layer)
	f.record(stage, opRecallState, tensors{dst}, nil, s.id, layer, slot)
}
