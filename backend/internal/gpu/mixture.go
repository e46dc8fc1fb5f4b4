package gpu

import (
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

// A mixture is one MixExperts by separate kernels. The host never learns the choices, so it launches for the most runs that they could make.
type mixture struct {
	loans
	list                  *expertList
	assignments, runCount int
	tiled                 bool
	assignmentTable       kernels.Ptr[kernels.Assignment]
	runs                  kernels.Ptr[kernels.Run]
}

// MixExperts implements [backend.Backend].
func (b *Backend) MixExperts(dst, x backend.Tensor, experts backend.Experts, choices backend.Choices) {
	b.mixExperts(op.GeneralExperts{Dst: dst, X: x, Experts: experts, Choices: choices})
}

func (b *Backend) mixExperts(o op.GeneralExperts) {
	d, x, list := b.view(o.Dst), b.view(o.X), held[expertList](b, o.Experts)
	ids, weights := b.view(o.Choices.Experts), b.view(o.Choices.Weights)
	if !b.valid("MixExperts", o, op.Sizes{}) || !b.canMix(d, x.cols, list) {
		return
	}
	biases, activation := b.biasesOf(list, o.Biases), activationOf(o.Activation)
	args := kernels.MixArgs{IDs: ids.View, Weights: weights.View, Biases: biases, Activation: activation}
	if !b.ok() || x.rows == 0 || b.mixChosen(d, x, list, ids.cols, args) {
		return
	}
	m := &mixture{loans: loans{Backend: b}, list: list, assignments: ids.rows * ids.cols}
	defer m.repay()
	grouping := m.plan(ids)
	gate, down := m.product(&list.gate, 0), m.product(&list.down, 0)
	var up kernels.Product
	if list.sameInputs {
		up = m.product(&list.up, gate.Inputs)
	} else {
		up = m.product(&list.up, 0)
	}
	if !b.ok() {
		return
	}

	launch(b, kernels.Group, shape{x: 1, threads: b.threadsFor(max(list.count, m.assignments), kernels.MostThreads), shared: (3*list.count + 3) * floatBytes}, grouping)
	b.arrange(x, m.arrangement(gate, ids.cols))
	if !list.sameInputs {
		b.arrange(x, m.arrangement(up, ids.cols))
	}
	m.multiplyAll([]*projection{&list.gate, &list.up}, gate, up)
	launch(b, kernels.Activate, b.byRow(m.assignments, list.gate.rows), kernels.ActivateArgs{
		Dst: gate.Dst, Gate: gate.Dst, Up: up.Dst, Cols: int32(list.gate.rows), GateCols: int32(list.gate.rows),
		Activation: activation, Biases: biases, Arrangement: m.arrangement(down, 1),
	})
	m.multiplyAll([]*projection{&list.down}, down)
	launch(b, kernels.Combine, b.byColumn(d.rows, d.cols), kernels.CombineArgs{
		Dst: d.View, Outputs: down.Dst, Weights: weights.View, Assignments: m.assignmentTable, Biases: biases.Down, Cols: int32(d.cols), Chosen: int32(ids.cols),
	})
}

// biasesOf records a fault unless they fit the experts.
func (b *Backend) biasesOf(list *expertList, biases op.ExpertBiases) kernels.ExpertBiases {
	of := func(w backend.Weight, p *projection) kernels.Ptr[float32] {
		return b.optionalVectors(w, list.count, p.rows)
	}
	return kernels.ExpertBiases{Gate: of(biases.Gate, &list.gate), Up: of(biases.Up, &list.up), Down: of(biases.Down, &list.down)}
}

// canMix records a fault unless the experts can take so many inputs to dst.
func (b *Backend) canMix(dst view, inputs int, list *expertList) bool {
	return b.require(inputs == list.gate.cols && dst.cols == list.down.rows, "in MixExperts, the shapes do not fit the experts") &&
		b.require(list.intact(b), "in MixExperts, an expert's weight was released")
}

// loans are the memory that one operation has borrowed.
type loans struct {
	*Backend
	borrowed []span
}

func (l *loans) keep(s span) uint64 {
	l.borrowed = append(l.borrowed, s)
	return s.address
}

func (l *loans) floats(rows, cols int) view {
	return denseView(l.keep(l.borrow(floatBytes*rows*cols)), rows, cols)
}

func (l *loans) inputs(rows int, steps int32) kernels.Ptr[uint32] {
	return kernels.Ptr[uint32](l.keep(l.borrowInputs(rows, steps)))
}

func (l *loans) repay() { l.give(l.borrowed...) }

// activeExperts bounds the experts that are present and chosen at all.
func (m *mixture) activeExperts() int { return min(len(m.list.ids), m.assignments) }

// plan chooses the length of runs, which must suit the kernel of every kind.
func (m *mixture) plan(ids view) kernels.GroupArgs {
	// Streaming decodes an expert anew for each run, and a tile costs about as much as three runs however few its tokens.
	const assignmentsWorthTiles = 24
	l, runTokens := m.list, m.width()
	m.tiled = m.assignments > assignmentsWorthTiles*l.count && !slices.ContainsFunc(slices.Concat(l.gate.kinds, l.up.kinds, l.down.kinds),
		func(kind kernels.Kind) bool { return m.runTokens(kind, true) != kernels.TiledTokens })
	if m.tiled {
		runTokens = kernels.TiledTokens
	}
	m.runCount = m.activeExperts() + (m.assignments-m.activeExperts())/runTokens
	m.assignmentTable = kernels.Ptr[kernels.Assignment](m.keep(m.borrow(m.assignments * int(unsafe.Sizeof(kernels.Assignment{})))))
	m.runs = kernels.Ptr[kernels.Run](m.keep(m.borrow(m.runCount * int(unsafe.Sizeof(kernels.Run{})))))
	return kernels.GroupArgs{
		IDs: ids.View, Table: l.gate.table, Assignments: m.assignmentTable, Runs: m.runs, Fault: kernels.Ptr[int32](m.params.fault.address),
		Tokens: int32(ids.rows), Chosen: int32(ids.cols), Experts: int32(l.count), RunCount: int32(m.runCount), RunTokens: int32(runTokens),
	}
}

// product borrows memory for a projection's outputs and, unless they are given, its inputs.
func (m *mixture) product(p *projection, inputs kernels.Ptr[uint32]) kernels.Product {
	if inputs == 0 { // each expert's begin a group
		inputs = m.inputs(m.assignments+m.activeExperts()*(m.width()-1), p.steps)
	}
	return kernels.Product{Table: p.table, Inputs: inputs, InputSteps: p.steps, Dst: m.floats(m.assignments, p.rows).View}
}

func (m *mixture) arrangement(p kernels.Product, chosen int) kernels.Arrangement {
	return kernels.Arrangement{Inputs: p.Inputs, Table: p.Table, Assignments: m.assignmentTable, Steps: p.InputSteps, Heads: 1, Chosen: int32(chosen)}
}

// multiplyAll launches once for each kind among the projections.
func (m *mixture) multiplyAll(projections []*projection, products ...kernels.Product) {
	args, work := kernels.MultiplyArgs{Runs: m.runs}, workload{}
	var kinds []kernels.Kind
	for i, p := range projections {
		args.Products[i], work, kinds = products[i], workload{max(work.rows, p.rows), max(work.warps, p.warps)}, append(kinds, p.kinds...)
	}
	slices.Sort(kinds)
	for _, kind := range slices.Compact(kinds) {
		m.multiply(kind, m.tiled, work, m.runCount, len(products), args)
	}
}
