package parallel

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// A buffer has one shape on all the ranks of a stage. It takes memory only on the stages that use it.
type buffer struct {
	owner                 *front // nil once freed
	id, rows, cols, terms int
	// current are those of the known stages that have its latest values.
	known, current stages
	owed           *reduction
}

// A reduction is a sum over ranks that waits until its result is needed, so that a
// layer's routed and shared experts can go into one.
type reduction struct {
	dst, partial backend.Tensor
	stage        int
	accumulate   bool
}

func (b *buffer) Len() int { return b.rows * b.cols }

func (b *buffer) heldBy(f *front) bool { return b.owner == f }

func (f *front) Alloc(rows, cols int) backend.Tensor {
	const maxValues = 1<<31 - 1
	if !f.require(rows >= 0 && cols > 0 && rows <= maxValues/cols, "Alloc: impossible shape") {
		return backend.Tensor{}
	}
	return backend.Tensor{Buffer: &buffer{owner: f, id: f.bufferIDs.take(), rows: rows, cols: cols, terms: 1}, Rows: rows, Cols: cols, Stride: cols}
}

func (f *front) Free(tensors ...backend.Tensor) {
	for _, t := range tensors {
		b, ok := t.Buffer.(*buffer)
		if !ok || !b.heldBy(f) {
			f.require(t.Buffer == nil, "Free: the tensor is already free, or from another backend")
			continue
		}
		if b.owed != nil {
			f.Free(b.owed.partial)
		}
		for stage := range b.known.each() {
			f.emit(stage, opFree, b.id)
		}
		f.bufferIDs.give(b.id)
		b.owner = nil
	}
}

// valid records a fault unless each tensor is a view of a live buffer, and reports whether the operation may go on.
func (f *front) valid(tensors ...backend.Tensor) bool {
	for _, t := range tensors {
		held[buffer](f, t.Buffer)
		f.require(t.InBounds(), "a tensor reaches outside its buffer")
	}
	return f.err == nil
}

// home is the stage for an operation without weights: that of the first tensor with values, or else the last.
func (f *front) home(tensors ...backend.Tensor) int {
	for _, t := range tensors {
		switch b, ok := t.Buffer.(*buffer); {
		case !ok || !b.heldBy(f):
		case b.owed != nil:
			return b.owed.stage
		case b.current != 0:
			return b.current.last()
		}
	}
	return f.lastStage()
}

// bring makes a valid tensor's buffer current on a stage, and with writing on no other.
func (f *front) bring(stage int, t backend.Tensor, writing bool) {
	b := t.Buffer.(*buffer)
	if r := b.owed; r != nil {
		b.owed = nil
		f.bring(r.stage, r.dst, true)
		f.emit(r.stage, opReduce)
		f.put(r.stage, r.dst)
		f.arguments(r.stage, r.partial.Buffer.(*buffer).id, flag(r.accumulate))
		f.countReduction(r.stage, r.dst)
		f.Free(r.partial)
	}
	if !b.known.has(stage) {
		b.known |= only(stage)
		f.emit(stage, opAlloc, b.id, b.rows, b.cols, b.terms)
	}
	if b.current != 0 && !b.current.has(stage) {
		from := b.current.last()
		f.emit(from, opSend, b.id, stage)
		f.emit(stage, opReceive, b.id, from)
		f.countExchange(from, func(int) int { return b.Len() })
		b.current |= only(stage)
	}
	if writing {
		b.current = only(stage)
	}
}

// appendTensor adds the arguments that stand for a tensor, which may be a zero one.
func appendTensor(args []int, t backend.Tensor) []int {
	id := none
	if b, ok := t.Buffer.(*buffer); ok {
		id = b.id
	}
	return append(args, id, t.Offset, t.Rows, t.Cols, t.Stride)
}

// put appends tensors that are on the stage to the last operation.
func (f *front) put(stage int, tensors ...backend.Tensor) {
	for _, t := range tensors {
		f.programs[stage].Code = appendTensor(f.programs[stage].Code, t)
	}
}

func (f *front) arguments(stage int, args ...int) {
	f.programs[stage].Code = append(f.programs[stage].Code, args...)
}

type tensors = []backend.Tensor

// prepare brings an operation's tensors to its stage, and reports whether it may go on.
func (f *front) prepare(stage int, written, read tensors) bool {
	if !f.valid(written...) || !f.valid(read...) {
		return false
	}
	for _, t := range read {
		f.bring(stage, t, false)
	}
	for _, t := range written {
		f.bring(stage, t, true)
	}
	return true
}

// record adds an operation to a stage's program, after all that must come before it, unless there has been a fault.
func (f *front) record(stage int, code operation, written, read tensors, args ...int) bool {
	if !f.prepare(stage, written, read) {
		return false
	}
	f.emit(stage, code)
	f.put(stage, written...)
	f.put(stage, read...)
	f.arguments(stage, args...)
	return true
}

// partial returns where the ranks of a stage put their terms of a sum that goes to dst, which
// is valid. If it is not fresh, it already holds terms.
func (f *front) partial(stage int, dst backend.Tensor, accumulate bool) (terms backend.Tensor, fresh bool) {
	b := dst.Buffer.(*buffer)
	if r := b.owed; r != nil && accumulate && r.stage == stage && r.dst == dst {
		return r.partial, false
	}
	f.bring(stage, dst, true)
	terms = f.Alloc(dst.Rows, dst.Cols)
	if !scatters(dst.Rows, dst.Cols, f.layout.Tensor) {
		terms.Buffer.(*buffer).terms = f.layout.Tensor
	}
	f.bring(stage, terms, true)
	b.owed = &reduction{dst, terms, stage, accumulate}
	return terms, true
}

func (f *front) Write(dst backend.Tensor, values []float32) {
	stage := f.home(dst)
	f.record(stage, opWrite, tensors{dst}, nil, f.extra(stage, extra{Values: slices.Clone(values)}))
}

func (f *front) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	if !f.valid(src) || !f.require(len(values) == src.Rows*src.Cols, "Read: the tensor does not fill the values") {
		return f.Sync(ctx)
	}
	stage := f.home(src)
	f.bring(stage, src, false)
	r := request{source: stage, readOnly: !slices.ContainsFunc(f.programs, func(p program) bool { return len(p.Code) > 0 })}
	f.record(stage, opRead, nil, tensors{src})
	f.fail(f.run(r, values))
	return f.report(ctx)
}
