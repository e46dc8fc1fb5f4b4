package backendtest

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

// formatsAtLoad are the choices of [backend.LoadOptions.Quantize].
var formatsAtLoad = []quant.Format{quant.Int8, quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4}

// scalingError allows for a block's scale and the global one, which the reference
// and the backend each round twice, in any order.
const scalingError = 4 * reference.Roundoff

// A weight is a [backend.Weight], with what it means.
type weight struct {
	handle backend.Weight
	// spans are as large as what a backend may multiply by in place of values.
	values, spans table
	scales        quant.Format // empty unless it is packed
	activations   quant.Activations
	// With either of these, inputs are rounded after the rule for activations: to int8, or to BF16.
	roundsToInt8, matrixUnits bool
	// mayRound is BF16 or Int8 if the backend is free to round inputs so, after that
	// rule. With regroups, it may put the columns in another order first.
	mayRound quant.Format
	regroups bool
}

// load stores values in a float format, or has them packed from BF16, F16 or F32, in turn.
func (p *probe) load(values grid, format quant.Format) weight {
	return p.loadRounding(values, format, quant.Activations{})
}

func (p *probe) loadRounding(values grid, format quant.Format, rule quant.Activations) weight {
	opts := backend.LoadOptions{Activations: rule}
	if slices.Contains(formatsAtLoad, format) {
		opts.Quantize, format = format, floatFormats[len(p.resources)%len(floatFormats)]
	}
	return p.loadMatrix(values.matrix(format), opts)
}

func (p *probe) loadMatrix(m quant.Matrix, opts backend.LoadOptions) weight {
	w := meaning(m, opts)
	if p.matrixUnits {
		w.roundsToInt8, w.matrixUnits = false, true
	} else if p.arithmetic == backend.ArithmeticAuto {
		w.allowAuto(m, opts.Quantize)
	}
	if p.arithmetic == backend.ArithmeticAuto && !opts.Copy {
		opts.Evict = func([]byte) {} // so the backend may move this weight, and not one that is only lent
	}
	w.handle = p.lend(m, opts)
	return w
}

// lend gives the backend a copy of m at odd addresses. It spoils what the backend
// calls consumed, and afterwards all of it if the backend was to copy it.
func (p *probe) lend(m quant.Matrix, opts backend.LoadOptions) backend.Weight {
	lent := []*[]byte{&m.Data, &m.Scales.Data, &m.Scales.Global, &m.Zeros, &m.Groups}
	for _, data := range lent {
		if *data != nil {
			// The bytes around the data are NaN in every float format.
			const before, after = 1, 256
			memory := slices.Repeat([]byte{0xff}, before+len(*data)+after)
			*data = memory[before:][:copy(memory[before:], *data)]
		}
	}
	opts.Arithmetic, opts.Consumed = p.arithmetic, func(data []byte) { fill(data, 0xff) }
	handle, err := p.Load(m, opts)
	must(err)
	hold(p, handle)
	for i := 0; opts.Copy && i < len(lent); i++ {
		fill(*lent[i], 0xff)
	}
	if rows, cols := handle.Shape(); rows != m.Rows || cols != m.Cols {
		failf("a weight of %d by %d has Shape %d by %d", m.Rows, m.Cols, rows, cols)
	}
	return handle
}

func meaning(m quant.Matrix, opts backend.LoadOptions) weight {
	integers := map[quant.Format]integerRule{quant.Int8: quant.RoundInt8, quant.Int4: quant.RoundInt4}[opts.Quantize]
	switch {
	case m.Format.Packed() || opts.Quantize == "":
	case integers != nil:
		values := roundedToIntegers(decoded(m), integers, quant.F16)
		return weight{values: values, spans: values, activations: opts.Activations, roundsToInt8: true}
	default:
		var err error
		m, err = quant.Quantize(m, quant.QuantizeOptions{Format: opts.Quantize})
		must(err)
	}
	values := decoded(m).table()
	w := weight{values: values, spans: values, scales: m.Scales.Format, activations: opts.Activations}
	if m.Format == quant.Int4 {
		w.spans = int4Spans(m)
	}
	return w
}

func decoded(m quant.Matrix) grid {
	values, err := m.Floats()
	must(err)
	return grid{m.Rows, m.Cols, values}
}

// int4Spans returns 15 times each value's scale, since a backend may compute
// sum(code·x) − zero·sum(x) for each block.
func int4Spans(m quant.Matrix) table {
	m.Data, m.Zeros = slices.Repeat([]byte{0xff}, len(m.Data)), make([]byte, zerosBytes(m))
	if m.Layout == quant.GPTQ {
		m.Layout = quant.GPTQv2
	}
	return decoded(m).table()
}

// inputs returns x as MatMul rounds it for this weight.
func (w weight) inputs(x grid) table {
	x.values = slices.Clone(x.values)
	for i := range x.rows {
		w.activations.Round(x.row(i))
	}
	if w.roundsToInt8 {
		return roundedToIntegers(x, quant.RoundInt8, quant.F32)
	}
	if w.matrixUnits {
		roundToBF16(x.values)
	}
	return x.table()
}

// dot returns the product of x and row n.
func (w weight) dot(x []float64, n int) estimate {
	sum, magnitude := reference.SumTerms(x, w.values[n], w.spans[n])
	e := estimate{sum, reference.ProductError(len(x), w.matrixUnits) * magnitude}
	if w.scales != "" {
		// Under the least scales, each term may be subnormal.
		e.tolerance += scalingError*magnitude + float64(len(x))*math.SmallestNonzeroFloat32
	}
	return e
}

// uncertainDot is dot for inputs with errors, which may be nil.
func (w weight) uncertainDot(x, errors []float64, n int) estimate {
	e := w.dot(x, n)
	_, inherited := reference.SumTerms(errors, w.values[n], w.values[n])
	return estimate{e.value, e.tolerance + inherited}
}

// unpackingErrors returns how far MatMulHeads may move each value: on matrix units,
// a packed one to its nearest BF16.
func (w weight) unpackingErrors() table {
	errors := filled(len(w.values), len(w.values[0]), 0).table()
	if !w.matrixUnits || w.scales == "" {
		return errors
	}
	for n, row := range w.values {
		for k, value := range row {
			e := estimate{value, scalingError * math.Abs(w.spans[n][k])}.rounded(roundToBF16)
			errors[n][k] = math.Abs(e.value-value) + e.tolerance
		}
	}
	return errors
}

// withNaNForInfinity lets a backend decode the NaN of E8M0 as infinity.
func (w weight) withNaNForInfinity(result grid) grid {
	for i, value := range result.values {
		if w.scales == quant.E8M0 && math.IsInf(float64(value), 0) {
			result.values[i] = nan
		}
	}
	return result
}
