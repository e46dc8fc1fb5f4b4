package backendtest

import (
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

// weightShapes leave remainders for tiles of 3, 4, 12 and 16 rows and vectors of
// 8 and 32 columns. Some are tall or wide enough to be cut into blocks.
var weightShapes = []struct{ rows, cols int }{
	{1, 1}, {2, 7}, {13, 33}, {48, 64}, {35, 96}, {203, 45}, {5, 4133}, {19, 4128},
}

func matMulParts() []part {
	formats := slices.Concat(floatFormats, formatsAtLoad)
	return slices.Concat(
		[]part{{"MatMul/several products", checkSeveralProducts}},
		byFormat("MatMul/prompt", checkPrompt, quant.BF16, quant.MXFP4),
		byFormat("MatMul/alike products", checkAlikeProducts, quant.BF16, quant.MXFP4),
		byFormat("MatMul", checkShapes, formats...),
		byFormat("MatMul/NaN", checkProductNaN, formats...),
		byFormat("MatMulHeads/plain", func(p *probe, format quant.Format) { checkHeads(p, format, false) }, floatFormats...),
		byFormat("MatMulHeads/transposed", func(p *probe, format quant.Format) { checkHeads(p, format, true) }, floatFormats...),
	)
}

// A product describes a [backend.Product]. It has no bias if that format is empty.
type product struct {
	weight     weight
	bias       quant.Format
	accumulate bool
}

// unlikeRows returns a batch whose rows would suffer from a shared scale.
func (p *probe) unlikeRows(cols int) grid {
	x := p.normal(batchRows, cols)
	clear(x.row(1))
	scaleRow(x.row(2), 1e5)
	scaleRow(x.row(3), 1e-5)
	return x
}

func checkShapes(p *probe, format quant.Format) {
	for _, shape := range weightShapes {
		p.stage = fmt.Sprintf("a weight of %d by %d", shape.rows, shape.cols)
		weight := p.normal(shape.rows, shape.cols)
		scaleRow(weight.row(0), 1e-3)
		p.checkProducts(p.unlikeRows(shape.cols), product{weight: p.load(weight, format)})
	}
}

func checkSeveralProducts(p *probe) {
	for _, cols := range []int{64, 75} {
		p.stage = fmt.Sprintf("%d columns", cols)
		p.checkProducts(p.normal(batchRows, cols),
			product{weight: p.load(p.normal(17, cols), quant.BF16), bias: quant.BF16},
			product{weight: p.load(p.normal(101, cols), quant.Int8), bias: quant.F32, accumulate: true},
			product{weight: p.load(p.normal(1, cols), quant.F32), accumulate: true},
			product{weight: p.load(p.normal(110, cols), quant.F16), bias: quant.F16, accumulate: true},
			product{weight: p.load(p.normal(7, cols), quant.Int8)})
	}
}

// checkPrompt spans several of a GPU's tiles in each direction.
func checkPrompt(p *probe, format quant.Format) {
	const rows, cols = 300, 600
	p.checkProducts(p.normal(promptRows, cols), product{weight: p.load(p.normal(rows, cols), format)})
}

// checkAlikeProducts has more products of one format than a GPU takes in one launch.
func checkAlikeProducts(p *probe, format quant.Format) {
	const cols = 96
	var products []product
	for i, rows := range []int{5, 70, 16, 1, 33, 18, 9} {
		products = append(products, product{p.load(p.normal(rows, cols), format), []quant.Format{"", quant.F32}[i%2], i%3 == 0})
	}
	p.checkProducts(p.normal(batchRows, cols), products...)
}

func checkProductNaN(p *probe, format quant.Format) {
	for _, cols := range []int{64, 75} {
		p.stage = fmt.Sprintf("%d columns", cols)
		x, weight := p.normal(batchRows, cols), p.normal(22, cols)
		for i, col := range []int{0, 13, 31, 32, cols - 1} {
			x.row(5 + 16*i)[col], weight.row(1 + 5*i)[col] = nan, nan
		}
		// Zeros are no reason to skip a term.
		clear(x.row(0))
		clear(weight.row(0))
		p.checkProducts(x, product{weight: p.load(weight, format)})
	}
}

// checkProducts makes the products in one call, and compares their results side by side.
func (p *probe) checkProducts(x grid, products ...product) {
	calls, initial := make([]backend.Product, len(products)), make([]grid, len(products))
	want := make(expectation, x.rows)
	for n, product := range products {
		var columns expectation
		calls[n], initial[n], columns = p.prepare(x, product)
		for i := range want {
			want[i] = append(want[i], columns[i]...)
		}
	}
	p.checkRows(want, func(from, to int) grid {
		for n := range calls {
			calls[n].Dst = p.updated(initial[n].slice(from, to))
		}
		lent := slices.Clone(calls)
		p.MatMul(p.input(x.slice(from, to)), lent...)
		clear(lent)

		var got grid
		for n, call := range calls {
			got = got.beside(products[n].weight.withNaNForInfinity(p.result(call.Dst)))
		}
		return got
	})
}

// prepare returns a product's call, and what its destination holds before and after.
func (p *probe) prepare(x grid, product product) (call backend.Product, before grid, after expectation) {
	w := product.weight
	outputs, inputs := len(w.values), w.inputs(x)
	errors := make(table, x.rows)
	for i, row := range inputs {
		inputs[i], errors[i] = w.leeway(row)
	}
	call.Weight = w.handle
	var bias table
	if product.bias != "" {
		vector := p.load(p.normal(1, outputs), product.bias)
		call.Bias, bias = vector.handle, vector.values
	}
	before = filled(x.rows, outputs, nan)
	if call.Accumulate = product.accumulate; call.Accumulate {
		before = p.normal(x.rows, outputs)
	}
	return call, before, expect(x.rows, outputs, func(i, j int) estimate {
		e := w.uncertainDot(inputs[i], errors[i], j)
		if bias != nil {
			e = e.plus(bias[0][j], x.cols)
		}
		if call.Accumulate {
			e = e.plus(float64(before.row(i)[j]), x.cols)
		}
		return e
	})
}

func checkHeads(p *probe, format quant.Format, transposed bool) {
	for _, shape := range []struct{ count, block, from, to, cols int }{
		{1, 1, 0, 1, 1}, {2, 32, 0, 32, 64}, {3, 20, 0, 13, 45}, {5, 44, 7, 44, 32},
	} {
		heads := backend.Heads{Count: shape.count, From: shape.from, To: shape.to, Transposed: transposed}
		values := p.normal(shape.count*shape.block, shape.cols)
		for i := range values.rows {
			if i%shape.block < shape.from || i%shape.block >= shape.to {
				fill(values.row(i), nan)
			}
		}
		p.checkHeadsOf(p.load(values, format), heads)
	}
}

func (p *probe) checkHeadsOf(whole weight, heads backend.Heads) {
	p.stage = fmt.Sprintf("%+v of a weight of %d by %d", heads, len(whole.values), len(whole.values[0]))
	blocks, moved := make([]weight, heads.Count), make([]table, heads.Count)
	for head := range blocks {
		block, first := whole, head*len(whole.values)/heads.Count
		block.values, block.spans = whole.values[first:][heads.From:heads.To], whole.spans[first:][heads.From:heads.To]
		if heads.Transposed {
			block.values, block.spans = block.values.transposed(), block.spans.transposed()
		}
		blocks[head], moved[head] = block, block.unpackingErrors()
	}

	x, outputs := p.normal(batchRows*heads.Count, len(blocks[0].values[0])), len(blocks[0].values)
	x.row(7)[0] = nan
	inputs := weight{matrixUnits: p.matrixUnits}.inputs(x)
	want := expect(batchRows, heads.Count*outputs, func(token, col int) estimate {
		head, j := col/outputs, col%outputs
		input := inputs[token*heads.Count+head]
		e, errors := blocks[head].dot(input, j), moved[head][j]
		_, inherited := reference.SumTerms(input, errors, errors)
		return estimate{e.value, e.tolerance + inherited}
	})
	p.checkRows(want, func(from, to int) grid {
		dst := p.output((to-from)*heads.Count, outputs)
		p.MatMulHeads(dst, p.input(x.slice(from*heads.Count, to*heads.Count)), whole.handle, heads)
		return grid{to - from, heads.Count * outputs, p.result(dst).values}
	})
}
