package cpu

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

type expertList struct {
	ownership
	experts                []expert
	inputs, width, outputs int
}

// An expert that is absent has no weights.
type expert struct{ gate, up, down *weight }

// NewExperts implements [backend.Backend].
func (b *Backend) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	if b.pool == nil {
		return nil, errClosed
	}
	list := &expertList{ownership: ownership{b}, experts: make([]expert, len(experts))}
	for i, e := range experts {
		if e == (backend.Expert{}) {
			continue
		}
		gate, _ := e.Gate.(*weight)
		up, _ := e.Up.(*weight)
		down, _ := e.Down.(*weight)
		if gate == nil || up == nil || down == nil || !(expert{gate, up, down}).heldBy(b) {
			return nil, errors.New("cpu: an expert's weight is missing, released, or from another backend")
		}
		if list.width == 0 {
			list.inputs, list.width, list.outputs = gate.cols, gate.rows, down.rows
		}
		if gate.cols != list.inputs || up.cols != list.inputs || down.rows != list.outputs ||
			gate.rows != list.width || up.rows != list.width || down.cols != list.width {
			return nil, errors.New("cpu: the shapes of the experts' weights do not fit each other")
		}
		list.experts[i] = expert{gate, up, down}
	}
	if list.width == 0 {
		return nil, errors.New("cpu: the list of experts is empty, or all are absent")
	}
	return list, nil
}

func (e expert) heldBy(b *Backend) bool {
	return e.gate.heldBy(b) && e.up.heldBy(b) && e.down.heldBy(b)
}

// An assignment is one token's use of one expert.
type assignment struct {
	expert, token int
	weight        float32
}

// MixExperts implements [backend.Backend]. Tokens are grouped by expert, so each is read once.
func (b *Backend) MixExperts(dst, input backend.Tensor, resource backend.Experts, choices backend.Choices) {
	b.mixExperts(op.GeneralExperts{Dst: dst, X: input, Experts: resource, Choices: choices})
}

// A mixture is a list of experts with the rest of an [op.GeneralExperts].
type mixture struct {
	*expertList
	// biases has the shape of an expert, with a row of each weight for every expert. Any of them may be nil.
	biases     expert
	activation op.Activation
}

func (b *Backend) mixtureOf(o op.GeneralExperts) mixture {
	list := held[expertList](b, o.Experts)
	table := func(resource backend.Weight, cols int) *weight {
		if resource == nil {
			return nil
		}
		w := b.expandable(resource)
		b.require(w.rows == len(list.experts) && w.cols == cols, "MixExperts: the biases do not fit the experts")
		return w
	}
	return mixture{list, expert{table(o.Biases.Gate, list.width), table(o.Biases.Up, list.width), table(o.Biases.Down, list.outputs)}, o.Activation}
}

// biasOf returns an expert's row of a table, in borrowed memory, or nil if there is no table.
func (b *Backend) biasOf(table *weight, expert int) []float32 {
	if table == nil {
		return nil
	}
	row := b.borrow(1, table.cols).row(0)
	b.parallel(1, func(w *worker, _ int) { w.expandRow(row, table, expert) })
	return row
}

func (b *Backend) mixExperts(o op.GeneralExperts) {
	// assignmentsAtOnce bounds the memory for a long prompt, and lets a short pass be one job.
	const assignmentsAtOnce = 128
	d, x, list := b.matrix(o.Dst), b.matrix(o.X), b.mixtureOf(o)
	ids, weights := b.matrix(o.Choices.Experts), b.matrix(o.Choices.Weights)
	fits := x.cols == list.inputs && d.cols == list.outputs
	if !b.require(fits, "MixExperts: the shapes do not fit the experts") || !b.validated("MixExperts", o.Validate(op.Sizes{})) || x.rows == 0 {
		return
	}
	groups := b.groupByExpert(list.expertList, ids, weights)
	if b.err != nil {
		return
	}
	b.readAhead(list.expertList, groups)
	defer b.giveBack(0)
	sums := b.borrow(d.rows, d.cols)
	clear(sums.values)
	for len(groups) > 0 && b.err == nil {
		count, assignments := 0, 0
		for ; count < len(groups) && assignments < assignmentsAtOnce; count++ {
			assignments += len(groups[count])
		}
		b.runExperts(sums, x, list, groups[:count], assignments)
		groups = groups[count:]
	}
	b.eachRow(d.rows, d.cols/4, func(w *worker, i int) { w.add(d.row(i), sums.row(i)) })
}

