package gpu

import (
	"cmp"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

type expertList struct {
	resourceBase
	gate, up, down projection
	// count includes the absent experts, which the projections' weights leave out.
	count int
	// ids says whose those weights are.
	ids []int
	// sameInputs is set if every expert's gate and up want their input in one form.
	sameInputs bool
	counters   kernels.Ptr[kernels.MixCounters]
	// checkedAt is the backend's count of releases when all the weights were last seen to be held.
	checkedAt int
}

// A projection is one of the three matrices of every expert that is present.
type projection struct {
	weights []*weight
	table   kernels.Ptr[kernels.Matrix]
	workload
	cols  int
	steps int32 // the most
	kinds []kernels.Kind
	// uneven is set if they differ in the form of their inputs, or in their segments.
	uneven bool
}

// first stands for all the matrices, unless they are uneven.
func (p *projection) first() kernels.Matrix { return p.weights[0].matrix }

func cutAlike(a, b kernels.Matrix) bool { return a.Form == b.Form && a.SegmentShift == b.SegmentShift }

// NewExperts implements [backend.Backend].
func (b *Backend) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	list := &expertList{resourceBase: resourceBase{owner: b}, count: len(experts), sameInputs: true, checkedAt: b.releases}
	err := cmp.Or(b.failure, checkExpertCount(len(experts)), list.fill(experts))
	for _, p := range []*projection{&list.gate, &list.up, &list.down} {
		if err == nil {
			err = list.upload(p)
		}
	}
	if err == nil {
		var counters uint64
		counters, err = uploadTo(&list.resourceBase, []kernels.MixCounters{{}})
		list.counters = kernels.Ptr[kernels.MixCounters](counters)
	}
	if err != nil {
		list.Release()
		return nil, b.named(err)
	}
	return list, nil
}

func (l *expertList) fill(experts []backend.Expert) error {
	for id, e := range experts {
		if e == (backend.Expert{}) {
			continue
		}
		if err := cmp.Or(l.gate.add(l.owner, e.Gate), l.up.add(l.owner, e.Up), l.down.add(l.owner, e.Down)); err != nil {
			return err
		}
		l.sameInputs = l.sameInputs && l.gate.weights[len(l.ids)].matrix.Form == l.up.weights[len(l.ids)].matrix.Form
		l.ids = append(l.ids, id)
	}
	if len(l.ids) == 0 {
		return errors.New("the list of experts is empty, or all are absent")
	}
	if l.up.rows != l.gate.rows || l.up.cols != l.gate.cols || l.down.cols != l.gate.rows {
		return errExpertShapes
	}
	return nil
}

var errExpertShapes = errors.New("the shapes of the experts' weights do not fit each other")

func (p *projection) add(b *Backend, resource backend.Weight) error {
	w, ok := resource.(*weight)
	if !ok || !w.heldBy(b) {
		return errors.New("an expert's weight is missing, released, or from another backend")
	}
	if p.weights != nil && (w.rows != p.rows || w.cols != p.cols) {
		return errExpertShapes
	}
	p.include(w.matrix)
	p.weights, p.cols, p.steps = append(p.weights, w), w.cols, max(p.steps, w.matrix.Form.Steps)
	p.uneven = p.uneven || !cutAlike(w.matrix, p.first())
	if !slices.Contains(p.kinds, w.matrix.Kind) {
		p.kinds = append(p.kinds, w.matrix.Kind)
	}
	return nil
}

func (l *expertList) upload(p *projection) error {
	matrices := make([]kernels.Matrix, l.count)
	for i, w := range p.weights {
		matrices[l.ids[i]] = w.matrix
	}
	address, err := uploadTo(&l.resourceBase, matrices)
	p.table = kernels.Ptr[kernels.Matrix](address)
	return err
}

// intact reports whether no expert's weight has been released.
func (l *expertList) intact(b *Backend) bool {
	if l.checkedAt != b.releases {
		if slices.ContainsFunc(slices.Concat(l.gate.weights, l.up.weights, l.down.weights), func(w *weight) bool { return !w.heldBy(b) }) {
			return false
		}
		l.checkedAt = b.releases
	}
	return true
}
