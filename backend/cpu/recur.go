package cpu

import (
	"math"

	"github.com/eaglet/eaglet/backend"
)

var _ backend.VariantRecurrent = (*Backend)(nil)

// DeltaVariants implements [backend.VariantRecurrent].
func (*Backend) DeltaVariants(resource backend.States) bool {
	_, own := resource.(*states)
	return own
}

// A recurrence is a checked call of Recur.
type recurrence struct {
	*states
	backend.DeltaVariant
	// convolved are the query, key and value, and taps their weights, with a row for each tap.
	convolved, taps            [3]matrix
	dst, decay, strength, gate matrix
	rates, bias, norm          []float32
	epsilon                    float32
}

// Recur implements [backend.Recurrent]. Each head of each script is a chunk of work.
func (b *Backend) Recur(plan backend.Plan, layer int, dst backend.Tensor, in backend.DeltaInputs, weights backend.DeltaWeights) {
	p := held[statePlan](b, plan)
	if b.err != nil {
		return
	}
	s := held[states](b, p.states)
	if !b.require(layer >= 0 && layer < s.Layers, "a layer is outside the states") || !b.validated("Recur", weights.Variant.Check(s.StateLayout)) {
		return
	}
	keys, decays := weights.Variant.Columns(s.StateLayout)
	values, fits := s.Heads*s.ValueDim, true
	rowsOf := func(t backend.Tensor, cols int) matrix {
		m := b.matrix(t)
		fits = fits && m.rows == p.firstRows[len(p.scripts)] && m.cols == cols
		return m
	}
	r := &recurrence{
		states: s, DeltaVariant: weights.Variant,
		convolved: [3]matrix{rowsOf(in.Query, keys), rowsOf(in.Key, keys), rowsOf(in.Value, values)},
		taps:      [3]matrix{b.byTap(weights.QueryTaps, s.Taps, keys), b.byTap(weights.KeyTaps, s.Taps, keys), b.byTap(weights.ValueTaps, s.Taps, values)},
		dst:       rowsOf(dst, values), decay: rowsOf(in.Decay, decays), strength: rowsOf(in.Strength, s.Heads), gate: rowsOf(in.Gate, values),
		rates: b.vector(weights.Rate), bias: b.vector(weights.Bias), norm: b.vector(weights.Norm), epsilon: weights.Epsilon,
	}
	b.require(fits && len(r.rates) == s.Heads && len(r.bias) == decays && len(r.norm) == s.ValueDim, "in Recur, the shapes do not fit the states or the plan")
	b.parallel(len(p.scripts)*s.Heads, func(w *worker, chunk int) {
		script, head := chunk/s.Heads, chunk%s.Heads
		r.start(w, layer, head).run(p.scripts[script], p.firstRows[script])
	})
}

// byTap returns a convolution's weights with a row for each tap, or records a fault.
func (b *Backend) byTap(resource backend.Weight, taps, channels int) matrix {
	values, w := b.vector(resource), held[weight](b, resource)
	if b.require(len(values) == taps*channels, "in Recur, a convolution does not fit the states") && w.byTap.rows != taps {
		w.byTap = matrix{make([]float32, len(values)), taps, channels, channels}
		for i, value := range values {
			w.byTap.row(i % taps)[i/taps] = value
		}
	}
	return w.byTap
}

// A headRun is one head's way through a script.
type headRun struct {
	*recurrence
	worker              *worker
	head, keyHead, part int
	rate                float32 // exp(Rate)
	// current is the working state's matrix: that of own, or a saved one, which is then only read.
	current []float32
	own     headState
	// deferred, if set, is the record whose correction has not been applied to current yet. It must stay intact, so
	// tokens without a slot alternate between two spare records.
	deferred headRecord
	unkept   [2]headRecord
	// mixed has q, k and v. factors has k and q times the decay, and sums their products with a strip.
	mixed, ones, output []float32
	factors, sums       matrix
}

