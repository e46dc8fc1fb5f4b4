package backendtest

import "github.com/eaglet/eaglet/backend"

// A view is a tensor inside a larger one, whose border shows stray reads and writes.
type view struct {
	backend.Tensor
	whole    backend.Tensor
	initial  grid // of whole
	writable bool
}

// input returns a source. Its border is NaN, which spreads if it is used.
func (p *probe) input(values grid) backend.Tensor { return p.newView(values, nan, false) }

// updated returns a destination that starts with values. Its border is finite,
// since adding to NaN would leave no trace.
func (p *probe) updated(values grid) backend.Tensor { return p.newView(values, 12345, true) }

// output returns a destination that is full of NaN.
func (p *probe) output(rows, cols int) backend.Tensor { return p.updated(filled(rows, cols, nan)) }

func (p *probe) newView(values grid, border float32, writable bool) backend.Tensor {
	left, right := 0, 0
	if p.strided {
		left, right = 3, 2
	}
	v := &view{initial: filled(values.rows+2, left+values.cols+right, border), writable: writable}
	for i := range values.rows {
		copy(v.initial.row(1 + i)[left:], values.row(i))
	}
	v.whole = p.Alloc(v.initial.rows, v.initial.cols)
	p.views = append(p.views, v)
	p.write(v.whole, v.initial)
	v.Tensor = v.whole.Slice(1, 1+values.rows).Columns(left, left+values.cols)
	return v.Tensor
}

// result reads a destination, and checks that nothing but destinations has changed.
func (p *probe) result(dst backend.Tensor) grid {
	values := p.read(dst)
	for _, v := range p.views {
		now := p.read(v.whole)
		if v.writable {
			left := (v.Offset - v.whole.Offset) % v.Stride
			for i := 1; i <= v.Rows; i++ {
				copy(now.row(i)[left:][:v.Cols], v.initial.row(i)[left:])
			}
		}
		if i := firstDifference(now, v.initial); i >= 0 {
			failf("a source or a value outside the destination changed from %v to %v", v.initial.values[i], now.values[i])
		}
	}
	return values
}

func (p *probe) freeViews() {
	for _, v := range p.views {
		p.Free(v.whole)
	}
	p.views = nil
}
