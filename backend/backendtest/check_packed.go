package backendtest

import (
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// packedShapes leave remainders for tiles of 4 rows, for blocks of 16 to 128 columns
// and of 128 rows, and for bytes. Others leave none.
var packedShapes = []struct{ rows, cols int }{{1, 1}, {2, 7}, {13, 33}, {8, 128}, {135, 152}, {3, 2107}, {6, 1152}}

var activationRules = []quant.Activations{
	{Format: quant.MXFP4},
	{Format: quant.NVFP4, Scale: 0.002},
	{Format: quant.NVFP4, Scale: 500, Divide: true},
	{Format: quant.FP8},
	{Format: quant.FP8, Scale: 0.01},
	{Format: quant.FP8, Group: 128, MinScale: 1e-4, PowerOfTwo: true},
}

func packedParts() []part {
	parts := []part{
		{"MatMul/several packed products", checkSeveralPacked}, {"MatMul/extreme scales", checkExtremeScales},
		{"MatMul/activations", checkActivations},
	}
	for _, check := range []struct {
		name string
		run  func(*probe, packing)
	}{
		{"MatMul/packed/", checkPackedShapes}, {"MatMul/every code/", checkEveryCode}, {"MatMul/NaN/packed/", checkPackedNaN},
		{"MatMulHeads/packed/", checkPackedHeads}, {"Embed/packed/", checkPackedEmbed},
	} {
		for _, kind := range packings {
			parts = append(parts, part{check.name + kind.name, func(p *probe) { check.run(p, kind) }})
		}
	}
	return parts
}

func (p *probe) loadPacked(m quant.Matrix) weight { return p.loadMatrix(m, backend.LoadOptions{}) }

func checkPackedShapes(p *probe, kind packing) {
	for _, shape := range packedShapes {
		m := p.packed(kind, shape.rows, shape.cols)
		p.stage = fmt.Sprintf("a weight of %d by %d", m.Rows, m.Cols)
		p.checkProducts(p.unlikeRows(m.Cols), product{weight: p.loadPacked(m)})
	}
}

// checkEveryCode takes one term at a time, since a sum would hide a wrong small code.
func checkEveryCode(p *probe, kind packing) {
	m := p.packed(kind, 32, 64)
	for i := range m.Data {
		m.Data[i] = byte(i + i/256)
	}
	dropNaNCodes(m)
	x := filled(batchRows, m.Cols, 0)
	for i := range x.rows {
		x.row(i)[i%x.cols] = 1
	}
	p.checkProducts(x, product{weight: p.loadPacked(m)})
}

// checkExtremeScales includes the code 0 of E8M0, which is 2⁻¹²⁷ and not zero.
func checkExtremeScales(p *probe) {
	for _, kind := range []packing{mxfp4, fp8ByE8M0, {name: "fp8 by row", format: quant.FP8, scales: quant.E8M0}} {
		p.stage = kind.name
		m := p.packed(kind, 5, 160)
		_, across := m.Blocks()
		for row, code := range []byte{0, 1, 60, 200} {
			fill(m.Scales.Data[row*across:][:across], code)
		}
		p.checkProducts(p.unlikeRows(m.Cols), product{weight: p.loadPacked(m)})
	}
}

// checkPackedNaN plants NaN at the ends of rows, where a kernel that takes whole
// blocks meets it from the row before or after.
func checkPackedNaN(p *probe, kind packing) {
	for _, cols := range []int{128, 139} {
		p.stage = fmt.Sprintf("%d columns", cols)
		codes, scales := p.packed(kind, 14, cols), p.packed(kind, 14, cols)
		x := p.normal(batchRows, codes.Cols)
		clear(x.row(0))
		for i, col := range []int{0, 13, 63, 64, x.cols - 1} {
			if x.row(5 + 16*i)[col] = nan; kind.format == quant.FP8 {
				codes.Data[(1+3*i)*x.cols+col] = fp8NaN | byte(i%2)<<7
			}
		}
		down, across := scales.Blocks()
		spoilScale(scales, down/3*across)
		spoilScale(scales, (2*down/3+1)*across-1)
		p.checkProducts(x, product{weight: p.loadPacked(codes)}, product{weight: p.loadPacked(scales)})
	}
}

// checkSeveralPacked has weights that each need x in another form. Quantize must leave them alone.
func checkSeveralPacked(p *probe) {
	const cols = 136
	products := []product{{weight: p.load(p.normal(5, cols), quant.BF16)}, {weight: p.load(p.normal(5, cols), quant.Int4), accumulate: true}}
	for i, kind := range append([]packing{int4Shuffled}, packings...) {
		w := p.loadMatrix(p.packed(kind, 3+i%4, cols), backend.LoadOptions{Quantize: formatsAtLoad[i%len(formatsAtLoad)]})
		products = append(products, product{weight: w, bias: []quant.Format{"", quant.F32, quant.BF16}[i%3], accumulate: i%2 == 0})
	}
	p.checkProducts(p.normal(batchRows, cols), products...)
}

// checkActivations mixes the rules in one call, so none may see another's rounding.
func checkActivations(p *probe) {
	for _, cols := range []int{128, 171} {
		p.stage = fmt.Sprintf("%d columns", cols)
		var products []product
		for _, rule := range append([]quant.Activations{{}}, activationRules...) {
			for _, kind := range []packing{fp8ByBlock, nvfp4, int4WithZeros, int4Shuffled} {
				products = append(products, product{weight: p.loadMatrix(p.packed(kind, 2, cols), backend.LoadOptions{Activations: rule})})
			}
			for _, format := range []quant.Format{quant.BF16, quant.Int8, quant.MXFP4} {
				products = append(products, product{weight: p.loadRounding(p.normal(2, cols), format, rule)})
			}
		}
		x := p.unlikeRows(cols)
		x.row(5)[0], x.row(6)[cols-1] = nan, nan
		p.checkProducts(x, products...)
	}
}

// checkPackedHeads loads with a rule for activations, which MatMulHeads must ignore.
func checkPackedHeads(p *probe, kind packing) {
	w := p.loadMatrix(p.packed(kind, 144, 75), backend.LoadOptions{Activations: activationRules[0]})
	for _, transposed := range []bool{false, true} {
		p.checkHeadsOf(w, backend.Heads{Count: 2, From: 49, To: 62, Transposed: transposed})
	}
}

func checkPackedEmbed(p *probe, kind packing) {
	m := p.packed(kind, 133, 139)
	if kind.format == quant.FP8 {
		m.Data[3] = fp8NaN
	}
	w, ids := p.loadPacked(m), append([]int{0, m.Rows - 1}, p.random.Perm(m.Rows)...)
	want := expect(batchRows, m.Cols, func(i, j int) estimate {
		return estimate{w.values[ids[i]][j], scalingError * math.Abs(w.spans[ids[i]][j])}
	})
	p.checkRows(want, func(from, to int) grid {
		dst := p.output(to-from, m.Cols)
		p.Embed(dst, w.handle, ids[from:to])
		return p.result(dst)
	})
}
