package parallel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	errs "github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
)

type weight struct {
	handle
	stage      int
	rows, cols int
	use        use
	exact      bool
	parts      []span
	bytes      []int64 // on each rank of the stage
}

func (w *weight) Shape() (rows, cols int) { return w.rows, w.cols }

type expertList struct {
	handle
	stage, experts int
	summed, exact  bool
	bytes          []int64
}

// loading is the state of the loads since the last Sync.
type loading struct {
	// refusal is a refused split. It is held back until Sync, so that the sizeFilter sees all the weights. No more
	// weights are read meanwhile.
	refusal    *SplitError
	sizeFilter sizeFilter
	// unsent has a function for each weight whose load has not been sent yet, to call if the ranks copy that weight.
	unsent      map[int]func()
	unsentBytes int64
}

func (l *loading) endLoading() error {
	refusal, sizes := l.refusal, l.sizeFilter
	if l.refusal, l.sizeFilter = nil, (sizeFilter{}); refusal == nil {
		return nil
	}
	refusal.Sizes, refusal.ExpertSizes = sizes.sizes, sizes.expertSizes
	return refusal
}

func (l *loading) consume(ids []int) {
	for _, id := range ids {
		if consumed := l.unsent[id]; consumed != nil {
			consumed()
			delete(l.unsent, id)
		}
	}
}

// construct waits for the ranks to make a resource, so that an error is returned by the call that caused it.
func construct[R backend.Resource](g *group, emit func() (R, error)) (nothing R, err error) {
	if g.flush(); g.failure() != nil || g.err != nil {
		return nothing, cmp.Or(g.failure(), g.err)
	}
	resource, err := emit()
	if err != nil {
		return nothing, err
	}
	if err := g.run(request{}, nil); err != nil {
		resource.Release()
		return nothing, err
	}
	return resource, nil
}

func (g *group) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	return construct(g, func() (backend.Weight, error) { return g.queueLoad(m, opts, placement.Share{Stage: g.lastStage()}) })
}

func (g *group) LoadShare(m quant.Matrix, opts backend.LoadOptions, share placement.Share) (backend.Weight, error) {
	// A batch keeps all ranks busy, and is short enough for a slow disk to beat the timeout.
	const batchBytes, batchLoads = 256 << 20, 4096
	if opts.Copy || g.unsentBytes >= batchBytes*int64(g.layout.Tensor) || len(g.unsent) >= batchLoads {
		g.flush()
	}
	if err := cmp.Or(g.failure(), g.err); err != nil {
		return nil, err
	}
	w, err := g.queueLoad(m, opts, share)
	if err != nil {
		return nil, errs.In(err, "tensor %s", share.Name)
	}
	if opts.Copy {
		g.flush()
	}
	return w, nil
}

func (g *group) queueLoad(m quant.Matrix, opts backend.LoadOptions, share placement.Share) (backend.Weight, error) {
	if err := cmp.Or(m.Check(), opts.Activations.Check(), opts.Arithmetic.Check(), checkPacking(opts.Quantize), g.checkShare(share, m)); err != nil {
		return nil, err
	}
	d := newSharding(m, opts, share)
	g.sizeFilter.keepFitting(d)
	if reason := d.obstacle(g.layout.Tensor, g.layout.Expert > 1); reason != "" && g.refusal == nil {
		g.refusal = &SplitError{Tensor: share.Name, Reason: reason, Ranks: g.layout.Tensor}
	}
	w := &weight{handle: g.newHandle(0), stage: share.Stage, exact: share.Exact}
	if w.rows, w.cols = d.shape(g.layout); g.refusal != nil {
		return w, nil
	}
	c := d.cut(g.layout)
	w.stages, w.use, w.parts, w.bytes = only(w.stage), c.Use, c.Parts, d.sizes(c)
	w.occupy(func(u *placement.Usage, i int, sign int64) { u.Weights += sign * w.bytes[i] })
	if g.Dry() {
		return w, nil
	}
	l := &load{Name: share.Name, Matrix: m, Cut: c, Quantize: opts.Quantize, Activations: opts.Activations, Arithmetic: opts.Arithmetic, Evict: opts.Evict != nil}
	// A slice of columns lies on the same pages as the other ranks' slices, which only one process can share.
	l.Copy = opts.Copy || c.ByColumns && g.coordinator.distributed
	for i, field := range fieldsOf(&l.Matrix) {
		for _, a := range g.indexes {
			if p, found := a.locate(*field); found {
				l.Places[i], *field = p, nil
			}
		}
	}
	g.emitOn(w.stages, opLoad, payload{Load: l}, w.id)
	g.unsentBytes += m.Size()
	g.unsent[w.id] = func() {
		if opts.Consumed != nil {
			opts.Consumed(m.Data)
		}
	}
	return w, nil
}

