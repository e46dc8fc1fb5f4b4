package gpu

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

// A mixing is a launch of [kernels.Mix], which is all that the experts do for a few tokens.
type mixing struct {
	loans
	list  *expertList
	args  kernels.MixArgs
	shape shape
}

// runMixture is the products of the router and the shared expert's gate and up, and a mixing.
func (b *Backend) runMixture(o op.Mixture) {
	d, x, router, list := b.view(o.Dst), b.view(o.X), held[weight](b, o.Router), held[expertList](b, o.Experts)
	routing := b.routingOf("Mixture", o.Routing, o.Bias, router.rows)
	var gate, up, down kernels.Matrix
	if s := o.Shared; s != (backend.Expert{}) {
		gate, up, down = held[weight](b, s.Gate).matrix, held[weight](b, s.Up).matrix, held[weight](b, s.Down).matrix
	}
	if !b.valid("Mixture", o, op.Sizes{}) || !b.canMix(d, x, list) || x.rows == 0 {
		return
	}
	m := b.newMixing(d, list, routing, down, o.Accumulate)
	if router.rows != list.count || !m.lay(min(x.rows, kernels.MultiplyWarps)) {
		o.Unfused(b)
		return
	}
	defer m.repay()
	factors := make([]factor, 0, 3)
	multiply := func(w kernels.Matrix) kernels.View {
		factors = append(factors, factor{w, w.Into(m.floats(x.rows, int(w.Rows)).View)})
		return factors[len(factors)-1].product.Dst
	}
	if m.args.Logits = multiply(router.matrix); down.Rows > 0 {
		m.args.Shared.Gate, m.args.Shared.Up = multiply(gate), multiply(up)
	}
	if !m.takeInputs(x) {
		return
	}
	for i, f := range factors {
		if f.matrix.Form == list.gate.first().Form {
			factors[i].product.Inputs = m.args.Gate.Inputs
		}
	}
	if b.multiplyFactors(x, 1, factors); b.ok() {
		launch(b, kernels.Mix, m.shape, m.args)
	}
}

// mixChosen is MixExperts, if it reports that a mixing suits.
func (b *Backend) mixChosen(dst, x view, list *expertList, ids, weights view) bool {
	m := b.newMixing(dst, list, kernels.Routing{Experts: int32(list.count), Chosen: int32(ids.cols)}, kernels.Matrix{}, true)
	if !m.lay(0) {
		return false
	}
	defer m.repay()
	m.args.IDs, m.args.Weights, m.args.Fault = ids.View, weights.View, kernels.Ptr[int32](b.params.fault.address)
	if m.takeInputs(x) {
		launch(b, kernels.Mix, m.shape, m.args)
	}
	return true
}

// newMixing takes the zero matrix if there is no shared expert.
func (b *Backend) newMixing(dst view, list *expertList, routing kernels.Routing, sharedDown kernels.Matrix, accumulate bool) mixing {
	all := func(p *projection) kernels.Projection {
		return kernels.Projection{Table: p.table, Rows: int32(p.rows), Steps: p.steps, SegmentShift: p.first().SegmentShift}
	}
	return mixing{loans: loans{Backend: b}, list: list, args: kernels.MixArgs{
		Dst: dst.View, Routing: routing, Gate: all(&list.gate), Up: list.up.table, Down: all(&list.down), Shared: kernels.SharedExpert{Down: sharedDown},
		Counters: list.counters, Tokens: int32(dst.rows), Accumulate: kernels.FlagOf(accumulate),
	}}
}

func (m *mixing) visits() int { return int(m.args.Tokens) * int(m.args.Routing.Chosen) }

// suits reports whether the kernel can serve these tokens and matrices. It arranges hidden values
// one at a time, so they must need no rounding or reordering.
func (m *mixing) suits() bool {
	l, shared := m.list, m.args.Shared.Down
	asItComes := func(f kernels.Form) bool { return f.Columns == 0 && f.Rounding.Group == 0 }
	isPlain := func(kind kernels.Kind) bool { return m.plain[kernels.Streamed(kind)] }
	for _, p := range []*projection{&l.gate, &l.up, &l.down} {
		if p.uneven || slices.ContainsFunc(p.kinds, isPlain) {
			return false
		}
	}
	return m.args.Tokens <= kernels.MixTokens && m.visits() <= kernels.MixVisits && cutAlike(l.gate.first(), l.up.first()) &&
		asItComes(l.down.first().Form) && asItComes(shared.Form) && !m.plain[kernels.Mix] && (shared.Rows == 0 || !isPlain(shared.Kind))
}

// lay plans the grid and shared memory, with so many warps that route. It reports whether the kernel suits.
func (m *mixing) lay(routers int) bool {
	if !m.suits() {
		return false
	}
	const visitBytes, setBytes, sumsBytes = 12, 8, kernels.TileRows * floatBytes
	a, tokens, width := &m.args, int(m.args.Tokens), m.width()
	active := min(len(m.list.ids), m.visits())
	parties := active + (m.visits()-active)/width
	items := parties*ceilDiv(int(a.Down.Steps)*kernels.StepCols/kernels.TileRows<<a.Gate.SegmentShift, kernels.MultiplyWarps) + ceilDiv(int(a.Down.Rows), kernels.TileRows)
	outputSums := m.visits() << a.Down.SegmentShift
	if a.Shared.Down.Rows > 0 {
		parties, items, outputSums = parties+ceilDiv(tokens, width), items+tokens, outputSums+tokens<<a.Shared.Down.SegmentShift
	}
	threads, noteBytes := kernels.MultiplyWarps*m.vendor.Lanes, 2*(1+width/4)
	a.VisitsAt = int32(kernels.BoardBytes + threads*noteBytes)
	a.PartiesAt = a.VisitsAt + int32(m.visits()*visitBytes)
	a.ScratchAt = int32(roundUp(int(a.PartiesAt)+parties*2*(2+width), setBytes))
	planning := m.list.count*setBytes + routers*routingBytes(m.list.count)
	scratch := max(planning, 2*kernels.MultiplyWarps*width*sumsBytes, outputSums*sumsBytes)
	// Each multiprocessor of the vendor's largest cards gets two. On others, those that start late leave at once.
	blocks := min(items, 10*m.vendor.Lanes)
	m.shape, a.Blocks = shape{x: blocks, threads: threads, shared: int(a.ScratchAt) + scratch}, int32(blocks)
	return m.shape.shared <= kernels.SharedBytes(m.vendor.Lanes) && items+blocks <= kernels.MixItems
}

// takeInputs borrows room for every product's inputs, and arranges x. It reports whether the operation may go on.
func (m *mixing) takeInputs(x view) bool {
	a := &m.args
	a.Gate.Inputs, a.Down.Inputs = m.inputs(x.rows, a.Gate.Steps), m.inputs(m.visits(), a.Down.Steps)
	if down := a.Shared.Down; down.Rows > 0 {
		a.Shared.Inputs = m.inputs(x.rows, down.Form.Steps)
	}
	if m.ok() {
		m.arrange(x, kernels.Arrangement{Inputs: a.Gate.Inputs, Form: m.list.gate.first().Form, Steps: a.Gate.Steps})
	}
	return m.ok()
}
