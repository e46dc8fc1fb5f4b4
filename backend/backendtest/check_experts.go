package backendtest

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// In a batch, busyExpert has every token, spoiledExpert has one, and unchosenExpert
// has none. The latter two are full of NaN.
const (
	busyExpert, unchosenExpert, spoiledExpert = 2, 4, 7
	expertCount, expertsPerToken              = 8, 3

	expertInputs, expertWidth, expertOutputs = 72, 40, 24
)

// The zero expert is absent.
type expert struct{ gate, up, down weight }

func (e expert) present() bool { return e.down.handle != nil }

func expertParts() []part {
	parts := []part{
		{"MixExperts/order", checkExpertOrder},
		{"MixExperts/few of many", checkFewOfMany},
		{"MixExperts/long rows", func(p *probe) {
			p.checkMixture(func() expert { return p.floatExpert(quant.F16, 5, 3, 1100) })
		}},
		{"MixExperts/activations", func(p *probe) {
			p.checkPackedMixture(nvfp4, activationRules[0], activationRules[1], quant.Activations{Format: quant.FP8, Scale: 0.01})
		}},
	}
	parts = slices.Concat(parts,
		byFormat("MixExperts/absent", checkAbsentExperts, quant.BF16, quant.MXFP4),
		byFormat("MixExperts/prompt", checkBusyExperts, quant.BF16, quant.NVFP4),
		byFormat("MixExperts", func(p *probe, format quant.Format) {
			p.checkMixture(func() expert { return p.floatExpert(format, expertInputs, expertWidth, expertOutputs) })
		}, quant.BF16, quant.Int8, quant.Int4))
	var exact quant.Activations
	for _, kind := range []packing{fp8ByRow, fp8ByBlock, fp8ByE8M0, mxfp4, nvfp4, int4WithZeros, int4Shuffled} {
		parts = append(parts, part{"MixExperts/" + kind.name, func(p *probe) { p.checkPackedMixture(kind, exact, exact, exact) }})
	}
	return parts
}

func (p *probe) floatExpert(format quant.Format, inputs, width, outputs int) expert {
	return expert{p.load(p.normal(width, inputs), format), p.load(p.normal(width, inputs), format), p.load(p.normal(outputs, width), format)}
}

// spoiled returns an expert of e's shape that is full of NaN.
func (p *probe) spoiled(e expert, format quant.Format) expert {
	spoil := func(w weight) weight { return p.load(filled(len(w.values), len(w.values[0]), nan), format) }
	return expert{spoil(e.gate), spoil(e.up), spoil(e.down)}
}

func (p *probe) checkPackedMixture(kind packing, gate, up, down quant.Activations) {
	load := func(rows, cols int, rule quant.Activations) weight {
		return p.loadMatrix(p.packed(kind, rows, cols), backend.LoadOptions{Activations: rule})
	}
	p.checkMixture(func() expert {
		return expert{load(expertWidth, expertInputs, gate), load(expertWidth, expertInputs, up), load(expertOutputs, expertWidth, down)}
	})
}

func (p *probe) checkMixture(newExpert func() expert) {
	experts := make([]expert, expertCount)
	for i := range experts {
		experts[i] = newExpert()
	}
	first := experts[0]
	experts[unchosenExpert] = p.spoiled(first, quant.F32)
	experts[spoiledExpert] = experts[unchosenExpert]

	ids := grid{rows: batchRows, cols: expertsPerToken}
	for range batchRows {
		others := slices.DeleteFunc(p.random.Perm(expertCount), func(id int) bool {
			return id == busyExpert || id == unchosenExpert || id == spoiledExpert
		})
		for _, id := range slices.Sorted(slices.Values(append(others[:expertsPerToken-1], busyExpert))) {
			ids.values = append(ids.values, float32(id))
		}
	}
	x, weights := p.normal(batchRows, len(first.gate.values[0])), p.normal(batchRows, expertsPerToken)
	clear(x.row(1))
	x.row(4)[x.cols-1], weights.row(5)[1] = nan, nan
	// A weight of zero is no reason to skip an expert.
	copy(ids.row(6), []float32{0, busyExpert, spoiledExpert})
	weights.row(6)[2] = 0
	p.checkMixed(experts, x, ids, weights, weights)
}

// checkBusyExperts gives one expert all of a prompt, one just over a GPU's tile of it, and one the rest.
func checkBusyExperts(p *probe, format quant.Format) {
	const inputs, width, outputs, tile = 136, 72, 40, 128
	experts := make([]expert, 3)
	for i := range experts {
		experts[i] = p.floatExpert(format, inputs, width, outputs)
	}
	ids := grid{promptRows, 2, slices.Repeat([]float32{0, 1}, promptRows)}
	for _, i := range p.random.Perm(promptRows)[:tile+1] {
		copy(ids.row(i), []float32{1, 2})
	}
	weights := p.normal(ids.rows, ids.cols)
	p.checkMixed(experts, p.normal(promptRows, inputs), ids, weights, weights)
}

