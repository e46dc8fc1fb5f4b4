package parallel

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// This file has the ranks keep a routine's program, so that it is recorded and sent only once.

var _ op.Repeater = (*group)(nil)

// mostRoutines covers the sizes of batch and the depths that a busy server goes through.
const mostRoutines = 512

// A routineKey adds the tensors' views and stages, and the plans' sizes, to an [op.Routine.Key].
type routineKey struct {
	key      any
	operands string
}

// A routine is a program that the ranks keep. It leaves each of its tensors current on some stages.
type routine struct {
	handle
	current []stages
}

// A recording watches a routine's work for anything that could not be done again.
type recording struct {
	// buffers has those that are listed, and those that the work has yet to free.
	buffers map[*buffer]bool
	spoiled bool
}

// spoil marks the routine that is being recorded as one that cannot be replayed. Outside a recording, it does nothing.
func (r *recording) spoil() {
	if r != nil {
		r.spoiled = true
	}
}

func (r *recording) add(b *buffer) {
	if r != nil {
		r.buffers[b] = true
	}
}

func (r *recording) use(b *buffer) {
	if r != nil && !r.buffers[b] {
		r.spoiled = true
	}
}

func (r *recording) remove(b *buffer) {
	if r.use(b); r != nil {
		delete(r.buffers, b)
	}
}

func (g *group) Repeat(r op.Routine, work func()) {
	if g.Dry() || g.recording != nil || !g.valid(r.Tensors...) { // a dry group counts the work
		work()
		return
	}
	key, args := g.bind(r)
	kept := g.routines[key]
	if kept == nil {
		if kept = g.keep(r, args, work); kept == nil {
			return
		}
		g.routines[key] = kept
	}
	for stage := range kept.stages.each() {
		g.emit(stage, opRepeat, append([]int{kept.id}, args...)...)
	}
	for i, t := range r.Tensors {
		t.Buffer.(*buffer).current = kept.current[i]
	}
}

// bind makes the routine's tensors known on every stage, and returns its key and the arguments that list its operands.
func (g *group) bind(r op.Routine) (key routineKey, args []int) {
	var operands []byte
	describe := func(numbers ...int) {
		for _, n := range numbers {
			operands = binary.AppendVarint(operands, int64(n))
		}
	}
	args = append(make([]int, 0, 32), len(r.Tensors))
	for _, t := range r.Tensors {
		b := t.Buffer.(*buffer)
		g.settle(b)
		for stage := range g.allStages().each() {
			g.introduce(stage, b)
		}
		alias := slices.IndexFunc(r.Tensors, func(other backend.Tensor) bool { return other.Buffer == t.Buffer })
		describe(alias, t.Offset, t.Rows, t.Cols, t.Stride, int(b.current))
		args = appendTensor(args, t)
	}
	args = append(args, len(r.Plans))
	for _, plan := range r.Plans {
		if p, ok := plan.(*statePlan); ok {
			args = append(args, held[statePlan](g, p).id)
			continue
		}
		p := held[batchPlan](g, plan)
		describe(p.tokens)
		args = append(args, p.id)
	}
	return routineKey{r.Key, string(operands)}, args
}

// keep records work, and moves it out of the programs into a routine. If it cannot, it leaves the work there and returns nil.
func (g *group) keep(r op.Routine, args []int, work func()) *routine {
	if len(g.routines) == mostRoutines {
		g.forgetRoutines()
	}
	before, watch := slices.Clone(g.programs), &recording{buffers: make(map[*buffer]bool)}
	for _, t := range r.Tensors {
		watch.add(t.Buffer.(*buffer))
	}
	listed, current := len(watch.buffers), make([]stages, len(r.Tensors))
	g.recording = watch
	defer func() { g.recording = nil }()
	if work(); !g.valid(r.Tensors...) {
		return nil
	}
	for i, t := range r.Tensors {
		b := t.Buffer.(*buffer)
		g.settle(b)
		current[i] = b.current
	}
	if watch.spoiled || len(watch.buffers) != listed {
		return nil
	}
	kept := &routine{g.newBriefHandle(), current}
	for stage := range g.programs {
		p, code, payloads := &g.programs[stage], len(before[stage].Code), len(before[stage].Payloads)
		if len(p.Code) == code {
			continue
		}
		own := &program{slices.Concat(args, p.Code[code:]), append(make([]payload, payloads), p.Payloads[payloads:]...)}
		p.Code, p.Payloads, kept.stages = p.Code[:code], p.Payloads[:payloads], kept.stages|only(stage)
		g.emitOn(only(stage), opKeep, payload{Routine: own}, kept.id)
	}
	return kept
}

func (g *group) forgetRoutines() {
	for _, kept := range g.routines {
		kept.Release()
	}
	clear(g.routines)
}

// A keptRoutine is a rank's copy of a routine. It starts with the list of operands that it was recorded with.
type keptRoutine struct{ program }

func (*keptRoutine) Release() {}

// repeat runs a routine on the operands that follow.
func (w *worker) repeat(ctx context.Context, kept *keptRoutine) (err error) {
	r := op.Routine{Key: kept, Tensors: make([]backend.Tensor, w.int())}
	buffers := make([]localBuffer, len(r.Tensors))
	for i := range r.Tensors {
		id := w.Code[0]
		r.Tensors[i] = w.tensor()
		buffers[i] = w.buffers[id]
	}
	r.Plans = make([]backend.Plan, w.int())
	for i := range r.Plans {
		r.Plans[i] = w.resource()
	}
	op.Repeat(w.backend, r, func() { err = w.runRoutine(ctx, kept.program, buffers, r.Plans) })
	return err
}

// runRoutine runs p. Meanwhile, the given buffers and plans take the numbers of those that p was recorded with.
func (w *worker) runRoutine(ctx context.Context, p program, buffers []localBuffer, plans []backend.Plan) error {
	defer func(r reader, b []localBuffer) { w.reader, w.buffers = r, b }(w.reader, w.buffers)
	w.reader, w.buffers = reader{p}, nil
	for i := range w.int() {
		*slot(&w.buffers, w.Code[0]) = buffers[i]
		w.tensor()
	}
	for i := range w.int() {
		id := w.int()
		defer func(outer backend.Resource) { w.resources[id] = outer }(*slot(&w.resources, id))
		w.resources[id] = plans[i]
	}
	return w.runAll(ctx)
}