func (r *recurrence) start(w *worker, layer, head int) *headRun {
	channels := r.Channels()
	rest := w.recurrence.take(r.stateValues() + 2*columnGroup + 2*r.recordValues() + 2*channels + r.paddedValues + 2*r.KeyDim)
	next := func(count int) (part []float32) {
		part, rest = rest[:count], rest[count:]
		return part
	}
	h := &headRun{
		recurrence: r, worker: w, head: head, keyHead: head / max(r.HeadsPerKey, 1), part: layer*r.Heads + head,
		rate: float32(math.Exp(float64(r.rates[head]))), own: r.asState(next(r.stateValues())),
		sums: matrix{next(2 * columnGroup), 2, columnGroup, columnGroup}, unkept: [2]headRecord{r.asRecord(next(r.recordValues())), r.asRecord(next(r.recordValues()))},
		mixed: next(channels), ones: next(channels), output: next(r.paddedValues), factors: matrix{next(2 * r.KeyDim), 2, r.KeyDim, r.KeyDim},
	}
	for i := range h.ones {
		h.ones[i] = 1
	}
	return h
}

func (h *headRun) run(script backend.Script, row int) {
	for i, move := range script {
		switch rest := script[i+1:]; move.Action {
		case backend.Restore:
			h.restore(move.Slot)
		case backend.Save:
			saved := h.state(move.Slot, h.part)
			if copy(saved.window, h.own.window); &saved.matrix[0] != &h.current[0] {
				copy(saved.matrix, h.current)
			}
		case backend.Advance:
			record := h.unkept[row%2]
			if move.Slot != backend.NoSlot {
				record = h.record(move.Slot, h.part)
			}
			h.prefetchRow(row + 1)
			h.advance(row, record, h.destination(move, rest))
			h.settle(record, move, rest)
			row++
		case backend.Replay:
			record, next := h.record(move.Slot, h.part), h.destination(move, rest)
			for col := 0; col < h.ValueDim && next != nil; col += columnGroup {
				h.worker.correct(h.strip(next, col), h.strip(h.current, col), record.decay, record.key, record.correction[col:])
			}
			h.settle(record, move, rest)
		}
	}
}

func (h *headRun) restore(slot int) {
	if slot == backend.NoSlot {
		h.current = h.own.matrix
		clear(h.own.matrix)
		clear(h.own.window)
		return
	}
	saved := h.state(slot, h.part)
	h.current = saved.matrix
	copy(h.own.window, saved.window)
}

// defers reports whether a move leaves its correction to the next, which then makes one pass over the
// matrix for both. That must be a token that does not overwrite the move's record.
func (h *headRun) defers(move backend.StateMove, rest backend.Script) bool {
	return h.worker.correctAndSum != nil && len(rest) > 0 && rest[0].Action == backend.Advance && (rest[0].Slot != move.Slot || move.Slot == backend.NoSlot)
}

// destination returns where a move must put its matrix for the rest of the script, or nil if it need not make one.
func (h *headRun) destination(move backend.StateMove, rest backend.Script) []float32 {
	switch {
	case len(rest) == 0 || rest[0].Action == backend.Restore || h.defers(move, rest):
		return nil
	case rest[0].Action == backend.Save:
		return h.state(rest[0].Slot, h.part).matrix
	}
	return h.own.matrix
}

func (h *headRun) strip(values []float32, col int) []float32 {
	return values[col*h.KeyDim:][:h.KeyDim*columnGroup]
}

func (h *headRun) settle(record headRecord, move backend.StateMove, rest backend.Script) {
	if h.defers(move, rest) {
		h.deferred = record
	} else {
		h.current, h.deferred = h.destination(move, rest), headRecord{}
	}
	if h.Taps > 1 {
		copy(h.own.window[copy(h.own.window, h.own.window[len(record.input):]):], record.input)
	}
}

// prefetchRow asks for the head's part of a row, which lies too far from the last for the processor to guess.
func (h *headRun) prefetchRow(row int) {
	if row >= h.dst.rows {
		return
	}
	for _, keys := range h.convolved[:2] {
		h.worker.prefetch(asBytes(keys.row(row)[h.keyHead*h.KeyDim:][:h.KeyDim]))
	}
	for _, values := range [...]matrix{h.convolved[2], h.decay, h.strength, h.gate, h.dst} {
		width := values.cols / h.Heads
		h.worker.prefetch(asBytes(values.row(row)[h.head*width:][:width]))
	}
}

