package cpu

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// With few rows of x, a product is bound by reading weights: long panels read
// fastest, but each thread needs many so that all end together. With more rows it
// is bound by arithmetic, and a panel must be tall enough to repay bringing x close.
const (
	fewRows                         = 8
	shortPanelBytes, longPanelBytes = 48 << 10, 384 << 10
	panelsPerThread                 = 24
	tallPanelRows                   = 48
	// rowBlock bounds the partial sums that are kept at once.
	rowBlock = 64
)

// A product is a checked [backend.Product], cut into panels of weight rows. A
// panel is one chunk of work.
type product struct {
	stored
	dst               matrix
	bias              []float32
	accumulate        bool
	panelRows, panels int
}

// MatMul implements [backend.Backend].
func (b *Backend) MatMul(input backend.Tensor, requested ...backend.Product) {
	x := b.matrix(input)
	products, panels, quantized := make([]product, len(requested)), 0, false
	for i, r := range requested {
		p := b.product(x, r)
		products[i], panels, quantized = p, panels+p.panels, quantized || p.format == quant.Int8
	}
	if b.err != nil || x.rows == 0 {
		return
	}
	x = padded(x, &b.pool.workers[0].inputs)
	var rounded []int8Group
	if quantized {
		rounded = b.roundActivations(x)
	}
	b.parallel(panels, func(w *worker, chunk int) {
		p, first, panel := locate(products, chunk)
		_, _, next := locate(products, min(chunk+1, panels-1))
		ahead := next.data[:next.rows*next.stride]
		for row, count := range evenRuns(x.rows, rowBlock) {
			share := ahead[len(ahead)*row/x.rows : len(ahead)*(row+count)/x.rows]
			var results matrix
			if groups := x.cols / columnGroup; p.format == quant.Int8 {
				results = w.multiplyInt8(panel, rounded[row*groups:(row+count)*groups], share)
			} else {
				results = w.multiplyFloats(panel, x.slice(row, row+count), share)
			}
			p.deliver(w, results.columns(0, panel.rows), row, first)
		}
	})
}

func (b *Backend) product(x matrix, r backend.Product) product {
	p := product{stored: held[weight](b, r.Weight).stored, dst: b.matrix(r.Dst), accumulate: r.Accumulate}
	if r.Bias != nil {
		p.bias = b.vector(r.Bias)
		b.require(len(p.bias) == p.rows, "MatMul: the bias does not fit the weight")
	}
	if !b.require(x.cols == p.cols && p.dst.rows == x.rows && p.dst.cols == p.rows, "MatMul: the shapes do not fit the weight") {
		return product{}
	}
	switch unit := b.kernels.tileRows; {
	case p.format == quant.Int8:
		p.panelRows = roundUp(ceilDiv(shortPanelBytes, p.stride), stripRows)
	case x.rows > fewRows:
		p.panelRows = tallPanelRows
	default:
		bytes := min(max(p.rows*p.stride/(panelsPerThread*len(b.pool.workers)), shortPanelBytes), longPanelBytes)
		p.panelRows = roundUp(ceilDiv(bytes, p.stride), 4*unit)
	}
	p.panels = ceilDiv(p.rows, p.panelRows)
	return p
}

// locate returns a panel by its number among all the products', with its first row.
func locate(products []product, number int) (p *product, first int, panel stored) {
	for number >= products[0].panels {
		number, products = number-products[0].panels, products[1:]
	}
	p, first = &products[0], number*products[0].panelRows
	return p, first, p.slice(first, min(first+p.panelRows, p.rows))
}

// deliver puts results into the destination, from the given row and column on.
func (p *product) deliver(w *worker, results matrix, row, col int) {
	for i := range results.rows {
		values, dst := results.row(i), p.dst.row(row + i)[col:][:results.cols]
		if p.bias != nil {
			w.add(values, p.bias[col:])
		}
		if p.accumulate {
			w.add(dst, values)
		} else {
			copy(dst, values)
		}
	}
}

// padded returns x with whole groups of columns, copying it into memory if need be.
func padded(x matrix, memory *floats) matrix {
	if x.cols%columnGroup == 0 {
		return x
	}
	wide := memory.matrix(x.rows, x.cols)
	for i := range x.rows {
		clear(wide.row(i)[copy(wide.row(i), x.row(i)):])
	}
	return wide
}

// MatMulHeads implements [backend.Backend].
func (b *Backend) MatMulHeads(dst, input backend.Tensor, resource backend.Weight, heads backend.Heads) {
	d, x, whole := b.matrix(dst), b.matrix(input), b.floatWeight(resource).stored
	inputs, outputs := whole.cols, heads.To-heads.From
	if heads.Transposed {
		inputs, outputs = outputs, inputs
	}
	fits := heads.Count > 0 && whole.rows%heads.Count == 0 && x.rows%heads.Count == 0 &&
		heads.From >= 0 && heads.To <= whole.rows/heads.Count &&
		x.cols == inputs && d.cols == outputs && d.rows == x.rows
	if !b.require(fits, "MatMulHeads: the shapes do not fit the weight") || x.rows == 0 {
		return
	}
	b.parallel(heads.Count, func(w *worker, head int) {
		first := head * whole.rows / heads.Count
		part := whole.slice(first+heads.From, first+heads.To)
		x, d := x.every(head, heads.Count), d.every(head, heads.Count)
		for row, count := range evenRuns(x.rows, rowBlock) {
			var results matrix
			if x := x.slice(row, row+count); heads.Transposed {
				results = w.results.matrix(count, outputs)
				clear(results.values)
				w.accumulate(results, x, part, part)
			} else {
				results = w.multiplyFloats(part, padded(x, &w.inputs), part.data)
			}
			for i := range count {
				copy(d.row(row+i), results.row(i))
			}
		}
	})
}
