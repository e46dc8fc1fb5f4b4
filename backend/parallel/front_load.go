package parallel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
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

func (w *weight) Release() {
	if w.owner != nil {
		w.count(-1)
		w.handle.Release()
	}
}

type expertList struct {
	handle
	stage, experts int
	summed, exact  bool
	bytes          []int64
}

// loading is the state of the loads since the last Sync.
type loading struct {
	// refusal is kept until then, so that the sieve sees all the weights. No more are read meanwhile.
	refusal *SplitError
	sieve   sieve
	// unsent has, by number, what to call if a weight that is still in a program gets copied.
	unsent      map[int]func()
	unsentBytes int64
}

func (l *loading) endLoading() error {
	refusal, sizes := l.refusal, l.sieve
	if l.refusal, l.sieve = nil, (sieve{}); refusal == nil {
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

func (l *loading) forgetLoads() { l.unsent, l.unsentBytes = nil, 0 }

// construct waits for a constructor, so that its error is its own.
func construct[R backend.Resource](f *front, emit func() (R, error)) (nothing R, err error) {
	if f.flush(); f.failure() != nil || f.err != nil {
		return nothing, cmp.Or(f.failure(), f.err)
	}
	resource, err := emit()
	if err != nil {
		return nothing, err
	}
	if err := f.run(request{}, nil); err != nil {
		resource.Release()
		return nothing, err
	}
	return resource, nil
}

func (f *front) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	return construct(f, func() (backend.Weight, error) { return f.queueLoad(m, opts, placement.Share{Stage: f.lastStage()}) })
}

func (f *front) LoadShare(m quant.Matrix, opts backend.LoadOptions, share placement.Share) (backend.Weight, error) {
	// A batch keeps all ranks busy, and is short enough for a slow disk to beat the timeout.
	const batchBytes, batchLoads = 256 << 20, 4096
	if opts.Copy || f.unsentBytes >= batchBytes*int64(f.layout.Tensor) || len(f.unsent) >= batchLoads {
		f.flush()
	}
	if err := cmp.Or(f.failure(), f.err); err != nil {
		return nil, err
	}
	w, err := f.queueLoad(m, opts, share)
	if err != nil {
		return nil, fmt.Errorf("loading tensor %s: %w", share.Name, err)
	}
	if opts.Copy {
		f.flush()
	}
	return w, nil
}

func (f *front) queueLoad(m quant.Matrix, opts backend.LoadOptions, share placement.Share) (backend.Weight, error) {
	if err := cmp.Or(m.Check(), opts.Activations.Check(), checkPacking(opts.Quantize), f.checkShare(share, m)); err != nil {
		return nil, err
	}
	d := newDivision(m, opts, share)
	f.sieve.sift(d)
	if reason := d.obstacle(f.layout.Tensor, f.layout.Expert > 1); reason != "" && f.refusal == nil {
		f.refusal = &SplitError{Tensor: share.Name, Reason: reason, Ranks: f.layout.Tensor}
	}
	w := &weight{handle: f.newHandle(0), stage: share.Stage, exact: share.Exact}
	if w.rows, w.cols = d.shape(f.layout); f.refusal != nil {
		return w, nil
	}
	c := d.cut(f.layout)
	w.stages, w.use, w.parts, w.bytes = only(w.stage), c.Use, c.Parts, d.sizes(c)
	if w.count(1); f.crew == nil {
		return w, nil
	}
	// A slice of columns lies on the same pages as the other ranks' slices, which only one process can share.
	l := &load{share.Name, m, [5]place{}, c, opts.Quantize, opts.Activations, opts.Copy || c.ByColumns && f.crew.distributed}
	for i, field := range fieldsOf(&l.Matrix) {
		for _, a := range f.atlases {
			if p, found := a.locate(*field); found {
				l.Places[i], *field = p, nil
			}
		}
	}
	f.emit(w.stage, opLoad, w.id, f.extra(w.stage, extra{Load: l}))
	if f.unsent == nil {
		f.unsent = make(map[int]func())
	}
	f.unsentBytes += m.Size()
	f.unsent[w.id] = func() {
		if opts.Consumed != nil {
			opts.Consumed(m.Data)
		}
	}
	return w, nil
}

func checkPacking(format quant.Format) error {
	if format != "" && format != quant.None && format != quant.Int8 && !format.Packed() {
		return fmt.Errorf("%w: quantizing to %q; the choices are none, int8, int4, fp8, mxfp4 and nvfp4", errors.ErrUnsupported, format)
	}
	return nil
}

func (f *front) checkShare(s placement.Share, m quant.Matrix) error {
	length := m.Cols
	if s.Split == placement.Outputs {
		length = m.Rows
	}
	if s.Stage < 0 || s.Stage > f.lastStage() || s.Split < placement.Whole || s.Split > placement.Table || s.Heads < 0 || length%max(s.Heads, 1) != 0 ||
		s.Expert < 0 || s.Expert >= max(s.Experts, 1) || s.Split == placement.Entries && m.Rows != 1 || s.Split != placement.Whole && m.Pitch != 0 {
		return fmt.Errorf("the share %+v does not fit a matrix of %d by %d at %v", s, m.Rows, m.Cols, f.layout)
	}
	return nil
}

func (f *front) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	return construct(f, func() (backend.Experts, error) {
		list, args, err := f.listExperts(experts)
		if err != nil {
			return nil, err
		}
		if list.handle = f.newHandle(0); f.refusal == nil {
			list.stages = only(list.stage)
			f.emit(list.stage, opNewExperts, list.id, len(experts))
			f.arguments(list.stage, args...)
		}
		return list, nil
	})
}

func (f *front) listExperts(experts []backend.Expert) (list *expertList, ids []int, err error) {
	for _, e := range experts {
		if e == (backend.Expert{}) {
			ids = append(ids, none, none, none)
			continue
		}
		for i, resource := range []backend.Weight{e.Gate, e.Up, e.Down} {
			w, ok := resource.(*weight)
			if !ok || !w.heldBy(f) {
				return nil, nil, errors.New("parallel: an expert's weight is missing, released, or from another backend")
			}
			if list == nil {
				list = &expertList{stage: w.stage, experts: len(experts), exact: w.exact, bytes: make([]int64, f.layout.Tensor)}
			}
			if w.stage != list.stage || w.use != alone && w.use != apart && (w.use != summed || i != 2) {
				return nil, nil, errors.New("parallel: the experts' weights are on different stages, or were not shared out as routed experts")
			}
			for rank, bytes := range w.bytes {
				list.bytes[rank] += bytes
			}
			ids, list.summed = append(ids, w.id), list.summed || w.use != alone
		}
	}
	if list == nil {
		return nil, nil, errors.New("parallel: the list of experts is empty")
	}
	return list, ids, nil
}

func (f *front) NewRotary(table backend.RotaryTable) (backend.Rotary, error) {
	table.Frequencies = slices.Clone(table.Frequencies)
	return construct(f, func() (backend.Rotary, error) {
		rotary := new(f.newHandle(f.allStages()))
		for stage := range rotary.stages.each() {
			f.emit(stage, opNewRotary, rotary.id, f.extra(stage, extra{Table: &table}))
		}
		return rotary, nil
	})
}
