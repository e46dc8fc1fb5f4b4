package gpu

import (
	"cmp"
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

// runMixture is all the products with x, and a mixing.
func (b *Backend) runMixture(o op.Mixture) {
	optional := func(w backend.Weight) (m kernels.Matrix) {
		if w != nil {
			m = held[weight](b, w).matrix
		}
		return m
	}
	d, x, router, list := b.view(o.Dst), b.view(o.X), held[weight](b, o.Router), held[expertList](b, o.Experts)
	gate, up, down, sharedGate, latent := optional(o.Shared.Gate), optional(o.Shared.Up), optional(o.Shared.Down), optional(o.SharedGate), optional(o.Latent)
	routing, logitBias := b.routingOf("Mixture", o.Routing, o.Bias, router.rows), b.optionalVectors(o.LogitBias, 1, router.rows)
	if !b.valid("Mixture", o, op.Sizes{}) || !b.canMix(d, cmp.Or(int(latent.Rows), x.cols), list) {
		return
	}
	m := b.newMixing(d, list, kernels.MixArgs{
		Routing: routing, Biases: b.biasesOf(list, o.Biases), Activation: activationOf(o.Activation),
		Shared: kernels.SharedExpert{Down: down}, Accumulate: kernels.FlagOf(o.Accumulate),
	})
	if !b.ok() || x.rows == 0 {
		return
	}
	if router.rows != list.count || !m.lay(min(x.rows, kernels.MultiplyWarps)) {
		o.Unfused(b)
		return
	}
	defer m.repay()
	factors := make([]factor, 0, 4)
	multiply := func(w kernels.Matrix, bias kernels.Ptr[float32]) (dst view) {
		if w.Rows > 0 {
			dst = m.floats(x.rows, int(w.Rows))
			factors = append(factors, factor{w, w.Into(dst.View)})
			factors[len(factors)-1].product.Bias = bias
		}
		return dst
	}
	shared := &m.args.Shared
	m.args.Logits = multiply(router.matrix, logitBias).View
	shared.Gate, shared.Up, shared.Logits = multiply(gate, 0).View, multiply(up, 0).View, multiply(sharedGate, 0).Values
	if projected := multiply(latent, 0); latent.Rows > 0 {
		if b.ok() {
			b.multiplyFactors(x, 1, factors)
		}
		m.takeInputs(projected)
	} else if m.takeInputs(x) {
		for i, f := range factors {
			if f.matrix.Form == list.gate.first().Form {
				factors[i].product.Inputs = m.args.Gate.Inputs
			}
		}
		b.multiplyFactors(x, 1, factors)
	}
	if b.ok() {
		launch(b, kernels.Mix, m.shape, m.args)
	}
}

// mixChosen is MixExperts, if it reports that a mixing suits. The arguments have the choices, the biases and the activation.
func (b *Backend) mixChosen(dst, x view, list *expertList, chosen int, args kernels.MixArgs) bool {
	args.Routing, args.Accumulate = kernels.Routing{Experts: int32(list.count), Chosen: int32(chosen)}, 1
	args.Fault = kernels.Ptr[int32](b.params.fault.address)
	m := b.newMixing(dst, list, args)
	if !m.lay(0) {
		return false
	}
	defer m.repay()
	if m.takeInputs(x) {
		launch(b, kernels.Mix, m.shape, m.args)
	}
	return true
}

// newMixing adds the destination and the experts to the arguments.
func (b *Backend) newMixing(dst view, list *expertList, args kernels.MixArgs) mixing {
	all := func(p *projection) kernels.Projection {
		return kernels.Projection{Table: p.table, Rows: int32(p.rows), Steps: p.steps, SegmentShift: p.first().SegmentShift}
	}
	args.Dst, args.Tokens, args.Counters = dst.View, int32(dst.rows), list.counters
	args.Gate, args.Up, args.Down = all(&list.gate), list.up.table, all(&list.down)
	return mixing{loans: loans{Backend: b}, list: list, args: args}
}

func (m *mixing) visits() int { return int(m.args.Tokens) * int(m.args.Routing.Chosen) }

// suits reports whether the kernel can serve these tokens and matrices. It arranges hidden values
// one at a time, so they must need no rounding or reordering.
func (m *mixing) suits() bool {
	l, shared := m.list, m.args.Shared.Down
	isPlain := func(kind kernels.Kind) bool { return m.plain[kernels.Streamed(kind)] }
	for _, p := range []*projection{&l.gate, &l.up, &l.down} {
		if p.uneven || slices.ContainsFunc(p.kinds, isPlain) {
			return false
		}
	}
	return m.args.Tokens <= kernels.MixTokens && m.visits() <= kernels.MixVisits && cutAlike(l.gate.first(), l.up.first()) &&
		asItComes(l.down.first().Form) && asItComes(shared.Form) && !m.plain[kernels.Mix] && (shared.Rows == 0 || !isPlain(shared.Kind))
}

// lay plans the grid and shared memory, with up to so many warps that route. It reports whether the kernel suits.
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
	// With many experts, shared memory has room for fewer, which take turns.
	sets, room := m.list.count*setBytes, routingBytes(m.list.count)
	routers = min(routers, max((kernels.SharedBytes(m.vendor.Lanes)-int(a.ScratchAt)-sets)/room, 1))
	planning := sets + routers*room
	a.Routers = int32(routers)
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