// groupByExpert returns the assignments to each chosen expert that is present, by ascending expert and token.
func (b *Backend) groupByExpert(list *expertList, ids, weights matrix) (groups [][]assignment) {
	assignments := make([]assignment, 0, ids.rows*ids.cols)
	for token := range ids.rows {
		least := float32(0)
		for i, id := range ids.row(token) {
			if !b.require(id >= least && id < float32(len(list.experts)) && id == float32(int(id)), "MixExperts: a token's ids are not ascending ids of experts") {
				return nil
			}
			if e := list.experts[int(id)]; e.gate != nil && b.require(e.heldBy(b), "MixExperts: an expert's weight was released") {
				assignments = append(assignments, assignment{int(id), token, weights.row(token)[i]})
			}
			least = id + 1
		}
	}
	slices.SortFunc(assignments, func(a, b assignment) int { return cmp.Or(a.expert-b.expert, a.token-b.token) })
	for first, end := 0, 1; end <= len(assignments); end++ {
		if end == len(assignments) || assignments[end].expert != assignments[first].expert {
			groups, first = append(groups, assignments[first:end]), end
		}
	}
	return groups
}

// runExperts adds the weighted outputs of some experts, with so many assignments in all, to sums.
func (b *Backend) runExperts(sums, x matrix, list mixture, groups [][]assignment, assignments int) {
	defer b.giveBack(len(b.lent))
	gates, ups, outputs := b.borrow(assignments, list.width), b.borrow(assignments, list.width), b.borrow(assignments, list.outputs)
	products, row := make([]product, 0, 2*len(groups)), 0
	for _, group := range groups {
		e, end := list.experts[group[0].expert], row+len(group)
		products = append(products,
			product{weight: e.gate, x: b.inputFor(x, group, e.gate), dst: gates.slice(row, end), bias: b.biasOf(list.biases.gate, group[0].expert)},
			product{weight: e.up, x: b.inputFor(x, group, e.up), dst: ups.slice(row, end), bias: b.biasOf(list.biases.up, group[0].expert)})
		row = end
	}
	b.multiply(products)
	b.eachRow(assignments, list.width, func(w *worker, i int) { w.activate(gates.row(i), gates.row(i), ups.row(i), list.activation) })

	products, row = products[:0], 0
	for _, group := range groups {
		down, end := list.experts[group[0].expert].down, row+len(group)
		bias := b.biasOf(list.biases.down, group[0].expert)
		products, row = append(products, product{weight: down, x: b.inputFor(gates.slice(row, end), nil, down), dst: outputs.slice(row, end), bias: bias}), end
	}
	b.multiply(products)

	// Sharing out columns keeps each token's experts in order.
	const runCols = 512
	b.eachRow(ceilDiv(sums.cols, runCols), assignments*runCols, func(w *worker, run int) {
		from, to, row := run*runCols, min((run+1)*runCols, sums.cols), 0
		for _, group := range groups {
			for _, v := range group {
				w.addRows(asRow(sums.row(v.token)[from:to]), asRow(outputs.row(row)[from:to]), v.weight) // not fused, so that ranks can add the same terms
				row++
			}
		}
	})
}

// readAhead asks for all the chosen experts at once, which a disk serves far faster
// than one page fault after another. Asking costs a tenth of multiplying, so those
// that were chosen lately are taken to be still in memory.
func (b *Backend) readAhead(list *expertList, groups [][]assignment) {
	const lately = 5 * time.Second
	var cold []*weight
	now := time.Now()
	for _, group := range groups {
		e := list.experts[group[0].expert]
		for _, w := range []*weight{e.gate, e.up, e.down} {
			if now.Sub(w.lastChosen) > lately && w.copies == nil {
				cold = append(cold, w)
			}
			w.lastChosen = now
		}
	}
	b.parallel(len(cold), func(_ *worker, i int) {
		if p := cold[i].packed; p != nil {
			adviseNeed(p.Scales.Data)
			adviseNeed(p.Zeros)
		}
		adviseNeed(cold[i].data)
	})
}
