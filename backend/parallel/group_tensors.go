package parallel

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/limits"
)

// A buffer has one shape on all the ranks of a stage. It takes memory only on the stages that use it.
type buffer struct {
	owner                 *group // nil once freed
	id, rows, cols, terms int
	// current are the stages that have its latest values.
	known, current stages
	pending        *reduction
}

// A reduction is a sum over ranks that waits until its result is needed, so that a
// layer's routed and shared experts can go into one.
type reduction struct {
	dst, partial backend.Tensor
	stage        int
	accumulate   bool
}

func (b *buffer) Len() int { return b.rows * b.cols }

func (b *buffer) heldBy(g *group) bool { return b.owner == g }

func (g *group) Alloc(rows, cols int) backend.Tensor {
	if fault := limits.AllocFault(rows, cols); !g.require(fault == "", fault) {
		return backend.Tensor{}
	}
	b := &buffer{owner: g, id: g.bufferIDs.take(), rows: rows, cols: cols, terms: 1}
	g.recording.add(b)
	return backend.Tensor{Buffer: b, Rows: rows, Cols: cols, Stride: cols}
}

func (g *group) Free(tensors ...backend.Tensor) {
	for _, t := range tensors {
		b, ok := t.Buffer.(*buffer)
		if !ok || !b.heldBy(g) {
			g.require(t.Buffer == nil, "in Free, the tensor is already free, or from another backend")
			continue
		}
		if b.pending != nil {
			g.Free(b.pending.partial)
		}
		for stage := range b.known.each() {
			g.emit(stage, opFree, b.id)
		}
		g.bufferIDs.give(b.id)
		g.recording.remove(b)
		b.owner = nil
	}
}

// valid records a fault unless each tensor is a view of a live buffer, and reports whether the operation may go on.
func (g *group) valid(tensors ...backend.Tensor) bool {
	for _, t := range tensors {
		held[buffer](g, t.Buffer)
		g.require(t.InBounds(), "a tensor reaches outside its buffer")
	}
	return g.err == nil
}

// home returns the stage for an operation without weights. It is the stage of the first tensor that has values, or
// else the last stage.
func (g *group) home(tensors ...backend.Tensor) int {
	for _, t := range tensors {
		switch b, ok := t.Buffer.(*buffer); {
		case !ok || !b.heldBy(g):
		case b.pending != nil:
			return b.pending.stage
		case b.current != 0:
			return b.current.last()
		}
	}
	return g.lastStage()
}

// bring gives a stage the latest values of a valid tensor's buffer. With writing, the copies on other stages become
// stale.
func (g *group) bring(stage int, t backend.Tensor, writing bool) {
	b := t.Buffer.(*buffer)
	g.recording.use(b)
	g.settle(b)
	g.introduce(stage, b)
	if b.current != 0 && !b.current.has(stage) {
		from := b.current.last()
		g.emit(from, opSend, b.id, stage)
		g.emit(stage, opReceive, b.id, from)
		g.countExchange(from, func(int) int { return b.Len() })
		b.current |= only(stage)
	}
	if writing {
		b.current = only(stage)
	}
}

// introduce makes a buffer known on a stage.
func (g *group) introduce(stage int, b *buffer) {
	if !b.known.has(stage) {
		b.known |= only(stage)
		g.emit(stage, opAlloc, b.id, b.rows, b.cols, b.terms)
	}
}

// settle sums what is pending for a buffer.
func (g *group) settle(b *buffer) {
	if b.pending != nil {
		g.reduce(b, backend.Tensor{}, none, 0)
	}
}

// reduce sums what is pending for a buffer. With a scale, it also sets normed to the sum's norm.
func (g *group) reduce(b *buffer, normed backend.Tensor, scale int, epsilon float32) {
	r := b.pending
	b.pending = nil
	if g.bring(r.stage, r.dst, true); scale != none {
		g.bring(r.stage, normed, true)
	}
	args := append(appendTensor(make([]int, 0, 16), r.dst), r.partial.Buffer.(*buffer).id, flag(r.accumulate))
	g.emit(r.stage, opReduce, append(appendTensor(args, normed), scale, bitsOf(epsilon))...)
	g.countReduction(r.stage, r.dst)
	g.Free(r.partial)
}

// scatters reports whether a sum is so large that each rank should add up only some of its rows. That moves 2/ranks of
// the bytes, but takes two exchanges instead of one, and they cannot be part of a graph.
func (g *group) scatters(sum backend.Tensor) bool {
	const leastBytes, leastWithGraphs = 256 << 10, 2 << 20
	ranks, bytes := g.layout.Tensor, floatBytes*sum.Rows*sum.Cols
	return ranks > 2 && sum.Rows >= ranks && (bytes >= leastWithGraphs || bytes >= leastBytes && !g.devices[0].Gathers)
}

// partial returns the tensor in which each rank of a stage puts its term of a sum that goes to dst. dst must be valid.
// If fresh is false, the tensor already holds terms, which must be added to.
func (g *group) partial(stage int, dst backend.Tensor, accumulate bool) (terms backend.Tensor, fresh bool) {
	b := dst.Buffer.(*buffer)
	if r := b.pending; r != nil && accumulate && r.stage == stage && r.dst == dst {
		return r.partial, false
	}
	g.bring(stage, dst, true)
	terms = g.Alloc(dst.Rows, dst.Cols)
	if !g.scatters(dst) {
		terms.Buffer.(*buffer).terms = g.layout.Tensor
	}
	g.bring(stage, terms, true)
	b.pending = &reduction{dst, terms, stage, accumulate}
	return terms, true
}

func (g *group) Write(dst backend.Tensor, values []float32) {
	g.record(g.home(dst), opWrite, written(dst), &payload{Values: slices.Clone(values)})
}

func (g *group) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	if !g.valid(src) || !g.require(len(values) == src.Rows*src.Cols, "in Read, the tensor does not fill the values") {
		return g.Sync(ctx)
	}
	stage := g.home(src)
	g.bring(stage, src, false)
	r := request{source: stage, readOnly: !g.hasWork()}
	g.record(stage, opRead, src)
	g.fail(g.run(r, values))
	return g.report(ctx)
}
