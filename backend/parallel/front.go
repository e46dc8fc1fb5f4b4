package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/placement"
)

// A front is the backend that a model sees. It records a program for each stage.
type front struct {
	sharing     sync.Mutex
	layout      Layout
	pieceTokens int
	crew        *crew // nil if dry
	devices     []device
	usage       []placement.Usage
	ops         []op.Op
	opCodes     map[reflect.Type]int

	programs             []program
	bufferIDs, handleIDs numbers
	atlases              []*atlas
	loading
	err    error // the first fault since the last Sync
	closed bool
}

// picking is a front over ranks that all pick.
type picking struct{ *front }

var (
	_ backend.Backend = (*front)(nil)
	_ backend.Picker  = picking{}
)

func newFront(opts Options, c *crew, devices []device, ops []op.Op) backend.Backend {
	const processorPiece, cardPiece = 4, 64
	layout := opts.Layout.filled()
	f := &front{layout: layout, pieceTokens: processorPiece, crew: c, devices: devices, programs: make([]program, layout.Pipeline)}
	for rank := range layout.Ranks() {
		f.usage = append(f.usage, placement.Usage{Stage: rank / layout.Tensor})
	}
	if f.offer(ops); devices[0].Bounded {
		f.pieceTokens = cardPiece
	}
	f.pieceTokens = cmp.Or(opts.PieceTokens, f.pieceTokens)
	if slices.ContainsFunc(devices, func(d device) bool { return !d.Picks }) {
		return f
	}
	return picking{f}
}

func (f *front) Lock() { f.sharing.Lock() }

func (f *front) Unlock() { f.sharing.Unlock() }

func (f *front) Name() string {
	var names []string
	for _, d := range f.devices {
		names = append(names, d.Name)
	}
	return fmt.Sprintf("%s, %d ranks (%v)", strings.Join(slices.Compact(names), " and "), f.layout.Ranks(), f.layout)
}

func (f *front) Close() error {
	if f.closed {
		return nil
	}
	if f.closed = true; f.crew == nil {
		return nil
	}
	return f.crew.close()
}

func (f *front) Sync(ctx context.Context) error {
	f.flush()
	return f.report(ctx)
}

// report returns and clears the first fault. The ranks are never interrupted, so ctx is looked at only afterwards.
func (f *front) report(ctx context.Context) error {
	err := cmp.Or(f.failure(), f.err, f.endLoading(), ctx.Err())
	f.err = nil
	return err
}

// failure is why the backend can do no more, or nil.
func (f *front) failure() error {
	switch {
	case f.crew != nil:
		return context.Cause(f.crew.life)
	case f.closed:
		return errClosed
	}
	return nil
}

func (f *front) flush() { f.fail(f.run(request{}, nil)) }

// run sends the programs, and returns the lowest rank's fault. It fills values with what r reads.
func (f *front) run(r request, values []float32) error {
	r.programs, r.values = f.programs, len(values)
	var result outcome
	var err error
	if f.crew != nil && slices.ContainsFunc(f.programs, func(p program) bool { return len(p.Code) > 0 }) {
		result, err = f.crew.run(context.Background(), r)
	}
	f.programs = make([]program, len(r.programs))
	for stage := 0; stage < len(r.programs) && err == nil; stage++ { // a stalled rank 0 may still be reading them
		f.programs[stage].Code = r.programs[stage].Code[:0]
	}
	clear(values[copy(values, result.values):])
	for rank, answer := range result.replies {
		if answer == nil || answer.Idle {
			continue
		}
		f.devices[rank].free = answer.Free
		f.consume(answer.Copied)
		if err == nil && answer.Fault != nil {
			err = answer.Fault
		}
	}
	f.forgetLoads()
	return err
}

// fail records err, unless it is nil or another fault came first, and reports whether the operation may go on.
func (f *front) fail(err error) bool {
	f.err = cmp.Or(f.err, err)
	return f.err == nil
}

// require is fail for a condition.
func (f *front) require(holds bool, fault string) bool {
	return holds && f.err == nil || f.fail(errors.New("parallel: "+fault))
}

func (f *front) emit(stage int, code operation, args ...int) {
	p := &f.programs[stage]
	p.Code = append(append(p.Code, int(code)), args...)
}

// extra returns the argument that stands for e.
func (f *front) extra(stage int, e extra) int {
	p := &f.programs[stage]
	p.Extras = append(p.Extras, e)
	return len(p.Extras) - 1
}

func (f *front) lastStage() int { return f.layout.Pipeline - 1 }

// stages is a set of them.
type stages uint64

func only(stage int) stages { return 1 << stage }

func (f *front) allStages() stages { return only(f.lastStage())<<1 - 1 }

func (s stages) has(stage int) bool { return s&only(stage) != 0 }

func (s stages) last() int { return bits.Len64(uint64(s)) - 1 }

func (s stages) each() iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; s != 0 && yield(bits.TrailingZeros64(uint64(s))); s &= s - 1 {
		}
	}
}

// numbers gives out small ones, from 1, so that the ranks can keep things in slices.
type numbers struct {
	highest int
	free    []int
}

func (n *numbers) take() (id int) {
	if last := len(n.free) - 1; last >= 0 {
		id, n.free = n.free[last], n.free[:last]
		return id
	}
	n.highest++
	return n.highest
}

func (n *numbers) give(id int) { n.free = append(n.free, id) }

// A handle is the part of each resource that says whose it is, and which stages have it.
type handle struct {
	owner  *front
	id     int
	stages stages
}

func (f *front) newHandle(on stages) handle { return handle{f, f.handleIDs.take(), on} }

func (h *handle) Release() {
	if f := h.owner; f != nil {
		for stage := range h.stages.each() {
			f.emit(stage, opRelease, h.id)
		}
		f.handleIDs.give(h.id)
		*h = handle{}
	}
}

func (h *handle) heldBy(f *front) bool { return h.owner == f }

// held returns the front's own form of a resource, or records a fault and returns an empty one.
func held[T any, P interface {
	*T
	heldBy(*front) bool
}](f *front, resource any) P {
	if own, ok := resource.(P); f.require(ok && own.heldBy(f), "an argument is missing, released, or from another backend") {
		return own
	}
	return new(T)
}
