package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// A worker replays programs on one rank's backend. It decides nothing.
type worker struct {
	link
	backend         backend.Backend
	checkpointTable *checkpointTable
	// remote is set outside rank 0's process.
	remote bool
	// The worker's stage has consecutive ranks from first on, and this worker is number index among them.
	first, ranks, index int
	// gatherer is nil unless all-gathers can be part of graphs.
	gatherer *gatherer

	ops       map[int]op.Op // by code
	buffers   []localBuffer
	resources []backend.Resource
	opened    []*files // by this worker, and not shared with rank 0
	// loaded is set if the program has loaded a weight, and inPlace once one may be read where it lies.
	loaded, inPlace bool
	values          []float32
	pages           []int

	reader
	reply reply
	err   error // the program's first fault that the backend does not hold
	// waited is set by a read, which ends its program.
	waited, left bool
}

func newWorker(rank Rank, files *checkpointTable, timeout time.Duration) *worker {
	return &worker{link: link{Collective: rank.Collective, timeout: timeout}, backend: rank.Backend, ops: make(map[int]op.Op), checkpointTable: files}
}

func (w *worker) serve(ctx context.Context) (err error) {
	var programs decoder
	var replies encoder
	for left := false; !left && err == nil; left = err == nil && w.left {
		p := new(program)
		listen := func(ctx context.Context) error { return programs.receive(ctx, &w.link, 0, p) }
		if w.remote {
			err = w.guard(ctx, listen)
		} else if err = listen(ctx); err != nil { // rank 0 cannot vanish from its own process
			err = w.fail(err)
		}
		if err == nil {
			err = w.guard(ctx, func(ctx context.Context) error { return w.answer(ctx, *p, &replies) })
		}
	}
	return errors.Join(err, w.close())
}

func (w *worker) answer(ctx context.Context, p program, replies *encoder) error {
	r, err := w.replay(ctx, p)
	if err != nil {
		return err
	}
	message, err := replies.message(r)
	if err != nil {
		return err
	}
	return w.Send(0, message)
}

// replay runs a program to its end. A fault goes in the reply. An error means that other ranks did not get what they
// were waiting for.
func (w *worker) replay(ctx context.Context, p program) (*reply, error) {
	if len(p.Code) == 0 {
		return &reply{Idle: true}, nil
	}
	w.reader, w.reply, w.err, w.waited = reader{p}, reply{}, nil, false
	w.gatherer.begin(ctx)
	if err := w.runAll(ctx); err != nil {
		return nil, err
	}
	if !w.waited {
		w.note(w.backend.Sync(ctx))
	}
	if err := w.settle(false); err != nil {
		return nil, err
	}
	w.checkFiles()
	if w.err != nil {
		w.reply.Fault = faultOf(fmt.Errorf("on rank %d, %w", w.Rank(), w.err))
	}
	if bounded, ok := w.backend.(backend.Bounded); ok {
		w.reply.Free = bounded.FreeMemory()
	}
	return new(w.reply), context.Cause(ctx)
}

func (w *worker) runAll(ctx context.Context) error {
	for len(w.Code) > 0 {
		if err := w.step(ctx, opcode(w.int())); err != nil {
			return err
		}
		w.steps.Add(1)
	}
	return nil
}

func (w *worker) note(err error) { w.err = cmp.Or(w.err, err) }

// close releases the rank. If that is stuck in its backend, the release waits in the background.
func (w *worker) close() error {
	const grace = 2 * time.Second
	release := func() error {
		err := errors.Join(w.Close(), w.backend.Close())
		for _, f := range w.opened {
			err = errors.Join(err, f.Close())
		}
		return err
	}
	if w.waitIdle(min(grace, w.timeout)) {
		return release()
	}
	go func() {
		<-w.idle
		_ = release() // the stall is the error that was reported
	}()
	return nil
}

// A localBuffer is allocated at its first use, and again later if a fault prevented that.
type localBuffer struct {
	rows, cols int
	// terms is 1, except for a partial sum. Then it is the number of ranks in the stage, and all holds every rank's
	// term.
	terms    int
	all, own backend.Tensor
}

func (w *worker) buffer(id int) *localBuffer {
	b := &w.buffers[id]
	if b.all.Buffer == nil {
		term := w.index % b.terms
		b.all = w.backend.Alloc(b.terms*b.rows, b.cols)
		b.own = b.all.Slice(term*b.rows, (term+1)*b.rows)
	}
	return b
}

func (w *worker) tensor() backend.Tensor {
	id, offset, rows, cols, stride := w.int(), w.int(), w.int(), w.int(), w.int()
	if id == none {
		return backend.Tensor{}
	}
	own := w.buffer(id).own
	return backend.Tensor{Buffer: own.Buffer, Offset: own.Offset + offset, Rows: rows, Cols: cols, Stride: stride}
}

// resource is nil for one that failed or that this rank has no part of.
func (w *worker) resource() backend.Resource {
	if id := w.int(); id < len(w.resources) {
		return w.resources[id]
	}
	return nil
}

func (w *worker) part() *part {
	if p, ok := w.resource().(*part); ok {
		return p
	}
	return new(part)
}

func (w *worker) weight() backend.Weight { return w.part().Weight }

// keep returns a function that takes the results of a constructor.
func (w *worker) keep(id int) func(backend.Resource, error) {
	return func(resource backend.Resource, err error) {
		if w.note(err); err == nil {
			*slot(&w.resources, id) = resource
		}
	}
}

func slot[T any](table *[]T, id int) *T {
	if missing := id + 1 - len(*table); missing > 0 {
		*table = append(*table, make([]T, missing)...)
	}
	return &(*table)[id]
}

// hostValues returns the same memory each time, with the room that sendValues needs.
func (w *worker) hostValues(count int) []float32 {
	w.values = slices.Grow(w.values[:0], count+1)
	return w.values[:count]
}
