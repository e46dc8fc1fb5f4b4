package gpu

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

var _ op.Repeater = (*Backend)(nil)

// mostRoutineBytes holds the launches of about 150 passes of a large model. Any routine counts for leastRoutineBytes.
const mostRoutineBytes, leastRoutineBytes = 64 << 20, 16 << 10

// routines keep the launches that work has queued. Those are queued again if all that they
// were made from is the same: the tensors' addresses, the free memory, and what the plans send.
type routines struct {
	// kept has nil for work that starts the card on its way, as an exchange between stages does.
	kept map[routineKey]*routine
	// long has the keys of those that fill a batch by themselves. wasLong has those from before
	// the routines last outgrew their room, so that their batches still begin where their graphs do.
	long, wasLong map[any]bool
	// releases is the backend's count when they were recorded.
	bytes, releases int
	recording       *recording
}

type routineKey struct {
	key   any
	views string
	// params is where its sends begin.
	params int
}

type routine struct {
	batch []byte
	counts
	// sends repeat its sends with other plans. Each reports whether its launches still fit.
	sends    []func(plans []backend.Plan) bool
	borrowed []span
}

// A recording is a routine in the making.
type recording struct {
	routine
	plans []backend.Plan
	noted map[planCall]bool
	// free is what the pool must have at the end. Anything else means that the work has made or dropped something lasting.
	free             int64
	spoiled, flushed bool
}

type planCall struct {
	plan    int
	request any
}

// Repeat implements [op.Repeater].
func (b *Backend) Repeat(r op.Routine, work func()) {
	views, all := make([]view, len(r.Tensors)), &b.routines
	for i, t := range r.Tensors {
		views[i] = b.view(t)
	}
	if !b.ok() || all.recording != nil {
		work()
		return
	}
	if all.kept == nil || all.releases != b.releases || all.bytes > mostRoutineBytes {
		if all.releases != b.releases { // a key may hold a model that is closed
			all.long = nil
		}
		*all = routines{kept: make(map[routineKey]*routine), long: make(map[any]bool), wasLong: all.long, releases: b.releases}
	}
	// The card starts on what is queued, such as a draft's steps, while the host prepares a long routine.
	// That then has the same addresses, and so the same graph, whatever came before.
	if all.long[r.Key] || all.wasLong[r.Key] {
		b.flush()
		b.params.skipToBoundary()
	}
	key := routineKey{r.Key, string(bytesOf(views...)), b.params.used}
	b.endFusible()
	switch kept, known := all.kept[key]; {
	case known && kept == nil:
		work()
	case !known || !b.replay(kept, r.Plans):
		b.record(key, r.Plans, work)
	}
}

// replay queues a routine's launches, or reports that they do not fit and leaves the parameter buffer as it was.
func (b *Backend) replay(kept *routine, plans []backend.Plan) bool {
	m, used, round := &b.params, b.params.used, b.params.round
	fits := !slices.ContainsFunc(kept.sends, func(send func([]backend.Plan) bool) bool { return !send(plans) || m.round != round })
	if fits && !slices.ContainsFunc(kept.borrowed, func(s span) bool { return !b.pool.isFree(s) }) {
		q := &b.queue
		q.batch, q.counts, q.inRoutines = append(q.batch, kept.batch...), q.plus(kept.counts), q.inRoutines.plus(kept.counts)
		return true
	}
	if m.round == round {
		m.used, m.round = used, round+1
	}
	return false
}

func (b *Backend) record(key routineKey, plans []backend.Plan, work func()) {
	q, all := &b.queue, &b.routines
	r := &recording{plans: plans, noted: make(map[planCall]bool), free: b.pool.freeBytes()}
	start, before := len(q.batch), q.counts
	all.recording, b.pool.taken = r, &r.borrowed
	defer func() { all.recording, b.pool.taken = nil, nil }()
	work()
	if b.endFusible(); r.flushed {
		all.kept[key], all.bytes = nil, all.bytes+leastRoutineBytes
		return
	}
	r.counts = counts{q.launches - before.launches, q.gathers - before.gathers}
	if q.inRoutines = q.inRoutines.plus(r.counts); r.fillBatch() {
		all.long[key.key] = true
	}
	if b.ok() && !r.spoiled && r.free == b.pool.freeBytes() {
		r.batch = slices.Clone(q.batch[start:])
		all.kept[key], all.bytes = new(r.routine), all.bytes+max(len(r.batch), leastRoutineBytes)
	}
}

// holdsBatch reports whether a recording needs its launches to stay in the queue.
func (r *recording) holdsBatch() bool { return r != nil && !r.flushed }

// noteSend adds values that the work has sent to a recording, if there is one.
func (b *Backend) noteSend(data []byte, address uint64) {
	if r := b.routines.recording; r.holdsBatch() {
		data = slices.Clone(data)
		r.sends = append(r.sends, func([]backend.Plan) bool {
			again, ok := sendAlone(b, data)
			return ok && uint64(again) == address
		})
	}
}

// throughPlan returns what use makes of a plan for a request. Launches may know nothing else of a plan.
func throughPlan[T any, P interface {
	*T
	backend.Plan
	heldBy(*Backend) bool
}, Request, Result comparable](b *Backend, p P, request Request, use func(*Backend, P, Request) Result) Result {
	r := b.routines.recording
	if !r.holdsBatch() {
		return use(b, p, request)
	}
	free := b.pool.freeBytes()
	result, call := use(b, p, request), planCall{slices.Index(r.plans, backend.Plan(p)), request}
	r.free, r.spoiled = r.free-(free-b.pool.freeBytes()), r.spoiled || call.plan < 0 // new pages are the plan's, and not the routine's
	if !r.noted[call] {
		r.noted[call] = true
		r.sends = append(r.sends, func(plans []backend.Plan) bool {
			if call.plan >= len(plans) {
				return false
			}
			other, ok := plans[call.plan].(P)
			return ok && other.heldBy(b) && use(b, other, request) == result && b.ok()
		})
	}
	return result
}
