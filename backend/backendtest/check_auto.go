package backendtest

import (
	"math"
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

// againInAuto chooses the parts that run again under [backend.ArithmeticAuto]. Some show
// what it must leave alone: Embed, MatMulHeads, other formats of weight, and an F32 cache.
var againInAuto = regexp.MustCompile(`^(` + strings.Join([]string{
	`MatMul/(several.*|prompt/.*|alike.*|activations|(NaN/)?\w+|(NaN/)?packed/.*|every code/.*)`,
	`MixExperts/.*`,
	`(Embed|MatMulHeads/\w+|Load/\w+)/bf16`,
	`(Embed/packed|MatMulHeads/packed|Load/\w+)/(fp8 by block|mxfp4|nvfp4 divided|int4 by 32 with zeros)`,
	`Attend/(chunks/.*|saturation/.*|fresh cache|long context/GQA/f16|real heads/(128/.*16|192.*/f16|8 latent/.*|64.*))`,
	`Attend/(ragged batch|tree|MoveSlots|sharp scores|NaN)/\w+/b?f16`,
	`Attention/wide.*/(chunks|tree|NaN|late)/.*`,
	`Attention/(GQA|MHA|sharp|latent).*/(chunks|late)/.*`,
}, "|") + `)$`)

// autoParts have "auto" after the operation's name.
func autoParts(all []part) (parts []part) {
	for _, plain := range all {
		if againInAuto.MatchString(plain.name) {
			parts = append(parts, part{strings.Replace(plain.name, "/", "/auto/", 1), func(p *probe) {
				p.arithmetic = backend.ArithmeticAuto
				plain.run(p)
			}})
		}
	}
	return parts
}

// allowAuto notes how [backend.ArithmeticAuto] may round the inputs of a weight that is loaded from m.
func (w *weight) allowAuto(m quant.Matrix, quantize quant.Format) {
	if !m.Format.Packed() && quantize != "" {
		m.Format = quantize
	}
	if m.Format == quant.BF16 || m.Format == quant.FP8 {
		w.mayRound = quant.BF16
	} else if m.Format.Packed() && !w.roundsToInt8 {
		w.mayRound, w.regroups = quant.Int8, m.Groups != nil
	}
}

// leeway returns the middle of what a backend may multiply by in place of a row of [weight.inputs],
// and how far from it. Each value is either kept or rounded.
func (w weight) leeway(x []float64) (values, errors []float64) {
	if w.mayRound == "" {
		return x, nil
	}
	if w.regroups {
		return x, w.widen(x, make([]float64, len(x)))
	}
	g := filled(1, len(x), 0)
	for i, value := range x {
		g.values[i] = float32(value)
	}
	rounded := g.rounded(quant.BF16).table()
	if w.mayRound == quant.Int8 {
		rounded = roundedToIntegers(g, quant.RoundInt8, quant.F32)
	}
	for i, value := range rounded[0] {
		values, errors = append(values, (x[i]+value)/2), append(errors, math.Abs(x[i]-value)/2)
	}
	return values, errors
}

// widen adds to the errors of inputs half a step of their rounding, for when it is unknown where in a step they lie.
func (w weight) widen(values, errors []float64) []float64 {
	var halfStep float64
	size := 1
	if w.mayRound == quant.Int8 || w.roundsToInt8 {
		halfStep, size = 0.5/127+4*reference.Roundoff, quant.Int8Group
	} else if w.mayRound == quant.BF16 {
		halfStep = reference.BF16Roundoff
	}
	if w.regroups {
		size = len(values)
	}
	for first := 0; first < len(values); first += size {
		group, largest := errors[first:min(first+size, len(values))], 0.0
		for i, e := range group {
			largest = max(largest, math.Abs(values[first+i])+e)
		}
		for i := 0; halfStep > 0 && i < len(group); i++ {
			group[i] += halfStep * largest
		}
	}
	return errors
}
