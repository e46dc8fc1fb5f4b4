package parallel

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	errs "github.com/eaglet/eaglet/internal/fault"
)

var _ backend.VariantRecurrent = (*group)(nil)

type states struct {
	handle
	// layer is the layout of one layer, and counts is the number of layers on each stage.
	layer  backend.StateLayout
	counts []int
}

type statePlan struct {
	handle
	states *states
	// layerBytes is what its scripts read and write in one layer.
	layerBytes int64
}

// A recurrence is the arguments of Recur, after its plan.
type recurrence struct {
	Layer   int
	Dst     backend.Tensor `op:"dst"`
	Inputs  backend.DeltaInputs
	Weights backend.DeltaWeights
}

func (g *group) DeltaVariants(backend.States) bool {
	return !slices.ContainsFunc(g.devices, func(d device) bool { return !d.DeltaVariants })
}

func (g *group) NewStates(layout backend.StateLayout) (backend.States, error) {
	return g.newStates(layout, append(make([]int, g.lastStage()), layout.Layers))
}

func (g *group) newStates(layout backend.StateLayout, counts []int) (backend.States, error) {
	return construct(g, func() (backend.States, error) {
		if i := slices.IndexFunc(g.devices, func(d device) bool { return !d.Recurs }); i >= 0 {
			return nil, errs.Unsupported("recurrent attention on %s", g.devices[i].Name)
		}
		if err := layout.Check(); err != nil {
			return nil, err
		}
		s := &states{handle: g.newHandle(0), layer: layout, counts: counts}
		for stage, layers := range counts {
			if own := layout; layers > 0 {
				own.Layers, s.stages = layers, s.stages|only(stage)
				g.emitOn(only(stage), opNewStates, payload{States: &own}, s.id)
			}
		}
		s.layer.Layers = 1
		s.occupy(func(u *placement.Usage, _ int, sign int64) {
			u.State += sign * int64(counts[u.Stage]*s.layer.StateBytes())
			u.Record += sign * int64(counts[u.Stage]*s.layer.RecordBytes())
		})
		return s, nil
	})
}

func (g *group) PlanStates(resource backend.States, scripts []backend.Script) backend.Plan {
	p, copied := &statePlan{handle: g.newBriefHandle(), states: held[states](g, resource)}, make([]backend.Script, len(scripts))
	if _, err := backend.CheckScripts(scripts); !g.fail(err) {
		return p
	}
	for i, script := range scripts {
		copied[i], p.layerBytes = slices.Clone(script), p.layerBytes+trafficOf(script, p.states.layer)
	}
	p.stages = p.states.stages
	g.emitOn(p.stages, opPlanStates, payload{Scripts: copied}, p.id, p.states.id)
	return p
}

func (g *group) Recur(plan backend.Plan, layer int, dst backend.Tensor, inputs backend.DeltaInputs, weights backend.DeltaWeights) {
	g.require(weights.Variant == backend.DeltaVariant{} || g.DeltaVariants(nil), "in Recur, a rank runs no variant of the delta rule")
	if p := held[statePlan](g, plan); g.err == nil {
		stage, layer := g.locate(held[states](g, p.states).counts, layer)
		g.recordFields(stage, opRecur, g.operandsOf(recurrence{layer, dst, inputs, weights}), p.id)
		g.countRecurrence(stage, p)
	}
}

// RecallState leaves each rank its own heads, so a Read gives those of the stage's first.
func (g *group) RecallState(dst backend.Tensor, resource backend.States, layer, slot int) {
	s := held[states](g, resource)
	stage, layer := g.locate(s.counts, layer)
	g.record(stage, opRecallState, written(dst), s.id, layer, slot)
}
