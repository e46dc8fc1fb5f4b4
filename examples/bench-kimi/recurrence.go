package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/quant"
)

var recurrentContexts = []int{1 << 10, 10 << 10, 100 << 10}

// timeRecurrence decodes a token with one KDA layer, from states that have really run each length of context.
func timeRecurrence(ctx context.Context, w *madeup.Maker) (string, error) {
	const chunk = 1 << 10
	b, l := w.Backend.(backend.Recurrent), linear.States
	l.Layers = 1
	states, width := w.Hold(b.NewStates(l)), l.Heads*l.KeyDim
	taps := w.Vector(l.Taps*width, 0.5)
	weights := backend.DeltaWeights{
		QueryTaps: taps, KeyTaps: taps, ValueTaps: taps, Rate: w.Vector(l.Heads, 0), Bias: w.Vector(width, -3), Norm: w.Vector(l.ValueDim, 1), Epsilon: 1e-5,
	}
	inputs, dst := w.Gaussian(chunk, 5*width+l.Heads), w.Tensor(chunk, width)
	advance := func(from, to, tokens int) {
		script := slices.Repeat(backend.Script{{Action: backend.Advance, Slot: backend.NoSlot}}, tokens+2)
		script[0], script[tokens+1] = backend.StateMove{Action: backend.Restore, Slot: from}, backend.StateMove{Action: backend.Save, Slot: to}
		plan := b.PlanStates(states, []backend.Script{script})
		defer plan.Release()
		part := func(i int) backend.Tensor {
			return inputs.Slice(0, tokens).Columns(i*width, min((i+1)*width, inputs.Cols))
		}
		b.Recur(plan, 0, dst.Slice(0, tokens), backend.DeltaInputs{Query: part(0), Key: part(1), Value: part(2), Decay: part(3), Gate: part(4), Strength: part(5)}, weights)
	}
	for slot, from, done := 0, backend.NoSlot, 0; slot < len(recurrentContexts) && ctx.Err() == nil; slot++ {
		for ; done < recurrentContexts[slot]; from, done = slot, done+chunk {
			advance(from, slot, chunk)
		}
	}

	// The four large matrices stand for the rest of the layer, and push the state out of the processor's cache.
	wide := madeup.Maker{Backend: w.Backend, Stock: madeup.NewStock(0, 2*4*width*linear.Hidden), Arithmetic: arithmetic}
	defer wide.Release()
	x, projection := w.Gaussian(1, linear.Hidden), backend.Product{Dst: w.Tensor(1, 4*width), Weight: wide.Matrix(quant.BF16, 4*width, linear.Hidden)}
	layers, recurrences := make([][]float64, len(recurrentContexts)), make([][]float64, len(recurrentContexts))
	for range *repeats {
		for slot := range recurrentContexts {
			projecting, first := seconds(ctx, w, func() { w.MatMul(x, projection) })
			recurring, second := seconds(ctx, w, func() { advance(slot, slot, 1) })
			if err := cmp.Or(w.Err, wide.Err, first, second); err != nil {
				return "", err
			}
			layers[slot], recurrences[slot] = append(layers[slot], projecting+recurring), append(recurrences[slot], recurring)
		}
	}
	text := "KDA context\tlayer, ms\tof which recurrence\n"
	for slot, tokens := range recurrentContexts {
		text += fmt.Sprintf("%dK\t%.2f\t%.3f\n", tokens>>10, 1e3*measure.Median(layers[slot]), 1e3*measure.Median(recurrences[slot]))
	}
	return text, nil
}