// sum sets sums to the products of factors with a strip of the matrix, after any deferred correction.
func (h *headRun) sum(col int) (strip []float32) {
	if d := h.deferred; d.key != nil {
		strip = h.strip(h.own.matrix, col)
		h.worker.correctAndSum(strip, h.strip(h.current, col), d.decay, d.key, d.correction[col:], h.factors.row(0), h.factors.row(1), h.sums.values)
		return strip
	}
	strip = h.strip(h.current, col)
	old := matrix{strip, h.KeyDim, columnGroup, columnGroup}.stored(columnGroup)
	clear(h.sums.values)
	h.worker.accumulate(h.sums, h.factors, old, oneStream(old.bytes(h.KeyDim/4, h.KeyDim), old.stride))
	return strip
}

// advance takes both of its products from the old matrix, so a leaf of a tree needs no new one.
func (h *headRun) advance(row int, record headRecord, next []float32) {
	w, keys := h.worker, h.KeyDim
	h.convolve(row, record.input)
	query, key, value := h.mixed[:keys], h.mixed[keys:2*keys], h.mixed[2*keys:]
	queryScale, keyScale := h.worker.unitScale(query)/float32(math.Sqrt(float64(keys))), h.worker.unitScale(key)
	h.setDecays(record.decay, row)
	w.scaleRows(asRow(record.key), asRow(key), keyScale)
	w.scaleEach(h.factors.row(0), key, record.decay, keyScale)
	w.scaleEach(h.factors.row(1), query, record.decay, queryScale)
	overlap := w.sumOfProducts(query, record.key) * queryScale

	strength := sigmoid(h.strength.row(row)[h.head])
	clear(record.correction[h.ValueDim:])
	for col := 0; col < h.ValueDim; col += columnGroup {
		old := h.sum(col)
		for i, v := range value[col:min(col+columnGroup, h.ValueDim)] {
			u := strength * (v - h.sums.values[i])
			record.correction[col+i], h.output[col+i] = u, h.sums.values[columnGroup+i]+overlap*u
		}
		if next != nil {
			w.correct(h.strip(next, col), old, record.decay, record.key, record.correction[col:])
		}
	}
	if h.deferred.key != nil {
		h.current = h.own.matrix
	}

	dst := h.dst.row(row)[h.head*h.ValueDim:][:h.ValueDim]
	w.normalize(dst, h.output[:h.ValueDim], h.norm, h.epsilon)
	gate := w.sigmoidGate
	if h.SiLUGate {
		gate = w.swiGLU
	}
	gate(dst, h.gate.row(row)[h.head*h.ValueDim:], dst)
}

func (h *headRun) setDecays(dst []float32, row int) {
	distinct := dst
	if h.HeadDecay {
		distinct = dst[:1]
	}
	first := h.head * len(distinct)
	if x, bias := h.decay.row(row)[first:], h.bias[first:]; h.LogDecayFloor < 0 {
		h.worker.boundedDecays(distinct, x, bias, h.rate, h.LogDecayFloor)
	} else {
		h.worker.decays(distinct, x, bias, h.rate)
	}
	fill(dst[len(distinct):], dst[0])
}

// convolve leaves the token's inputs in input, and their convolutions in mixed.
func (h *headRun) convolve(row int, input []float32) {
	clear(h.mixed)
	from := 0
	for i, source := range h.convolved {
		width, head := h.KeyDim, h.keyHead
		if i == len(h.convolved)-1 {
			width, head = h.ValueDim, h.head
		}
		copy(input[from:from+width], source.row(row)[head*width:])
		for tap := range h.Taps {
			values := input
			if tap < h.Taps-1 {
				values = h.own.window[tap*len(input):]
			}
			h.worker.addProducts(h.mixed[from:from+width], values[from:], h.taps[i].row(tap)[head*width:])
		}
		from += width
	}
	h.worker.swiGLU(h.mixed, h.mixed, h.ones)
}

// unitScale gives NaN if the squares overflow, since zeros would hide that.
func (k *kernelSet) unitScale(x []float32) float32 {
	const epsilon = 1e-6
	sum := k.sumOfSquares(x)
	return float32(1/math.Sqrt(float64(sum+epsilon))) + 0*sum
}

func sigmoid(x float32) float32 { return 1 / (1 + float32(math.Exp(float64(-x)))) }