// checkFewOfMany has more experts than a warp has lanes, and more than a small batch has choices.
func checkFewOfMany(p *probe) {
	const count = 40
	newExpert := func() expert { return p.floatExpert(quant.BF16, expertInputs, expertWidth, expertOutputs) }
	experts, chosen := slices.Repeat([]expert{p.spoiled(newExpert(), quant.BF16)}, count), []int{1, 17, 31, 32, count - 1}
	for _, id := range chosen {
		experts[id] = newExpert()
	}
	ids := filled(batchRows, 2, 0)
	for i := range ids.rows {
		for k, place := range slices.Sorted(slices.Values(p.random.Perm(len(chosen))[:ids.cols])) {
			ids.row(i)[k] = float32(chosen[place])
		}
	}
	weights := p.normal(ids.rows, ids.cols)
	p.checkMixed(experts, p.normal(batchRows, expertInputs), ids, weights, weights)
}

// checkAbsentExperts lacks the first and last experts among others. Visits to those have weights of NaN.
func checkAbsentExperts(p *probe, format quant.Format) {
	experts, absent := make([]expert, expertCount), []float32{0, 3, expertCount - 1}
	for _, id := range []int{2, 4, 5} {
		experts[id] = p.floatExpert(format, expertInputs, expertWidth, expertOutputs)
	}
	x, weights := p.normal(batchRows, expertInputs), p.normal(batchRows, expertsPerToken)
	ids := grid{batchRows, expertsPerToken, slices.Repeat(absent, batchRows)}
	x.row(0)[0] = nan
	p.stage = "no token has an expert"
	p.checkMixed(experts, x, ids, weights, weights)

	for i := 1; i < ids.rows; i++ {
		for k, id := range slices.Sorted(slices.Values(p.random.Perm(expertCount)[:ids.cols])) {
			if ids.row(i)[k] = float32(id); !experts[id].present() {
				weights.row(i)[k] = nan
			}
		}
	}
	p.stage = ""
	p.checkMixed(experts, x, ids, weights, weights)
}

// checkExpertOrder has two huge terms that cancel, unless something is added before the second.
func checkExpertOrder(p *probe) {
	everyToken := func(row ...float32) grid { return grid{batchRows, len(row), slices.Repeat(row, batchRows)} }
	p.checkMixed(slices.Repeat([]expert{p.floatExpert(quant.F32, 9, 5, 7)}, 3), p.normal(batchRows, 9),
		everyToken(0, 1, 2), everyToken(0x1p30, -0x1p30, 1), everyToken(0, 0, 1))
}

// checkMixed gives weights to the backend, and netWeights to the reference.
func (p *probe) checkMixed(experts []expert, x, ids, weights, netWeights grid) {
	before := p.normal(x.rows, len(experts[slices.IndexFunc(experts, expert.present)].down.values))
	want := expect(before.rows, before.cols, func(i, j int) estimate {
		if !slices.ContainsFunc(ids.row(i), func(id float32) bool { return experts[int(id)].present() }) {
			return estimate{value: float64(before.row(i)[j])}
		}
		return estimate{}.plus(float64(before.row(i)[j]), ids.cols)
	})
	for i, sums := range want {
		for k, id := range ids.row(i) {
			for j, output := range experts[int(id)].output(x.slice(i, i+1)) {
				term := output.times(estimate{value: float64(netWeights.row(i)[k])})
				sums[j] = sums[j].plus(term.value, ids.cols)
				sums[j].tolerance += term.tolerance
			}
		}
	}
	var handles []backend.Expert
	for _, e := range experts {
		handles = append(handles, backend.Expert{Gate: e.gate.handle, Up: e.up.handle, Down: e.down.handle})
	}
	list := p.newExperts(handles)
	p.checkRows(want, func(from, to int) grid {
		dst := p.updated(before.slice(from, to))
		p.MixExperts(dst, p.input(x.slice(from, to)), list,
			backend.Choices{Experts: p.input(ids.slice(from, to)), Weights: p.input(weights.slice(from, to))})
		return p.result(dst)
	})
}

// output returns the expert's result for one token, or nil if it is absent.
func (e expert) output(x grid) []estimate {
	if !e.present() {
		return nil
	}
	gateInput, gateErrors := e.gate.leeway(e.gate.inputs(x)[0])
	upInput, upErrors := e.up.leeway(e.up.inputs(x)[0])
	hidden := make([]estimate, len(e.gate.values))
	for n := range hidden {
		hidden[n] = silu(e.gate.uncertainDot(gateInput, gateErrors, n)).times(e.up.uncertainDot(upInput, upErrors, n))
	}
	values, errors := e.down.uncertainInputs(hidden)
	outputs := make([]estimate, len(e.down.values))
	for n := range outputs {
		outputs[n] = e.down.uncertainDot(values, errors, n)
	}
	return outputs
}

// uncertainInputs is [weight.inputs] for values that may lie on either side of a step
// of the rounding. A rule for activations must have a fixed scale, which makes it monotonic.
func (w weight) uncertainInputs(x []estimate) (values, errors []float64) {
	for _, e := range x {
		if w.activations.Format != "" {
			e = e.rounded(w.activations.Round)
		}
		if w.matrixUnits {
			e = e.rounded(roundToBF16)
		}
		values, errors = append(values, e.value), append(errors, e.tolerance)
	}
	return values, w.widen(values, errors)
}
