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

// A group is the backend that a model sees. It records a program for each stage.
type group struct {
	sync.Mutex
	layout      Layout
	pieceTokens int
	coordinator *coordinator // nil if dry
	devices     []device
	usage       []placement.Usage
	ops         []op.Op
	opCodes     map[reflect.Type]int

	programs             []program
	bufferIDs, handleIDs idPool
	indexes              []*addressIndex
	routines             map[routineKey]*routine
	recording            *recording // nil outside a routine
	loading
	err    error // the first fault since the last Sync
	closed bool
}

// pickingGroup is a group over ranks that all pick.
type pickingGroup struct{ *group }

var (
	_ backend.Backend = (*group)(nil)
	_ backend.Picker  = pickingGroup{}
)

func newGroup(opts Options, c *coordinator, devices []device, ops []op.Op) backend.Backend {
	const processorPiece, cardPiece = 4, 64
	layout := opts.Layout.filled()
	g := &group{layout: layout, pieceTokens: processorPiece, coordinator: c, devices: devices, programs: make([]program, layout.Pipeline)}
	g.unsent, g.routines = make(map[int]func()), make(map[routineKey]*routine)
	for rank := range layout.Ranks() {
		g.usage = append(g.usage, placement.Usage{Stage: rank / layout.Tensor})
	}
	if g.offer(ops); devices[0].Bounded {
		g.pieceTokens = cardPiece
	}
	g.pieceTokens = cmp.Or(opts.PieceTokens, g.pieceTokens)
	if slices.ContainsFunc(devices, func(d device) bool { return !d.Picks }) {
		return g
	}
	return pickingGroup{g}
}

func (g *group) Name() string {
	var names []string
	for _, d := range g.devices {
		names = append(names, d.Name)
	}
	return fmt.Sprintf("%s, %d ranks (%v)", strings.Join(slices.Compact(names), " and "), g.layout.Ranks(), g.layout)
}

func (g *group) Close() error {
	if g.closed {
		return nil
	}
	if g.closed = true; g.coordinator == nil {
		return nil
	}
	return g.coordinator.close()
}

func (g *group) Sync(ctx context.Context) error {
	g.flush()
	return g.report(ctx)
}

// report returns and clears the first fault. The ranks are never interrupted, so ctx is looked at only afterwards.
func (g *group) report(ctx context.Context) error {
	err := cmp.Or(g.failure(), g.err, g.endLoading(), ctx.Err())
	g.err = nil
	return err
}

// failure is why the backend can do no more, or nil.
func (g *group) failure() error {
	switch {
	case g.coordinator != nil:
		return context.Cause(g.coordinator.life)
	case g.closed:
		return errClosed
	}
	return nil
}

func (g *group) flush() { g.fail(g.run(request{}, nil)) }

// run sends the programs, and returns the lowest rank's fault. It fills values with what r reads.
func (g *group) run(r request, values []float32) error {
	g.recording.spoil()
	r.programs, r.values = g.programs, len(values)
	var result outcome
	var err error
	if g.coordinator != nil && g.hasWork() {
		result, err = g.coordinator.run(context.Background(), r)
	}
	g.programs = make([]program, len(r.programs))
	for stage := 0; stage < len(r.programs) && err == nil; stage++ { // a stalled rank 0 may still be reading them
		g.programs[stage].Code = r.programs[stage].Code[:0]
	}
	clear(values[copy(values, result.values):])
	for rank, answer := range result.replies {
		if answer == nil || answer.Idle {
			continue
		}
		g.devices[rank].free = answer.Free
		g.consume(answer.Copied)
		if err == nil && answer.Fault != nil {
			err = answer.Fault
		}
	}
	clear(g.unsent)
	g.unsentBytes = 0
	return err
}

// fail records err, unless it is nil or another fault came first, and reports whether the operation may go on.
func (g *group) fail(err error) bool {
	g.err = cmp.Or(g.err, err)
	return g.err == nil
}

// require records a fault unless the condition holds, and reports whether the operation may go on.
func (g *group) require(holds bool, fault string) bool {
	return holds && g.err == nil || g.fail(errors.New(fault))
}

func (g *group) lastStage() int { return g.layout.Pipeline - 1 }

// stages is a set of pipeline stages.
type stages uint64

func only(stage int) stages { return 1 << stage }

func (g *group) allStages() stages { return only(g.lastStage())<<1 - 1 }

func (s stages) has(stage int) bool { return s&only(stage) != 0 }

func (s stages) last() int { return bits.Len64(uint64(s)) - 1 }

func (s stages) each() iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; s != 0 && yield(bits.TrailingZeros64(uint64(s))); s &= s - 1 {
		}
	}
}

// An idPool gives out small numbers, from 1, so that the ranks can keep things in slices.
type idPool struct {
	highest int
	free    []int
}

func (n *idPool) take() (id int) {
	if last := len(n.free) - 1; last >= 0 {
		id, n.free = n.free[last], n.free[:last]
		return id
	}
	n.highest++
	return n.highest
}

func (n *idPool) give(id int) { n.free = append(n.free, id) }

// A handle is the part of each resource that says whose it is, and which stages have it.
type handle struct {
	owner  *group
	id     int
	stages stages
	// brief is set for plans and routines. No recorded routine depends on their numbers.
	brief bool
	// size, if set, adds the resource's bytes on a rank to that rank's usage, or with a negative sign subtracts them.
	size func(usage *placement.Usage, index int, sign int64)
}

func (g *group) newHandle(on stages) handle {
	g.recording.spoil()
	return handle{owner: g, id: g.handleIDs.take(), stages: on}
}

func (g *group) newBriefHandle() handle {
	h := g.newHandle(0)
	h.brief = true
	return h
}

func (h *handle) Release() {
	if g := h.owner; g != nil {
		if g.recording.spoil(); !h.brief {
			g.forgetRoutines()
		}
		for stage := range h.stages.each() {
			g.emit(stage, opRelease, h.id)
		}
		h.count(-1)
		g.handleIDs.give(h.id)
		*h = handle{}
	}
}

func (h *handle) heldBy(g *group) bool { return h.owner == g }

// held returns the group's own form of a resource, or records a fault and returns an empty one.
func held[T any, P interface {
	*T
	heldBy(*group) bool
}](g *group, resource any) P {
	if own, ok := resource.(P); g.require(ok && own.heldBy(g), "an argument is missing, released, or from another backend") {
		return own
	}
	return new(T)
}
