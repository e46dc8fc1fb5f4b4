package cpu

import (
	"math"
	"slices"
	"sort"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/clock"
)

// With few rows of x, a product is bound by reading weights: long panels read
// fastest, but each thread needs many so that all end together. With more rows it
// is bound by arithmetic, and a panel must be tall enough to repay bringing x close.
const (
	fewRows                         = 8
	shortPanelBytes, longPanelBytes = 48 << 10, 768 << 10
	panelsPerThread                 = 24
	tallPanelRows                   = 48
	// panelCostBytes could be read in twice the time that starting a panel of strips takes.
	panelCostBytes = 32 << 10
	// For several tiles of x, strips are prefetched a whole panel ahead, so two panels must lie well within the second-level cache.
	longStripPanelBytes = 72 << 10
	// rowBlock bounds the partial sums that are kept at once.
	rowBlock = 64
)

// A product is a checked [backend.Product], cut into panels of weight rows. A
// panel is one chunk of work.
type product struct {
	*weight
	x          *input
	dst        matrix
	bias       []float32
	accumulate bool
	// end counts the panels of this product and of those before it.
	panelRows, end int
}

// MatMul implements [backend.Backend].
func (b *Backend) MatMul(input backend.Tensor, requested ...backend.Product) {
	x, products := b.matrix(input), make([]product, len(requested))
	for i, r := range requested {
		p := product{weight: held[weight](b, r.Weight), dst: b.matrix(r.Dst), accumulate: r.Accumulate}
		if r.Bias != nil {
			p.bias = b.vector(r.Bias)
			b.require(len(p.bias) == p.rows, "in MatMul, the bias does not fit the weight")
		}
		b.require(x.cols == p.cols && p.dst.rows == x.rows && p.dst.cols == p.rows, "in MatMul, the shapes do not fit the weight")
		b.require(!p.dst.startsAt(x), "in MatMul, a destination overlaps the input")
		products[i] = p
	}
	if b.err != nil || x.rows == 0 {
		return
	}
	defer b.giveBack(0)
	bands := b.bands(x.rows, products)
	banded := make([]product, 0, bands*len(products))
	for first, count := range evenRuns(x.rows, ceilDiv(x.rows, bands)) {
		for _, p := range products {
			p.x, p.dst = b.inputFor(x.slice(first, first+count), nil, p.weight), p.dst.slice(first, first+count)
			banded = append(banded, p)
		}
	}
	b.multiply(banded)
}

// bands returns how many runs to cut the rows of x into. Threads that keep to their own rows from one operation
// to the next pass no activations between their caches. But each band reads all the weights, which only a few threads can afford.
func (b *Backend) bands(rows int, products []product) int {
	const rowsPerThread = 32
	rearranged := func(p product) bool { return p.strips == nil && (p.dots != nil || p.packed != nil) }
	if slices.ContainsFunc(products, rearranged) { // which each band would do again
		return 1
	}
	threads := len(b.pool.workers)
	return max(min(rows/(rowsPerThread*threads), threads), 1)
}

// multiply runs all the products as one job.
func (b *Backend) multiply(products []product) {
	b.prepareInputs()
	if b.repack(products) {
		defer func(start clock.Instant) { b.repacker.earned += clock.Since(start) / repackGain }(clock.Now())
	}
	bytes, panels, stripRows := 0, 0, b.kernels.stripRows
	for i := range products {
		bytes += products[i].rows * products[i].readRowBytes(stripRows)
	}
	for i := range products {
		p := &products[i]
		p.panelRows = b.panelRows(p, bytes)
		panels += ceilDiv(p.rows, p.panelRows)
		p.end = panels
	}
	b.parallel(panels, func(w *worker, chunk int) {
		p, from, to := locate(products, chunk)
		var ahead []byte
		if p.dots != nil || p.packed == nil && p.dst.rows > fewRows {
			next, from, to := locate(products, min(chunk+1, panels-1))
			ahead = next.read(from, to, stripRows)
		}
		if p.dots != nil {
			p.deliver(w, w.multiplyStrips(p.weight, from, to, p.x, ahead), 0, from, to)
			return
		}
		for row, count := range evenRuns(p.dst.rows, rowBlock) {
			if p.x.kernels != nil {
				p.deliver(w, w.multiplyPacked(p.weight, from, to, p.x, row, count), row, from, to)
				continue
			}
			x, share := p.x.values.slice(row, row+count), ahead[len(ahead)*row/p.dst.rows:len(ahead)*(row+count)/p.dst.rows]
			p.deliver(w, w.multiplyFloats(w.floatRows(p.weight, from, to), x, share), row, from, to)
		}
	})
	for _, p := range products {
		if p.packed != nil && b.err == nil {
			p.packed.freeOfNaN = !p.packed.sawNaN.Load()
		}
	}
}

// panelRows chooses for a product in a job that reads so many bytes.
func (b *Backend) panelRows(p *product, jobBytes int) int {
	unit, bytes := b.kernels.tileRows, max(jobBytes/(panelsPerThread*len(b.pool.workers)), shortPanelBytes)
	switch {
	case p.dots != nil:
		longest := longStripPanelBytes
		if p.strips != nil && p.x.count() == 1 {
			// Each panel has a fixed cost, and the last keeps the other threads waiting. The geometric mean balances the two.
			bytes, longest = max(bytes, int(math.Sqrt(panelCostBytes*float64(jobBytes/len(b.pool.workers))))), longPanelBytes
		}
		return roundUp(ceilDiv(min(bytes, longest), p.readRowBytes(b.kernels.stripRows)), b.kernels.stripRows)
	case p.packed != nil && p.packed.kernels == nil:
		return 2 * unit
	case p.dst.rows > fewRows:
		return tallPanelRows
	case p.packed != nil:
		unit = packedTileRows
	}
	return roundUp(ceilDiv(min(bytes, longPanelBytes), p.rowBytes()), 4*unit)
}

// locate returns a panel's product and rows, by its number among all the products'.
func locate(products []product, panel int) (p *product, from, to int) {
	i := sort.Search(len(products), func(i int) bool { return products[i].end > panel }) // which copies no product
	if i > 0 {
		panel -= products[i-1].end
	}
	p = &products[i]
	return p, panel * p.panelRows, min((panel+1)*p.panelRows, p.rows)
}

// deliver puts the results of a panel into the destination, from the given row on.
func (p *product) deliver(w *worker, results matrix, row, col, end int) {
	dst, factor := p.dst.slice(row, row+results.rows).columns(col, end), float32(1)
	if p.packed != nil && p.packed.Scales.Global != nil && (p.dots != nil || p.packed.kernels != nil) { // expanded rows have it already
		factor = globalFactor(p.packed.Scales)
	}
	if p.dots != nil && p.dots.doubles {
		factor /= 2
	}
	if results.cols = dst.cols; p.bias != nil {
		w.scaleRows(results, results, factor)
		w.addRows(results, asRow(p.bias[col:]), 1)
		factor = 1
	}
	if p.accumulate {
		w.addRows(dst, results, factor)
	} else {
		w.scaleRows(dst, results, factor)
	}
}
