package backendtest

import (
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

func rowParts() []part {
	parts := []part{
		{"SwiGLU/separate", func(p *probe) { checkSwiGLU(p, false) }},
		{"SwiGLU/in place", func(p *probe) { checkSwiGLU(p, true) }},
		{"RMSNorm/in place", func(p *probe) { checkRMSNorm(p, quant.F32, true, widths...) }},
		{"RMSNorm/long rows", func(p *probe) { checkRMSNorm(p, quant.BF16, false, 4133) }},
	}
	separate := func(p *probe, format quant.Format) { checkRMSNorm(p, format, false, widths...) }
	return append(parts, byFormat("RMSNorm", separate, floatFormats...)...)
}

// operands returns a source that holds values and a destination, which may be the same.
func (p *probe) operands(values grid, inPlace bool) (dst, src backend.Tensor) {
	if inPlace {
		dst = p.updated(values)
		return dst, dst
	}
	return p.output(values.rows, values.cols), p.input(values)
}

func scaleRow(row []float32, factor float32) {
	for i := range row {
		row[i] *= factor
	}
}

func checkRMSNorm(p *probe, format quant.Format, inPlace bool, widths ...int) {
	const epsilon float32 = 1e-5
	for _, cols := range widths {
		p.stage = fmt.Sprintf("%d columns", cols)
		x := p.normal(batchRows, cols)
		scaleRow(x.row(1), 1e-3) // where epsilon matters
		scaleRow(x.row(2), 1e6)
		clear(x.row(3))
		x.row(4)[cols-1] = nan
		scales := p.load(p.normal(1, cols), format)

		var want expectation
		for _, row := range x.table() {
			root := math.Sqrt(dot(row, row).value/float64(cols) + float64(epsilon))
			want = append(want, expect(1, cols, func(_, j int) estimate {
				value := scales.values[0][j] * row[j] / root
				// The root halves the error of the sum; a few operations follow it.
				return estimate{value, (reference.SumError(cols)/2 + 6*reference.Roundoff) * math.Abs(value)}
			})...)
		}
		p.checkRows(want, func(from, to int) grid {
			dst, src := p.operands(x.slice(from, to), inPlace)
			p.RMSNorm(dst, src, scales.handle, epsilon)
			return p.result(dst)
		})
	}
}

// sigmoid counts the exponential by its share of the divisor. The result may underflow.
func sigmoid(x float64) estimate {
	value := 1 / (1 + math.Exp(-x))
	return estimate{value, (reference.ExpError(x)*(1-value)+4*reference.Roundoff)*value + reference.SmallestNormal}
}

func swiGLU(gate, up float64) estimate {
	s := sigmoid(gate)
	return estimate{gate * s.value * up, s.tolerance * math.Abs(gate*up)}
}

// silu allows for the error of x by the function's steepest slope.
func silu(x estimate) estimate {
	const steepest = 1.1
	e := swiGLU(x.value, 1)
	return estimate{e.value, e.tolerance + steepest*x.tolerance}
}

func checkSwiGLU(p *probe, inPlace bool) {
	for _, cols := range widths {
		p.stage = fmt.Sprintf("%d columns", cols)
		gate, up := p.normal(batchRows, cols), p.normal(batchRows, cols)
		for i, factor := range []float32{0, 1e-6, 10, 50, 100, 1000} {
			scaleRow(gate.row(i), factor)
		}
		gate.row(8)[0], up.row(9)[cols-1] = nan, nan

		want := expect(batchRows, cols, func(i, j int) estimate {
			return swiGLU(float64(gate.row(i)[j]), float64(up.row(i)[j]))
		})
		p.checkRows(want, func(from, to int) grid {
			dst, src := p.operands(gate.slice(from, to), inPlace)
			p.SwiGLU(dst, src, p.input(up.slice(from, to)))
			return p.result(dst)
		})
	}
}
