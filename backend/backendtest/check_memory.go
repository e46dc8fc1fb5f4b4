package backendtest

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// widths lie on both sides of the usual sizes of vectors and blocks.
var widths = []int{1, 7, 32, 45, 300}

func memoryParts() []part {
	parts := []part{{"Write", checkWrite}, {"Free", checkFree}, {"Copy", checkCopy}, {"Gather", checkGather}}
	return append(parts, byFormat("Embed", checkEmbed, floatFormats...)...)
}

// withExtremes returns random values, among which are those that arithmetic would
// change or that a 16-bit format holds as subnormals.
func (p *probe) withExtremes(rows, cols int) grid {
	g := p.normal(rows, cols)
	for i, value := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 0x1p-130, 0x1p-20} {
		g.row(i)[p.random.IntN(cols)] = float32(value)
	}
	return g
}

// checkMoved checks an operation that puts the rows of want into dst unchanged.
func (p *probe) checkMoved(want grid, move func(dst backend.Tensor, from, to int)) {
	exact := expect(want.rows, want.cols, func(i, j int) estimate { return estimate{value: float64(want.row(i)[j])} })
	p.checkRows(exact, func(from, to int) grid {
		dst := p.output(to-from, want.cols)
		move(dst, from, to)
		got := p.result(dst)
		checkBits(got, want.slice(from, to), "at the source")
		return got
	})
}

func checkWrite(p *probe) {
	for _, cols := range widths {
		values := p.withExtremes(batchRows, cols)
		p.checkMoved(values, func(dst backend.Tensor, from, to int) { p.write(dst, values.slice(from, to)) })
	}
}

func checkCopy(p *probe) {
	for _, cols := range widths {
		values := p.withExtremes(batchRows, cols)
		p.checkMoved(values, func(dst backend.Tensor, from, to int) { p.Copy(dst, p.input(values.slice(from, to))) })
	}
}

// checkFree frees each tensor while work on it may be queued, and asks for another.
func checkFree(p *probe) {
	const cols = 40
	values, dst := p.normal(batchRows, cols), p.output(batchRows, cols)
	for from, count := 0, 1; from < batchRows; from, count = from+count, count%3+1 {
		to := min(from+count, batchRows)
		first, second := p.Alloc(to-from, cols), p.Alloc(to-from, cols)
		p.write(first, values.slice(from, to))
		p.write(second, filled(to-from, cols, nan))
		p.Copy(dst.Slice(from, to), first)
		p.Free(first, backend.Tensor{}, second, p.Alloc(0, cols))
	}
	checkBits(p.result(dst), values, "in a tensor that was freed after the copy")
}

// pick returns batchRows of the rows of g, out of order and with repeats, and their numbers.
func (p *probe) pick(g grid) (picked grid, numbers []int) {
	for _, i := range p.random.Perm(batchRows) {
		numbers = append(numbers, i%g.rows)
	}
	return g.gather(numbers), numbers
}

func checkGather(p *probe) {
	for _, cols := range widths {
		values := p.withExtremes(11, cols)
		want, rows := p.pick(values)
		p.checkMoved(want, func(dst backend.Tensor, from, to int) {
			rows := slices.Clone(rows[from:to])
			p.Gather(dst, p.input(values), rows)
			clear(rows)
		})
	}
}

func checkEmbed(p *probe, format quant.Format) {
	for _, cols := range widths {
		values := p.withExtremes(11, cols)
		weight := p.load(values, format).handle
		want, ids := p.pick(values.rounded(format))
		p.checkMoved(want, func(dst backend.Tensor, from, to int) {
			ids := slices.Clone(ids[from:to])
			p.Embed(dst, weight, ids)
			clear(ids)
		})
	}
}
