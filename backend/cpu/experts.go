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
	interleaved            bool // some expert has gateUp
}

// Release implements [backend.Resource].
func (l *expertList) Release() {
	for _, e := range l.experts {
		if e.gateUp != nil {
			e.gateUp.Release()
		}
	}
	l.ownership.Release()
}

// An expert that is absent has no weights.
type expert struct {
	gate, up, down *weight
	gateUp         *weight // is the list's own, and if set is multiplied in place of those two
}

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
		if gate == nil || up == nil || down == nil || !(expert{gate: gate, up: up, down: down}).heldBy(b) {
			return nil, errors.New("an expert's weight is missing, released, or from another backend")
		}
		if list.width == 0 {
			list.inputs, list.width, list.outputs = gate.cols, gate.rows, down.rows
		}
		if gate.cols != list.inputs || up.cols != list.inputs || down.rows != list.outputs ||
			gate.rows != list.width || up.rows != list.width || down.cols != list.width {
			return nil, errors.New("the shapes of the experts' weights do not fit each other")
		}
		list.experts[i] = expert{gate: gate, up: up, down: down}
	}
	if list.width == 0 {
		return nil, errors.New("the list of experts is empty, or all are absent")
	}
	for i, e := range list.experts {
		if e.gate != nil {
			list.experts[i].gateUp = b.join(e.gate, e.up)
			list.interleaved = list.interleaved || list.experts[i].gateUp != nil
		}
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
		b.require(w.rows == len(list.experts) && w.cols == cols, "in MixExperts, the biases do not fit the experts")
		return w
	}
	return mixture{list, expert{gate: table(o.Biases.Gate, list.width), up: table(o.Biases.Up, list.width), down: table(o.Biases.Down, list.outputs)}, o.Activation}
}

func (b *Backend) mixExperts(o op.GeneralExperts) {
	// assignmentsAtOnce bounds the memory for a long prompt, and lets a short pass be one job.
	const assignmentsAtOnce = 128
	d, x, list := b.matrix(o.Dst), b.matrix(o.X), b.mixtureOf(o)
	ids, weights := b.matrix(o.Choices.Experts), b.matrix(o.Choices.Weights)
	fits := x.cols == list.inputs && d.cols == list.outputs
	if !b.require(fits, "in MixExperts, the shapes do not fit the experts") || !b.validated("MixExperts", o.Validate(op.Sizes{})) || x.rows == 0 {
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
			if !b.require(id >= least && id < float32(len(list.experts)) && id == float32(int(id)), "in MixExperts, a token's ids are not ascending ids of experts") {
				return nil
			}
			if e := list.experts[int(id)]; e.gate != nil && b.require(e.heldBy(b), "in MixExperts, an expert's weight was released") {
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

// activateExperts returns a row of hidden values for each assignment, in borrowed memory.
func (b *Backend) activateExperts(x matrix, list mixture, groups [][]assignment, assignments []assignment) matrix {
	gates, ups := b.borrow(len(assignments), list.width), b.borrow(len(assignments), list.width)
	var both matrix
	if list.interleaved {
		both = b.borrow(len(assignments), 2*list.width)
	}
	products, row := make([]product, 0, 2*len(groups)), 0
	for _, group := range groups {
		add := func(w *weight, dst matrix) {
			products = append(products, product{weight: w, x: b.inputFor(x, group, w), dst: dst.slice(row, row+len(group))})
		}
		if e := list.experts[group[0].expert]; e.gateUp != nil {
			add(e.gateUp, both)
		} else {
			add(e.gate, gates)
			add(e.up, ups)
		}
		row += len(group)
	}
	b.multiply(products)
	b.eachRow(len(assignments), list.width, func(w *worker, i int) {
		gate, up, id := gates.row(i), ups.row(i), assignments[i].expert
		if list.experts[id].gateUp != nil {
			separate(gate, up, both.row(i))
		}
		w.addBias(gate, list.biases.gate, id)
		w.addBias(up, list.biases.up, id)
		w.activate(gate, gate, up, list.activation)
	})
	return gates
}

// addBias adds an expert's row of a table, if there is one.
func (w *worker) addBias(dst []float32, table *weight, expert int) {
	if table != nil {
		bias := w.results.take(len(dst))
		w.expandRow(bias, table, expert)
		w.add(dst, bias)
	}
}

// runExperts adds the weighted outputs of some experts, with so many assignments in all, to sums.
func (b *Backend) runExperts(sums, x matrix, list mixture, groups [][]assignment, assignments int) {
	defer b.giveBack(len(b.lent))
	all := groups[0][:assignments] // as the groups are runs of one slice
	hidden, outputs := b.activateExperts(x, list, groups, all), b.borrow(assignments, list.outputs)
	products, row := make([]product, 0, len(groups)), 0
	for _, group := range groups {
		down, end := list.experts[group[0].expert].down, row+len(group)
		products, row = append(products, product{weight: down, x: b.inputFor(hidden.slice(row, end), nil, down), dst: outputs.slice(row, end)}), end
	}
	if b.multiply(products); list.biases.down != nil {
		b.eachRow(assignments, list.outputs/4, func(w *worker, i int) { w.addBias(outputs.row(i), list.biases.down, all[i].expert) })
	}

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
		read := []*weight{e.gate, e.up, e.down}
		if e.gateUp != nil {
			read = []*weight{e.gateUp, e.down}
		}
		for _, w := range read {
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