func checkPacking(format quant.Format) error {
	if format != "" && format != quant.None && format != quant.Int8 && !format.Packed() {
		return errs.Unsupported("quantizing to %q; the choices are none, int8, int4, fp8, mxfp4 and nvfp4", format)
	}
	return nil
}

func (g *group) checkShare(s placement.Share, m quant.Matrix) error {
	length := m.Cols
	if s.Split == placement.Outputs {
		length = m.Rows
	}
	if s.Stage < 0 || s.Stage > g.lastStage() || s.Split < placement.Whole || s.Split > placement.ExpertTerms || s.Heads < 0 || length%max(s.Heads, 1) != 0 ||
		s.Expert < 0 || s.Expert >= max(s.Experts, 1) || s.Split == placement.Entries && m.Rows != 1 || s.Split > placement.Outputs && m.Pitch != 0 {
		return fmt.Errorf("the share %+v does not fit a matrix of %d by %d at %v", s, m.Rows, m.Cols, g.layout)
	}
	return nil
}

func (g *group) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	return construct(g, func() (backend.Experts, error) {
		list, args, err := g.listExperts(experts)
		if err != nil {
			return nil, err
		}
		if list.handle = g.newHandle(0); g.refusal == nil {
			list.stages = only(list.stage)
			g.emit(list.stage, opNewExperts, append([]int{list.id, len(experts)}, args...)...)
		}
		return list, nil
	})
}

func (g *group) listExperts(experts []backend.Expert) (list *expertList, ids []int, err error) {
	for _, e := range experts {
		if e == (backend.Expert{}) {
			ids = append(ids, none, none, none)
			continue
		}
		for i, resource := range []backend.Weight{e.Gate, e.Up, e.Down} {
			w, ok := resource.(*weight)
			if !ok || !w.heldBy(g) {
				return nil, nil, errors.New("an expert's weight is missing, released, or from another backend")
			}
			if list == nil {
				list = &expertList{stage: w.stage, experts: len(experts), exact: w.exact, bytes: make([]int64, g.layout.Tensor)}
			}
			if w.stage != list.stage || w.use != alone && w.use != apart && (w.use != summed || i != 2) {
				return nil, nil, errors.New("the experts' weights are on different stages, or were not shared out as routed experts")
			}
			for rank, bytes := range w.bytes {
				list.bytes[rank] += bytes
			}
			ids, list.summed = append(ids, w.id), list.summed || w.use != alone
		}
	}
	if list == nil {
		return nil, nil, errors.New("the list of experts is empty")
	}
	return list, ids, nil
}

func (g *group) NewRotary(table backend.RotaryTable) (backend.Rotary, error) {
	table.Frequencies = slices.Clone(table.Frequencies)
	return construct(g, func() (backend.Rotary, error) {
		rotary := new(g.newHandle(g.allStages()))
		g.emitOn(rotary.stages, opNewRotary, payload{Table: &table}, rotary.id)
		return rotary, nil
	})
}
