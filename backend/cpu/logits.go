package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend/op"
)

var minusInfinity = float32(math.Inf(-1))

// eachRun shares out rows in runs of columns, since rows of logits are few and long.
func (b *Backend) eachRun(m matrix, work func(w *worker, row, from, to int)) {
	const runCols = 1024
	runs := ceilDiv(m.cols, runCols)
	b.eachRow(m.rows*runs, runCols/4, func(w *worker, i int) { work(w, i/runs, i%runs*runCols, min((i%runs+1)*runCols, m.cols)) })
}

func (b *Backend) softCap(o op.SoftCap) {
	dst, src := b.matrix(o.Dst), b.matrix(o.Src)
	if !b.validated("SoftCap", o.Validate(op.Sizes{})) {
		return
	}
	b.eachRun(dst, func(w *worker, row, from, to int) {
		w.softCap(dst.row(row)[from:to], src.row(row)[from:to], o.Cap)
	})
}

func (b *Backend) keepTop(o op.KeepTop) {
	dst, src := b.matrix(o.Dst), b.matrix(o.Src)
	if !b.validated("KeepTop", o.Validate(op.Sizes{})) {
		return
	}
	b.eachRow(dst.rows, dst.cols, func(w *worker, row int) {
		kept, values := dst.row(row), src.row(row)
		floor := kthLargest(values, o.K, w.inputs.take(2*o.K))
		for i, value := range values {
			if kept[i] = minusInfinity; !(value < floor) && (floor == floor || value != value) {
				kept[i] = value
			}
		}
	})
}

// kthLargest counts NaN as the largest value. It keeps up to 2k candidates, and drops the smaller half whenever they
// fill up.
func kthLargest(values []float32, k int, room []float32) float32 {
	best, floor := room[:0], minusInfinity
	halve := func() {
		slices.SortFunc(best, func(a, b float32) int { return cmp.Compare(-a, -b) }) // NaN comes first
		best, floor = best[:k], best[k-1]
	}
	for _, value := range values {
		if value < floor {
			continue
		}
		if best = append(best, value); len(best) == len(room) {
			halve()
		}
	}
	halve()
	return floor
}

func (b *Backend) rescore(o op.Rescore) {
	logits, left, right, table := b.matrix(o.Logits), b.matrix(o.Left), b.matrix(o.Right), b.expandable(o.Table)
	if b.err != nil || !b.validated("Rescore", o.Validate(op.Sizes{})) {
		return
	}
	b.eachRun(logits, func(w *worker, row, from, to int) {
		for i, logit := range logits.row(row)[from:to] {
			if logit == minusInfinity {
				continue
			}
			terms, sum := w.results.take(table.cols), float32(0)
			w.expandRow(terms, table, from+i)
			for j, term := range terms {
				sum += left.row(row)[j] * right.row(row)[j] * term
			}
			logits.row(row)[from+i] = logit + sum
		}
	})
}
