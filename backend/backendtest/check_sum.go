package backendtest

import "fmt"

func sumParts() []part {
	return []part{
		{"Sum/set", func(p *probe) { checkSum(p, false) }},
		{"Sum/accumulate", func(p *probe) { checkSum(p, true) }},
	}
}

// checkSum also demands the bits of adding in order, which random terms tell from any other.
func checkSum(p *probe, accumulate bool) {
	for _, shape := range []struct{ terms, cols int }{{0, 45}, {1, 7}, {2, 1}, {3, 300}, {9, 32}} {
		p.stage = fmt.Sprintf("%d terms of %d columns", shape.terms, shape.cols)
		terms, before := make([]grid, shape.terms), filled(batchRows, shape.cols, nan)
		for i := range terms {
			terms[i] = p.normal(batchRows, shape.cols)
			terms[i].row(i)[shape.cols-1] = nan
		}
		addends := terms
		if accumulate {
			before = p.normal(batchRows, shape.cols)
			addends = append(addends, before)
		}
		inOrder := filled(batchRows, shape.cols, 0)
		want := expect(batchRows, shape.cols, func(i, j int) (e estimate) {
			for _, addend := range addends {
				inOrder.row(i)[j] += addend.row(i)[j]
				e = e.plus(float64(addend.row(i)[j]), len(addends))
			}
			return e
		})
		p.checkRows(want, func(from, to int) grid {
			dst, parts := p.updated(before.slice(from, to)), grid{cols: shape.cols}
			for _, term := range terms {
				parts.extend(term.slice(from, to))
			}
			p.Sum(dst, p.input(parts), accumulate)
			got := p.result(dst)
			checkBits(got, inOrder.slice(from, to), "when added in order")
			return got
		})
	}
}
