package main

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
)

// A kdaPass runs one sequence. It replays the records of so many tokens, runs sure ones, saves the state, and runs drafted ones.
type kdaPass struct {
	name                    string
	replayed, sure, drafted int
}

// script gives each sequence its own slots.
func (p kdaPass) script(sequence int) backend.Script {
	script, firstRecord := backend.Script{{Action: backend.Restore, Slot: sequence}}, sequence*max(p.replayed, p.drafted)
	for i := range p.replayed {
		script = append(script, backend.StateMove{Action: backend.Replay, Slot: firstRecord + i})
	}
	for range p.sure {
		script = append(script, backend.StateMove{Action: backend.Advance, Slot: backend.NoSlot})
	}
	script = append(script, backend.StateMove{Action: backend.Save, Slot: sequence})
	for i := range p.drafted {
		script = append(script, backend.StateMove{Action: backend.Advance, Slot: firstRecord + i})
	}
	return script
}

// layerBytes is the least that one layer must read and write: the state both ways, the records, and each token's inputs and output.
func (p kdaPass) layerBytes(l backend.StateLayout, v backend.DeltaVariant) int {
	keys, decays := v.Columns(l)
	tokenValues := 2*keys + decays + l.Heads*(3*l.ValueDim+1)
	return (2*l.StateBytes()+(p.replayed+p.drafted)*l.RecordBytes())/l.Layers + 4*(p.sure+p.drafted)*tokenValues
}

// timeKDA has the heads of one card, and of each of two.
func (r *report) timeKDA(ctx context.Context) error {
	layout := r.linear.States
	r.printf("Recur alone, in heads of %d by %d. A round replays 4 tokens and runs 5. The bound is the time to move its bytes at the peak.\n", layout.KeyDim, layout.ValueDim)
	r.printf("heads\tpass\ttokens\tµs\tbound\t" + bandwidthHeadings + "\n")
	return r.card.use(func(b backend.Backend) error {
		recurrent, ok := b.(backend.Recurrent)
		if !ok {
			return errors.New("the backend has no recurrent states")
		}
		for _, layout.Heads = range []int{r.linear.States.Heads, r.linear.States.Heads / 2} {
			for _, p := range []kdaPass{{"step", 0, 1, 0}, {"round", 4, 1, 4}, {"prompt", 0, r.chunkTokens, 0}} {
				seconds, err := r.timeKDAPass(ctx, r.maker(b), recurrent, layout, backend.DeltaVariant{}, p)
				if err != nil {
					return err
				}
				bytes := p.layerBytes(layout, backend.DeltaVariant{})
				r.printf("%d\t%s\t%d\t%.1f\t%s\t%s\n", layout.Heads, p.name, p.sure+p.drafted, 1e6*seconds, r.bound(bytes), r.bandwidth(bytes, seconds, noGoal))
			}
		}
		return nil
	})
}

// timeKDAPass returns the time of one layer. Sequences take turns, so that no state stays in the card's cache.
func (r *report) timeKDAPass(ctx context.Context, m *madeup.Maker, b backend.Recurrent, l backend.StateLayout, v backend.DeltaVariant, p kdaPass) (float64, error) {
	defer m.Release()
	states := m.Hold(b.NewStates(l))
	tokens, values := p.sure+p.drafted, l.Heads*l.ValueDim
	keys, decays := v.Columns(l)
	weights := backend.DeltaWeights{
		QueryTaps: m.Vector(keys*l.Taps, 0.5), KeyTaps: m.Vector(keys*l.Taps, 0.5), ValueTaps: m.Vector(values*l.Taps, 0.5),
		Rate: m.Vector(l.Heads, -1), Bias: m.Vector(decays, -2), Norm: m.Vector(l.ValueDim, 1), Epsilon: 1e-5, Variant: v,
	}
	dst, inputs := m.Tensor(tokens, values), backend.DeltaInputs{
		Query: m.Gaussian(tokens, keys), Key: m.Gaussian(tokens, keys), Value: m.Gaussian(tokens, values),
		Decay: m.Gaussian(tokens, decays), Strength: m.Gaussian(tokens, l.Heads), Gate: m.Gaussian(tokens, values),
	}
	if m.Err != nil {
		return 0, m.Err
	}
	plan := func(script backend.Script) backend.Plan {
		return m.Hold(b.PlanStates(states, []backend.Script{script}), nil)
	}
	plans := make([]backend.Plan, (r.rotationBytes+l.StateBytes()-1)/l.StateBytes())
	for sequence := range plans {
		// A first pass from zeros writes all that the timed ones read.
		opening := kdaPass{sure: p.sure, drafted: p.drafted}.script(sequence)
		opening[0].Slot = backend.NoSlot
		first := plan(opening)
		for layer := range l.Layers {
			b.Recur(first, layer, dst, inputs, weights)
		}
		plans[sequence] = plan(p.script(sequence))
	}
	return r.secondsEach(ctx, m, len(plans)*l.Layers, func(turn int) { b.Recur(plans[turn/l.Layers], turn%l.Layers, dst, inputs, weights) })
}
