package gpu

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

// checkMixing compares [kernels.Mix] with the separate kernels, on an expert of each kind that has passed its
// own check. Its blocks are few enough to start together, so some must wait for the others.
func (t *selfCheck) checkMixing() {
	const size, tokens, chosen, rounds = kernels.StepCols, 5, 4, 2
	var held []backend.Resource
	defer func() {
		for _, r := range held {
			r.Release()
		}
	}()
	load := func(s sample) backend.Weight {
		w, err := t.Load(s.Matrix, backend.LoadOptions{Quantize: s.quantize})
		if t.err = cmp.Or(t.err, err); err == nil {
			held = append(held, w)
		}
		return w
	}
	var experts []backend.Expert
	all := samples(t.values(size*size), size)
	for _, s := range all {
		if w := load(s); t.err == nil && !t.plain[kernels.Streamed(w.(*weight).matrix.Kind)] {
			experts = append(experts, backend.Expert{Gate: w, Up: w, Down: w})
		}
	}
	if t.err != nil || len(experts) < chosen {
		t.plain[kernels.Mix] = true
		return
	}
	firstRows := func(rows int) backend.Weight {
		s := all[0]
		s.Rows, s.Data = rows, s.Data[:rows*size*s.Format.FloatBytes()]
		return load(s)
	}
	o := op.Mixture{Router: firstRows(len(experts)), Routing: backend.Routing{Chosen: chosen, Scale: 1}, Shared: experts[0]}
	list, err := t.NewExperts(experts)
	if t.err = cmp.Or(t.err, err); err == nil {
		o.Experts, held = list, append(held, list)
	}
	run := func() []float32 {
		return t.result(tokens, size, func(dst backend.Tensor) {
			o.Dst = dst
			t.RunOp(o)
		})
	}
	// A second round finds the counters as the first left them, and its memory full of other values. It has every further part.
	for i := 0; i < rounds && t.err == nil && !t.plain[kernels.Mix]; i++ {
		o.X = t.input(tokens, size)
		t.expect(kernels.Mix, run(), t.plainly(kernels.Mix, run), 0)
		t.Free(o.X)
		if i == 0 {
			o.SharedGate, o.Biases = firstRows(1), op.ExpertBiases{Gate: o.Router, Up: o.Router, Down: o.Router}
			o.Activation = op.Activation{Limit: 4, Alpha: 1.7, UpOffset: 1, GateCap: 3, UpCap: 5}
		}
	}
}
